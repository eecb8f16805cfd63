"""Settings that are declared once, and read from a command's flags or from the environment."""

import argparse
import os
from collections.abc import Sequence
from typing import NoReturn, Self

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from tallfit_service.errors import InvalidArgument, suggestion


class Flags(BaseModel, frozen=True, validate_default=True, allow_inf_nan=False):
    """The field `a_b` is the flag --a-b, or else the variable TALLFIT_A_B.

    Its description is the flag's help and its title names the value. The class's docstring
    describes the command.
    """

    @classmethod
    def load(cls, command: str, arguments: Sequence[str] = (), **fixed: object) -> Self:
        found = {name: os.environ.get(_variable(name)) for name in cls.model_fields}
        found |= vars(cls._parser(command).parse_args(arguments))
        try:
            return cls.model_validate({k: v for k, v in found.items() if v} | fixed)
        except ValidationError as error:
            fault = error.errors()[0]
            name, why = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            # A URL may hold a password, and a key or a token may stand where its file should.
            kind = cls.model_fields[name].title
            secret = kind == "URL" or (kind == "FILE" and len(str(fault["input"]).split()) > 1)
            message = f"Bad setting {name}={'...' if secret else fault['input']}: {why}."
            raise InvalidArgument(message, "BAD_SETTING", name) from None

    @classmethod
    def _parser(cls, command: str) -> argparse.ArgumentParser:
        parser = _Parser(command, description=cls.__doc__, allow_abbrev=False)
        for name, field in cls.model_fields.items():
            flag, text = "--" + name.replace("_", "-"), _help(name, field)
            parser.add_argument(flag, metavar=field.title, help=text, default=argparse.SUPPRESS)
        return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()
        if unknown:  # its value is left out, as it may be a secret
            flag = unknown[0].partition("=")[0]
            hint = suggestion(flag, self._option_string_actions)
            message = f"unexpected argument {flag!r}.{hint}".removesuffix(".")
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _variable(name: str) -> str:
    return f"TALLFIT_{name.upper()}"


def _help(name: str, field: FieldInfo) -> str:
    text = field.description
    if field.default is not None and not field.is_required() and not field.default_factory:
        default = str(field.default).lower() if field.annotation is bool else field.default
        text = f"{text} Default: {default}."
    return f"{text} [{_variable(name)}]".replace("%", "%%")

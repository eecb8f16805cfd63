"""What the commands share: parsing, the client, and JSON output."""

import argparse
import datetime
import json
import math
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import tallfit
from tallfit import embedded
from tallfit.errors import suggestion

Arguments = argparse.Namespace

CREDENTIALS = {
    "token": ("TOKEN", "The server's bearer token"),
    "ca": ("FILE", "Use TLS, and trust this authority"),
    "cert": ("FILE", "Your certificate, for mutual TLS"),
    "key": ("FILE", "Its private key"),
}


class Parser(argparse.ArgumentParser):
    """Fails with one line, and suggests a flag for a misspelt one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # a new option must not break a script

    def add_server_flags(self) -> None:
        """These are left unset by default, so that they can stand before or after a command."""
        group = self.add_argument_group("server and output", argument_default=argparse.SUPPRESS)
        group.add_argument("--server", metavar="ADDRESS", help="A server to use [TALLFIT_SERVER].")
        group.add_argument("--home", metavar="FOLDER", help="Or an embedded one [TALLFIT_HOME].")
        for name, (value, text) in CREDENTIALS.items():
            group.add_argument(f"--{name}", metavar=value, help=f"{text} [TALLFIT_{name.upper()}].")
        group.add_argument("--json", action="store_true", help="Print JSON, for scripts.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        first = next(iter(sys.argv[1:] if args is None else args), "").partition("=")[0]
        if self._subparsers and first.startswith("--") and first not in self._option_string_actions:
            self._unexpected(first)  # or its value would be taken for a command
        arguments, extra = super().parse_known_args(args, namespace)
        listed = [a.dest for a in self._get_positional_actions()[-1:] if a.nargs in ("*", "+")]
        for argument in extra:
            if argument.startswith("-") or not listed:
                self._unexpected(argument)
            getattr(arguments, listed[0]).append(argument)  # argparse ends a list at a flag
        return arguments, []

    def _unexpected(self, argument: str) -> NoReturn:
        flag = argument.partition("=")[0] if argument.startswith("--") else argument
        self.error(f"unexpected argument {flag!r}.{suggestion(flag, self._option_string_actions)}")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices and value not in action.choices:
            choices = [str(choice) for choice in action.choices]
            hint = suggestion(str(value), choices) or f" Choose from {', '.join(choices)}."
            raise argparse.ArgumentError(action, f"invalid choice {value!r}.{hint}")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message.removesuffix('.')} (see {self.prog} --help)\n")


def command(commands: Any, name: str, run: Callable[[Arguments], None]) -> Parser:
    """Add a command that talks to a server. The docstring of `run` is its help."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    parser.add_server_flags()
    return parser


def service_command(commands: Any, name: str, text: str, module: str = "") -> None:
    """Add a command that becomes `python -m tallfit_service NAME`, or else `python -m MODULE`.

    The service declares its flags and its help, so the arguments are passed on as they are.
    """

    def run(arguments: Arguments) -> None:
        program = embedded.service_program(*([module] if module else ["tallfit_service", name]))
        home = {"home": getattr(arguments, "home", None)}  # given before the command
        os.execve(program[0], program + arguments.rest, embedded.service_environment(home))

    parser = commands.add_parser(name, help=text, add_help=False, prefix_chars="\0")
    parser.add_argument("rest", nargs="*")
    parser.set_defaults(run=run)


def open_client(arguments: Arguments) -> tallfit.Client:
    """A flag wins over the environment."""
    home = getattr(arguments, "home", None)
    server = getattr(arguments, "server", None if home else os.environ.get("TALLFIT_SERVER"))
    if not server:
        return tallfit.local(home)
    credentials = {name: getattr(arguments, name) for name in CREDENTIALS if name in arguments}
    return tallfit.connect(server, **credentials)


def wants_json(arguments: Arguments) -> bool:
    return "json" in arguments


def print_json(value: Any) -> None:
    print(json.dumps(_strict(value), indent=2))


def print_result(result: Any, arguments: Arguments) -> None:
    """Print a plan, a description, an evaluation or a scoring's result."""
    if wants_json(arguments):
        print_json(result.to_dict())
    else:
        print(result)


def local_time(time: datetime.datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def _strict(value: Any) -> Any:
    """JSON has no NaN, infinity or time."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value

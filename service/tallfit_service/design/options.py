"""The constants that follow a call's arguments, checked as they are read."""

import datetime
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from tallfit_service.design.expression import Call, Literal, Scalar, Values, source
from tallfit_service.design.types import SECONDS_PER_DAY, TEMPORAL, Kind, microseconds
from tallfit_service.errors import InvalidArgument, suggestion


class Options:
    def __init__(
        self,
        call: Call,
        defaults: Mapping[str, Any],  # in positional order
        *,
        skip: int = 1,  # arguments that are computed from rows
        kind: Kind = Kind.NUMBER,  # of the first argument
        field: str = "formula",
    ) -> None:
        self._call, self._kind, self._field = call, kind, field
        if not 1 <= len(call.arguments) <= skip + len(defaults):
            takes = f"a column and then {', '.join(defaults)}" if defaults else "one argument"
            self.refuse(f"{call.function} takes {takes}.")
        given: dict[str, Any] = {}
        for key, node in [*zip(defaults, call.arguments[skip:], strict=False), *call.keywords]:
            if key not in defaults:
                known = f" It has: {', '.join(defaults)}." if defaults else ""
                self.refuse(f"there is no option {key!r}.{suggestion(key, defaults) or known}")
            if key in given:
                self.refuse(f"{key} is given twice.")
            if not isinstance(node, Literal | Values):
                self.refuse(f"{key} must be a constant; put text in quotes, and a list in [ ].")
            given[key] = node.value if isinstance(node, Literal) else list(node.items)
        self._values = {**defaults, **given}

    def refuse(self, problem: str) -> NoReturn:
        raise InvalidArgument(f"In {source(self._call)}, {problem}", "BAD_ARGUMENT", self._field)

    def given(self, name: str) -> bool:
        return self._values[name] is not None

    def scalar(self, name: str) -> Scalar | None:
        if isinstance(value := self._values[name], list):
            self.refuse(f"{name} must be one value, not a list.")
        return value

    def flag(self, name: str) -> bool:
        if type(value := self._values[name]) is not bool:
            self.refuse(f"{name} must be True or False.")
        return value

    def choice(self, name: str, choices: Collection[str]) -> str:
        if type(value := self._values[name]) is not str or value not in choices:
            self.refuse(f"{name} must be one of {', '.join(map(repr, choices))}.")
        return value

    def whole(self, name: str, least: int, most: int) -> int:
        if type(value := self._values[name]) is not int or not least <= value <= most:
            self.refuse(f"{name} must be a whole number from {least:,} to {most:,}.")
        return value

    def positive(self, name: str) -> float:
        if type(value := self._values[name]) not in (int, float) or not value > 0:
            self.refuse(f"give {name}, a number above 0.")
        return float(value)

    def position(self, name: str) -> float | None:
        """Return a value of the first argument, which for a time may be ISO text."""
        value = self.scalar(name)
        return None if value is None else self._position(name, value)

    def positions(self, name: str) -> list[float] | None:
        if (values := self._values[name]) is None:
            return None
        return [self._position(name, v) for v in (values if isinstance(values, list) else [values])]

    def _position(self, name: str, value: Scalar) -> float:
        if not isinstance(value, str | datetime.date):
            return float(value)
        if self._kind not in TEMPORAL:
            self.refuse(f"{name} takes numbers, not {value!r}.")
        try:
            seconds = microseconds(value) / 1e6
        except ValueError:
            self.refuse(f"{value!r} is not an ISO date or time.")
        return seconds / SECONDS_PER_DAY if self._kind is Kind.DATE else seconds

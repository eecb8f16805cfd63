"""The functions that a formula or filter may call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tallfit_service.design.expression import Call, Expression, Literal, Values, source
from tallfit_service.design.types import SECONDS_PER_DAY, Kind
from tallfit_service.errors import InvalidArgument, suggestion

MAX_DEGREE = 30


@dataclass(frozen=True)
class Function:
    """A function of one numeric argument, applied value by value."""

    apply: Callable[..., np.ndarray]  # (x, *state)
    gives: Kind = Kind.NUMBER
    domain: str = ""  # a filter that keeps the result finite; {} is the argument
    of_time: bool = False  # takes a timestamp or date, in seconds
    surveyed: bool = False  # its state is the argument's mean and standard deviation


@dataclass(frozen=True)
class Basis:
    """A function of one numeric argument that gives several columns; it stands only as a term."""

    names: Callable[..., list[str]]  # (**options) -> suffixes; raises ValueError for bad options
    apply: Callable[..., np.ndarray]  # (x, **options) -> (columns, rows)
    options: Mapping[str, Any] = field(default_factory=dict)  # defaults, in positional order


def _month(seconds: np.ndarray) -> np.ndarray:
    months = np.floor(seconds).astype(np.int64).view("M8[s]").astype("M8[M]").view(np.int64)
    return np.where(np.isfinite(seconds), months % 12 + 1, np.nan)


def _cycle(length: int, count: int, first: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    def position(seconds: np.ndarray) -> np.ndarray:
        steps = np.floor(seconds / length) + first
        return steps - count * np.floor(steps / count)  # far quicker than % on floats

    return position


def _power_names(degree: object, raw: object) -> list[str]:
    if type(degree) is not int or not 1 <= degree <= MAX_DEGREE:
        raise ValueError(f"the degree must be a whole number from 1 to {MAX_DEGREE}")
    if raw is not True:
        raise ValueError("only raw powers are available; add raw=True")
    return [f"[{k}]" for k in range(degree)]


def _powers(x: np.ndarray, degree: int, raw: bool) -> np.ndarray:
    return np.stack([power(x, k) for k in range(1, degree + 1)])


def power(base: np.ndarray, exponent: np.ndarray | float) -> np.ndarray:
    if isinstance(exponent, int) and exponent == 3:  # pow() is ten times slower
        return base * base * base
    result = base**exponent
    # NaN ** 0 and 1 ** NaN are 1 in IEEE arithmetic, but a null must stay null.
    if isinstance(exponent, np.ndarray) or exponent == 0:
        return np.where(np.isnan(base + exponent), np.nan, result)
    return result


FUNCTIONS = {
    "log": Function(np.log, domain="{} > 0"),
    "log2": Function(np.log2, domain="{} > 0"),
    "log10": Function(np.log10, domain="{} > 0"),
    "log1p": Function(np.log1p, domain="{} > -1"),
    "sqrt": Function(np.sqrt, domain="{} >= 0"),
    "exp": Function(np.exp, domain="{} < 709"),
    "abs": Function(np.abs),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "floor": Function(np.floor, Kind.INTEGER),
    "center": Function(lambda x, mean, sd: x - mean, surveyed=True),
    "scale": Function(lambda x, mean, sd: (x - mean) / sd, surveyed=True),
    "hour": Function(_cycle(3600, 24), Kind.INTEGER, of_time=True),
    "weekday": Function(_cycle(SECONDS_PER_DAY, 7, first=3), Kind.INTEGER, of_time=True),
    "month": Function(_month, Kind.INTEGER, of_time=True),
}
BASES = {"poly": Basis(_power_names, _powers, {"degree": 1, "raw": False})}
CATEGORY_OPTIONS = {"ref": None}
NAMES = (*FUNCTIONS, *BASES, "I", "C", "number", "today", "date")


def options_of(call: Call, defaults: Mapping[str, Any], field: str = "formula") -> dict[str, Any]:
    """Return the constants that follow a call's first argument, by name."""

    def refuse(problem: str) -> InvalidArgument:
        return InvalidArgument(f"In {source(call)}, {problem}", "BAD_ARGUMENT", field)

    if not 1 <= len(call.arguments) <= 1 + len(defaults):
        takes = f"a column and then {', '.join(defaults)}" if defaults else "one argument"
        raise refuse(f"{call.function} takes {takes}.")
    given: list[tuple[str, Expression]] = list(zip(defaults, call.arguments[1:], strict=False))
    options: dict[str, Any] = {}
    for key, node in [*given, *call.keywords]:
        if key not in defaults:
            raise refuse(f"there is no option {key!r}.{suggestion(key, defaults)}")
        if key in options:
            raise refuse(f"{key} is given twice.")
        if not isinstance(node, Literal | Values):
            raise refuse(f"{key} must be a constant; put text in quotes.")
        options[key] = node.value if isinstance(node, Literal) else list(node.items)
    return {**defaults, **options}

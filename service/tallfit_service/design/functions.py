"""The functions that a formula or filter may call."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallfit_service.design.types import SECONDS_PER_DAY, Kind
from tallfit_service.stats.survey import Profile


@dataclass(frozen=True)
class Function:
    """A function of one numeric argument, applied value by value."""

    apply: Callable[..., np.ndarray]  # (x, *state)
    gives: Kind = Kind.NUMBER
    domain: str = ""  # a filter that keeps the result finite; {} is the argument
    of_time: bool = False  # takes a timestamp or date, in seconds
    freeze: Callable[[Profile], list[float]] | None = None  # its state, from a survey


def _shifted(x: np.ndarray, centre: float, unit: float = 1.0) -> np.ndarray:
    return (x - centre) / unit


def _standardizing(profile: Profile) -> list[float]:
    return [profile.mean, profile.sd or 1.0]  # a constant stays zero, and is then aliased


def _spanning(profile: Profile) -> list[float]:
    low, high = (profile.low / 2, profile.high / 2) if profile.count else (0.0, 0.0)
    return [high + low, high - low or 1.0]


def _month(seconds: np.ndarray) -> np.ndarray:
    months = np.floor(seconds).astype(np.int64).view("M8[s]").astype("M8[M]").view(np.int64)
    return np.where(np.isfinite(seconds), months % 12 + 1, np.nan)


def _cycle(length: int, count: int, first: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    def position(seconds: np.ndarray) -> np.ndarray:
        steps = np.floor(seconds / length) + first
        return steps - count * np.floor(steps / count)  # far quicker than % on floats

    return position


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
    "center": Function(_shifted, freeze=lambda profile: [profile.mean]),
    "scale": Function(_shifted, freeze=_standardizing),
    "rescale": Function(_shifted, freeze=_spanning),
    "hour": Function(_cycle(3600, 24), Kind.INTEGER, of_time=True),
    "weekday": Function(_cycle(SECONDS_PER_DAY, 7, first=3), Kind.INTEGER, of_time=True),
    "month": Function(_month, Kind.INTEGER, of_time=True),
}

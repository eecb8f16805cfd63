"""What tests and estimates return."""

import math
from dataclasses import dataclass

from tallfit.v1 import models_pb2 as pb


@dataclass(frozen=True)
class FTest:
    statistic: float
    p_value: float
    df: int
    df_denominator: int | None  # None if infinite: df times the statistic is then chi-squared


@dataclass(frozen=True)
class AnovaRow:
    df: int
    sum_of_squares: float
    statistic: float | None
    p_value: float | None


@dataclass(frozen=True)
class Comparison:
    kind: str  # "f", "likelihood_ratio" or "wald"
    statistic: float
    p_value: float
    df: int
    df_denominator: int | None = None


@dataclass(frozen=True)
class Estimate:
    """Every figure is None if the data cannot tell it."""

    estimate: float | None
    standard_error: float | None
    statistic: float | None
    p_value: float | None
    lower: float | None
    upper: float | None

    @property
    def estimable(self) -> bool:
        return self.estimate is not None


def estimates(reply: pb.Coefficients) -> dict[str, Estimate]:
    columns = reply.estimates, reply.standard_errors, reply.statistics, reply.p_values
    rows = zip(reply.names, *columns, reply.lower, reply.upper, strict=True)
    return {name: Estimate(*map(known, figures)) for name, *figures in rows}


def known(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value

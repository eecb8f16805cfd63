"""What scaling, bases and imputation must know of a column before the fit's own pass."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from tallfit_service.stats.quadrature import GaussRule
from tallfit_service.stats.quantiles import QuantileSketch
from tallfit_service.stats.survey_kernels import summarize


class Needs(NamedTuple):
    """What to find beyond the mean and the spread."""

    ends: bool = False
    quantiles: bool = False
    degree: int = 0  # of orthogonal polynomials


@dataclass(frozen=True, eq=False)
class Profile:
    """A column's finite values, each counted by its frequency."""

    count: float
    mean: float
    scatter: float
    nulls: float
    low: float = np.inf
    high: float = -np.inf
    sketch: QuantileSketch | None = None
    rule: GaussRule | None = None

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, needs: Needs) -> Profile:
        count, mean, scatter, nulls = summarize(values, counts)
        if not any(needs):
            return cls(count, mean, scatter, nulls)
        if not (usable := np.isfinite(values) & (counts > 0)).all():
            values, counts = values[usable], counts[usable]
        sketch = rule = None
        if needs.quantiles:
            sketch = QuantileSketch.of(values, None if count == len(values) else counts)
        if needs.degree and scatter < np.inf:
            rule = GaussRule.of(values, counts, needs.degree)
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        return cls(count, mean, scatter, nulls, low, high, sketch, rule)

    def merge(self, other: Profile) -> Profile:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        between = self.count * share * gap * gap  # Chan, Golub and LeVeque (1979)
        return Profile(
            count,
            self.mean + share * gap,
            self.scatter + other.scatter + between,
            self.nulls + other.nulls,
            min(self.low, other.low),
            max(self.high, other.high),
            self.sketch and other.sketch and self.sketch.merge(other.sketch),
            self.rule and other.rule and self.rule.merge(other.rule),
        )

    @property
    def sd(self) -> float:
        return sqrt(self.scatter / max(self.count - 1, 1))

"""The weighted least-squares problem that stands for a GLM near some coefficients.

A point is a vector of effects in layout order, whose entry for the response holds the linear
predictor at the dense columns' centre, so that a huge mean does not cancel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.families import Family
from tallfit_service.stats.moments import Moments, MomentsAccumulator

_LEAST_CURVATURE = 1e-100  # keeps the working response finite


class LevelSets(NamedTuple):
    """The set that each level of two factors is in."""

    factors: tuple[int, int]
    first: np.ndarray
    second: np.ndarray

    def of(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return self.first[batch.codes[self.factors[0]]], self.second[batch.codes[self.factors[1]]]


@dataclass(frozen=True, eq=False)
class GlmRows:
    """The rows that a GLM is fitted to."""

    layout: Layout
    family: Family
    centre: np.ndarray  # (width - 1,)
    aside: np.ndarray | None = None  # in layout order: 1 for a level whose rows are left out
    within: tuple[LevelSets, ...] = ()  # a row that joins two sets is left out too

    def kept(self, batch: Batch) -> Batch:
        if self.aside is None and not self.within:
            return batch
        keep = np.ones(len(batch), bool)
        if self.aside is not None:
            keep &= batch.times(self.layout, self.aside, np.empty(0)) == 0
        for sets in self.within:
            keep &= np.equal(*sets.of(batch))
        return batch if keep.all() else batch.take(np.flatnonzero(keep))

    def linear(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        """Return the linear predictor without the offset."""
        return batch.times(self.layout, point, self.centre, point[self.layout.width - 1])


@dataclass(frozen=True, eq=False)
class Working:
    """Called on a batch, it gives the kept rows with their working response and weights."""

    rows: GlmRows
    point: np.ndarray | float  # a number starts each row's mean at its response plus that much
    expected: bool = False  # weigh by Fisher's information, as standard errors do

    def __call__(self, batch: Batch) -> Batch:
        batch = self.rows.kept(batch)
        target, weights, _, _ = self.terms(batch)
        return batch.working(target, weights)

    def terms(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Return the working response and weights of kept rows, their deviance and their bend."""
        family, y, offset = self.rows.family, batch.response, batch.offset
        if isinstance(self.point, np.ndarray):
            linear = self.rows.linear(batch, self.point)
            eta = linear if offset is None else linear + offset
        else:
            eta = family.link(y + self.point)
            linear = eta if offset is None else eta - offset
        with np.errstate(all="ignore"):  # a step too far overflows, and is then shortened
            score, weights = (family.score if self.expected else family.newton)(y, eta)
            np.maximum(weights, _LEAST_CURVATURE, out=weights)
            target = linear + score / weights
            if batch.weights is not None:
                weights *= batch.weights
            deviance = weighted_sum(family.deviance(y, eta), batch.weights)
            return target, weights, deviance, family.bend(y, score, weights)


@dataclass(frozen=True, eq=False)
class Expansion:
    """The deviance at a point, and its quadratic approximation there."""

    moments: Moments
    deviance: float  # infinite if it overflowed, and then the moments mean nothing
    bend: float


class ExpansionAccumulator:
    def __init__(self, working: Working) -> None:
        self._working, self._moments = working, MomentsAccumulator(working.rows.layout)
        self._deviance = self._bend = 0.0

    @property
    def nbytes(self) -> int:
        return self._moments.nbytes

    def add(self, batch: Batch) -> None:
        if not len(batch := self._working.rows.kept(batch)):
            return
        target, weights, deviance, bend = self._working.terms(batch)
        if deviance < 1e150:
            self._moments.add_weighted(batch, target, weights)
            self._deviance, self._bend = self._deviance + deviance, self._bend + bend
        else:
            self._deviance = np.inf

    def absorb(self, other: Expansion, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self._moments.absorb(other.moments, relabel, sizes)
        self._deviance, self._bend = self._deviance + other.deviance, self._bend + other.bend

    def finish(self) -> Expansion:
        return Expansion(self._moments.finish(), self._deviance, self._bend)


def null_sums(rows: GlmRows, level: float, batch: Batch) -> np.ndarray:
    """Return the deviance, score, curvature and bend of the model that has only this intercept."""
    batch = rows.kept(batch)
    family, y = rows.family, batch.response
    eta = np.array([level]) if batch.offset is None else level + batch.offset
    with np.errstate(all="ignore"):
        deviance = weighted_sum(family.deviance(y, eta), batch.weights)
        if batch.offset is None:  # the link of the mean response is the answer
            return np.array([deviance, 0, 1, 0])
        score, weights = family.newton(y, eta)
        weights = weights if batch.weights is None else weights * batch.weights
        slope = weighted_sum(score, batch.weights)
        return np.array([deviance, slope, weights.sum(), family.bend(y, score, weights)])


def weighted_sum(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(values.sum() if weights is None else weights @ values)

"""Robust and clustered covariance, from one more pass: as R's sandwich and fixest compute them.

The work is in whitened coordinates, where the bread is the identity and the covariance is the meat.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
import scipy.linalg

from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.exact import ExactFit
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.questions import cluster_names
from tallfit_service.fitting.unpenalized.clusters import SCORE, ClusterAccumulator, Nesting, Squared
from tallfit_service.fitting.unpenalized.influence import (
    Leverage,
    RowPicker,
    Scores,
    needs_whitening,
    whitening,
)
from tallfit_service.model.linear import Linear
from tallfit_service.model.notice import Notice
from tallfit_service.progress import Progress
from tallfit_service.solvers.triangular import cholesky, times_upper
from tallfit_service.stats.accumulator import Mapped, Several
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.families import FAMILIES
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import MomentsAccumulator
from tallfit_service.stats.projection import Projection

PARTITION_BYTES = 48 << 20
_MAX_PARTITIONS = 1024
_FEW_CLUSTERS = 30
_STAGE = "scoring"


@dataclass(frozen=True, eq=False)
class Sandwich:
    meat: np.ndarray  # (1 + p, 1 + p): the covariance of the level and the sequential effects
    root: np.ndarray  # (1 + p, 1 + p) upper: as Covariance has it
    clusters: int | None


@dataclass(frozen=True, eq=False)
class _Scored:
    """Adds a batch's scores to its extras, and whitens its rows if need be."""

    scores: Scores
    rows: RowPicker | None
    whiten: Projection | None

    def __call__(self, batch: Batch) -> Batch:
        batch = self.rows(batch) if self.rows else batch
        extras = {**batch.extras, SCORE: self.scores(batch)}
        if self.whiten is None:
            return replace(batch, extras=extras)
        dense = np.ascontiguousarray(self.whiten(batch).T)
        return replace(batch, dense=dense, extras=extras)


class _Squares(MomentsAccumulator):
    def add(self, batch: Batch) -> None:
        squares = batch.extras[SCORE] ** 2
        weights = squares if batch.frequency is None else squares * batch.frequency
        self.add_weighted(batch, batch.response, weights)


def sandwich(
    problem: Problem,
    fit: ExactFit,
    linear: Linear,
    rows: RowPicker | None,
    observations: float,
    scale: float,
    parameters: Callable[[Collection[int]], int],
) -> Sandwich:
    """`parameters` counts them, leaving out the absorbed factors that it is given."""
    spec, p = problem.spec, len(fit.columns)
    kind = spec.covariance or "hc1"
    power = {"hc2": 0.5, "hc3": 1.0}.get(kind, 0)
    scores = Scores(
        linear, FAMILIES[spec.family], Leverage.of(fit, linear) if power else None, power, scale
    )
    if whitened := needs_whitening(fit):
        layout, columns, centre = Layout(p + 1, ()), np.arange(p), np.zeros(p + 1)
    else:
        layout, columns, centre = fit.gram.moments.layout, fit.columns, linear.centre
    scored = _Scored(scores, rows, None)
    if whitened:  # the level's coordinate is a constant, and goes in the place of the response
        whiten = whitening(fit, linear)
        scored = _Scored(scores, rows, replace(whiten, matrix=np.roll(whiten.matrix, -1, axis=1)))

    clusters, nested = None, set[int]()
    if spec.cluster:
        meat, clusters, nested = _clustered(problem, linear, scored, layout, columns, centre)
        meat *= clusters / (clusters - 1)
    else:
        meat = _independent(problem, linear, scored, layout, columns, centre)
    problem.report("solving")
    if kind == "hc1":
        meat *= (observations - bool(clusters)) / max(observations - parameters(nested), 1)

    bread = scipy.linalg.block_diag(fit.level_root, fit.solution.inverse)
    if whitened:
        meat[0] *= fit.level_root
        meat[:, 0] *= fit.level_root
    else:
        meat = times_upper(times_upper(meat, bread, problem.compute).T, bread, problem.compute)
    if len(spec.cluster) == 2:
        meat = _made_definite(problem, meat, bread, linear.centre[fit.columns])
    # Factored from the last column to the first, the meat has an upper triangular root.
    factor = np.triu(meat[::-1, ::-1])
    cholesky(factor, 1e-13 * np.abs(factor.diagonal()), problem.compute)
    root = times_upper(bread, np.ascontiguousarray(factor[::-1, ::-1].T), problem.compute)
    return Sandwich(meat, root, clusters)


def _independent(
    problem: Problem,
    linear: Linear,
    scored: _Scored,
    layout: Layout,
    columns: np.ndarray,
    centre: np.ndarray,
) -> np.ndarray:
    """Return the sum of score^2 x x', for x = [1, columns - centre]."""
    start = partial(Mapped, scored, partial(_Squares, layout))
    moments = problem.later_pass(linear.coding, start, _STAGE)
    if not moments.weight:
        return np.zeros((len(columns) + 1, len(columns) + 1))
    gram = Gram(moments, centred=True)
    gap = np.r_[1, (gram.mean - centre)[columns]]
    meat = np.outer(gram.weight * gap, gap)
    meat[1:, 1:] += gram.full(columns)
    return meat


def _clustered(
    problem: Problem,
    linear: Linear,
    scored: _Scored,
    layout: Layout,
    columns: np.ndarray,
    centre: np.ndarray,
) -> tuple[np.ndarray, int, set[int]]:
    """Return the same sum over clusters, their count, and the absorbed factors nested in them."""
    coding, passes = linear.coding, problem.passes
    extras = cluster_names(coding.design)
    ways = [extras] if len(extras) == 1 else [extras[:1], extras[1:], extras]
    starts = [
        partial(ClusterAccumulator, layout, centre[: layout.width - 1].copy(), way) for way in ways
    ]
    absorbed = {factor: coding.sizes[factor] for factor in coding.design.absorbed}
    start = partial(Mapped, scored, partial(Several, partial(Nesting, absorbed, extras), *starts))
    places = layout.starts(coding.sizes)

    counts = [min(prod(problem.distinct[extra] for extra in way), passes.rows) for way in ways]
    cells = [
        min(count * (places[-1] - layout.width), passes.rows * len(layout.blocks))
        for count in counts
    ]
    nbytes = (8 * layout.width + 32) * sum(counts) + 16 * sum(cells)
    partitions = min(ceil(nbytes / min(PARTITION_BYTES, problem.budget / 4)), _MAX_PARTITIONS)
    nesting, *squared = passes.shuffle(
        coding.design,
        start,
        partitions,
        cut=partial(_partition, partitions),
        finish=partial(_square, places),
        total=_add,
        levels=coding.levels,
        progress=Progress(_STAGE),
    )
    clusters = min(square.clusters for square in squared)
    if clusters < 2:
        raise InvalidArgument(
            "Clustered errors need at least two clusters.", "ONE_CLUSTER", "cluster"
        )
    if clusters < _FEW_CLUSTERS:
        message = f"There are only {clusters} clusters, so their standard errors may be too small."
        problem.notices.append(Notice("few_clusters", message))
    # Cameron, Gelbach and Miller (2011): rows that share both clusters were counted twice.
    order = np.r_[layout.width - 1, columns]
    signed = zip((1, 1, -1), squared, strict=False)
    meat = np.sum([sign * square.products[np.ix_(order, order)] for sign, square in signed], axis=0)
    shift = np.r_[0, np.where(columns < layout.width, 0, centre[columns])]
    meat = meat - np.outer(shift, meat[0])
    meat -= np.outer(meat[:, 0], shift)
    return meat, clusters, {factor for factor, _ in nesting}


def _partition(count: int, value: list[Any], number: int) -> list[Any]:
    """Only the first partition keeps the nesting."""
    nesting, *sums = value
    return [{} if number else nesting, *(part.partition(number, count) for part in sums)]


def _square(starts: np.ndarray, value: list[Any]) -> list[Any]:
    nesting, *sums = value
    return [set(nesting), *(Squared.of(part, starts) for part in sums)]


def _add(a: list[Any], b: list[Any]) -> list[Any]:
    return [a[0] | b[0], *(x + y for x, y in zip(a[1:], b[1:], strict=True))]


def _made_definite(
    problem: Problem, meat: np.ndarray, bread: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """Set negative eigenvalues of the coefficients' covariance to zero, as fixest does."""
    live = np.flatnonzero(bread.diagonal())
    block = np.ix_(live, live)
    values = np.linalg.eigvalsh(meat[block])
    if not len(live) or values[0] >= -1e-12 * values[-1]:
        return meat
    message = "The two-way covariance had negative eigenvalues, which were set to zero."
    problem.notices.append(Notice("indefinite_covariance", message))
    to_coefficients = bread.copy()
    to_coefficients[0] -= centre @ bread[1:]
    root = to_coefficients[block]
    values, vectors = np.linalg.eigh(root @ meat[block] @ root.T)
    negative = scipy.linalg.solve_triangular(root, vectors[:, values < 0])
    meat[block] -= (negative * values[values < 0]) @ negative.T
    return meat

"""The loss of a penalized fit, and its derivatives, by passes over the rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.questions import margins_of
from tallfit_service.fitting.response import ResponseCheck
from tallfit_service.fitting.splits import TRAINING, Split
from tallfit_service.fitting.training import column_scales
from tallfit_service.fitting.tuning import check_parts
from tallfit_service.progress import Progress
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.iterate import Columns, Evaluation, Hessian
from tallfit_service.solvers.proximal_newton import Request
from tallfit_service.stats.accumulator import Accumulator, Folded, Mapped, Several
from tallfit_service.stats.batch import CONSTANT, Batch
from tallfit_service.stats.derivatives import HessianAccumulator, Predictor, SlopesAccumulator
from tallfit_service.stats.families import FAMILIES
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.margins import Margins, MarginsAccumulator
from tallfit_service.stats.moments import Moments
from tallfit_service.stats.parts import PART, Parts
from tallfit_service.stats.subset import Subset

type Points = Sequence[tuple[Columns, np.ndarray]]

_ALWAYS_DENSE = 300  # columns of a Hessian


@dataclass(frozen=True)
class _Fitted:
    """Gives the rows of a batch that are not for testing, each with its part."""

    split: Split
    origin: float | None  # least squares takes the offset and this from the response

    def __call__(self, batch: Batch) -> Batch:
        if not self.split.is_whole:
            parts = self.split.parts(batch)
            batch = replace(batch, extras={PART: parts})
            if parts.min() < TRAINING:
                batch = batch.take(np.flatnonzero(parts >= TRAINING))
        if self.origin is None or (batch.offset is None and not self.origin):
            return batch
        return batch.working(batch.target - self.origin, batch.weights)


class RowLoss:
    """Making one takes the first pass, which finds the levels and each column's margins."""

    def __init__(self, problem: Problem, limit: WidthLimit) -> None:
        spec, design = problem.spec, problem.design
        self._problem, self._layout = problem, design.layout
        self.family, self.is_quadratic = FAMILIES[spec.family], spec.family == "gaussian"
        self._centred, self._level = design.recipe.intercept, design.layout.width - 1
        self._progress = Progress("descending")
        self._sample: int | None = None  # rows that a pass reads, if not all
        self._share = 1.0  # of the weight, that a pass reads
        self.before_pass: Callable[[], None] = lambda: None

        split = Split.of(spec, design)
        rows = _Fitted(split, 0.0 if self.is_quadratic else None)
        check = ResponseCheck.of(design.recipe, spec.family)
        margins = partial(Mapped, rows, partial(MarginsAccumulator, self._layout))
        weights = partial(Parts, split.keying(), partial(Folded, _weight, float.__add__))
        both = partial(Mapped, check, partial(Several, margins, weights))
        (self.margins, parts), self.coding = problem.first_pass(
            both, limit, margins_of(spec.family), split
        )
        split.check(self.coding.sizes)
        check_parts(problem, [part for _, part in parts])
        self.folds = {part: weight for (_, part), weight in parts.items() if part >= 0}
        self.margins = self._padded(self.margins)
        self.entries = self.margins.sums(2, np.full(self._layout.width, np.inf))

        mean, variance = self.margins.mean[-1], self.margins.scatter[-1] / self.margins.weight
        self.centre = np.r_[self.margins.mean[:-1] * self._centred, 0]
        self._predictor = Predictor(self._layout, self.family, self.centre)
        # A response far from 0 would leave its rounding in every residual.
        is_far = self.is_quadratic and self._centred and mean**2 > 1e4 * variance
        self.origin = float(mean) if is_far else 0.0
        self._rows = replace(rows, origin=self.origin) if is_far else rows
        self._unit = self._score_size(mean, variance)

    def _level_for(self, mean: float) -> float:
        """Return the intercept that fits a mean response; infinite at the family's limits."""
        with np.errstate(all="ignore"):
            return float(self.family.link(np.array([mean]))[0])

    def _score_size(self, mean: float, variance: float) -> float:
        """Return the size of a row's score under the empty model."""
        if self.is_quadratic:
            return np.sqrt(variance + (not self._centred) * mean**2) or 1.0
        if np.isfinite(level := self._level_for(mean)):
            typical = mean + max(np.sqrt(variance), 1e-4 * mean)
            return float(self.family.newton(np.array([typical]), np.array([level]))[0][0])
        if not self._centred:
            return 1.0
        raise InvalidArgument(
            f"The response is {mean:g} in every row, so the intercept, which no penalty holds "
            "back, has no finite estimate.",
            "SEPARATION",
            "formula",
        )

    def _padded(self, margins: Margins) -> Margins:
        """Give it the levels that only other parts have."""
        whole = MarginsAccumulator(self._layout)
        whole.absorb(margins, None, self.coding.sizes)
        return whole.finish()

    def training_sets(self, at_once: int) -> Iterator[Columns]:
        """Yield the columns on all fitted rows, and then without each fold."""
        yield self._columns(self.margins, None)
        folds, margins = list(self.folds), partial(MarginsAccumulator, self._layout)
        for first in range(0, len(folds), at_once):
            some = folds[first : first + at_once]
            found = self._run(*(partial(Mapped, partial(_outside, f), margins) for f in some))
            yield from map(self._columns, map(self._padded, found), some, strict=True)

    def _columns(self, margins: Margins, fold: int | None) -> Columns:
        coding, width, weight = self.coding, self._layout.width, margins.weight
        mean = margins.sums(0, margins.mean * weight) / weight
        mean[:width] = margins.mean
        variance = margins.sums(1, margins.scatter) / weight
        variance[width:] -= mean[width:] ** 2
        # Dense columns are centred exactly, and coded ones by subtraction.
        rounding = np.where(np.arange(len(mean)) < width, 1e-30, 1e-13) * mean**2
        variance[variance <= rounding] = 0
        square = variance if self._centred else variance + mean**2
        usable, products = np.zeros(len(mean), bool), np.full(len(mean), CONSTANT)
        named = coding.index >= 0
        usable[coding.index[named]], products[coding.index[named]] = True, coding.products[named]
        usable &= square > 0
        # glmnet scales by the sd about the mean, even with no intercept.
        sd = np.sqrt(np.where(variance > 0, variance, square))
        scale = column_scales(sd, products, self._problem.spec.scaling)
        mean[:width] -= self.centre
        mean *= usable & self._centred
        spread = np.where(usable, np.sqrt(square), 1)
        # Only the first pass saw the response with its origin still in it.
        level = self._level_for(margins.mean[-1] - self.origin * (fold is None))
        level = level if self._centred and np.isfinite(level) else 0.0
        return Columns(
            fold, weight, self._level, self._centred, usable, mean, spread, scale, level, self._unit
        )

    @contextmanager
    def sampling(self, rows: int) -> Iterator[None]:
        """Within the block, passes read only about this many rows."""
        self._sample = rows
        try:
            yield
        finally:
            self._sample, self._share = None, 1.0

    def squares(self) -> np.ndarray:
        return self.margins.sums(1, self.margins.scatter)

    def cells(self, used: np.ndarray) -> int:
        return Subset(self._layout, self.coding.sizes, used).cells(self.entries)

    def report(self, active: int, gap: float) -> None:
        stage = "sampling" if self._sample else "descending"
        known = gap if np.isfinite(gap) else None
        self._progress = Progress(stage, active_columns=active, gap=known)

    def sweep(
        self, points: Points, requests: Sequence[Request]
    ) -> tuple[list[Evaluation], list[Hessian]]:
        subsets = [Subset(self._layout, self.coding.sizes, request.used) for request in requests]
        starts = [
            partial(
                HessianAccumulator, self._predictor, point, columns.fold, s, s.cells(self.entries)
            )
            for (columns, point, _), s in zip(requests, subsets, strict=True)
        ]
        slopes, *moments = self._run(self._slopes(points, None), *starts)
        with np.errstate(all="ignore"):
            evaluations = [
                Evaluation(deviance / weight, curvature / weight, pull / weight, held_out)
                for pull, (weight, deviance, curvature, held_out) in zip(*slopes, strict=True)
            ]
        if points and self._sample:
            self._share = slopes.totals[0, 0] / points[0][0].weight
        return evaluations, list(map(self._hessian, requests, subsets, moments, strict=True))

    def products(self, points: Points, directions: np.ndarray) -> np.ndarray:
        (slopes,) = self._run(self._slopes(points, directions))
        return slopes.pulls / [[columns.weight * self._share] for columns, _ in points]

    def _slopes(self, points: Points, directions: np.ndarray | None) -> Callable[[], Any]:
        stacked, folds = np.array([point for _, point in points]), [c.fold for c, _ in points]
        return partial(SlopesAccumulator, self._predictor, stacked, folds, directions)

    def _hessian(self, request: Request, subset: Subset, moments: Moments) -> Hessian:
        (columns, _, used), gram = request, Gram(moments, self._centred)
        weight = columns.weight * self._share
        scale = 1 / (columns.scale[used] * np.sqrt(weight))
        if len(used) <= _ALWAYS_DENSE or 6 * subset.cells(self.entries) > len(used) ** 2:
            entries = gram.full(subset.places)
            entries *= scale
            entries *= scale[:, None]
            matrix = Curvature(entries)
        else:
            cells, centre = gram.sparse(subset.places)
            cells.data *= scale[cells.indices] * np.repeat(scale, np.diff(cells.indptr))
            matrix = Curvature(cells, centre * scale)
        mean = gram.mean[subset.places] * self._centred
        dense = used[used < self._level]
        mean[: len(dense)] -= self.centre[dense]
        return Hessian(used, matrix, mean, gram.weight / weight)

    def _run(self, *starts: Callable[[], Accumulator[Any]]) -> list[Any]:
        self.before_pass()
        problem, start = self._problem, partial(Mapped, self._rows, partial(Several, *starts))
        options = {"levels": self.coding.levels, "progress": self._progress, "sample": self._sample}
        return problem.passes.run(problem.design, start, **options).value  # type: ignore[arg-type]


def _weight(batch: Batch) -> float:
    return float(len(batch) if batch.weights is None else batch.weights.sum())


def _outside(fold: int, batch: Batch) -> Batch:
    return batch.take(np.flatnonzero(batch.extras[PART] != fold))

"""Taking absorbed effects out of columns: by the cross-tables or, if those are big, by passes."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.problem import Problem
from tallfit_service.progress import Progress
from tallfit_service.solvers.effects import Stopping, solve_by_products, solve_by_tables
from tallfit_service.stats import kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import CONSTANT, Batch, Block
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import Moments
from tallfit_service.stats.tables import ONES, Cells

_MAX_ITERATIONS = 10_000
_COPIES = 8  # of levels by columns, that solving holds


class Absorption:
    """Remembers its last solution, from which the next step of an iterative fit starts."""

    def __init__(self, problem: Problem, coding: Coding) -> None:
        self._problem, self._coding = problem, coding
        design = coding.design
        self.sizes = {factor: coding.sizes[factor] for factor in design.absorbed}
        self.starts = np.cumsum([0, *self.sizes.values()])
        self._blocks = [design.layout.blocks.index(Block(f, CONSTANT)) for f in self.sizes]
        spans = [np.arange(*coding.starts[block : block + 2]) for block in self._blocks]
        self.columns = np.concatenate(spans)  # of all the levels, in the layout
        self._last: np.ndarray | None = None

    def tables(self, moments: Moments) -> dict[tuple[int, int], Cells] | None:
        """Return the table of each two factors, by their order of absorption, if they were kept."""
        if moments.layout.uncrossed:
            return None
        tables = {}
        for (i, a), (j, b) in combinations(enumerate(self._blocks), 2):
            tables[i, j] = moments.tables[a, b] if a < b else moments.tables[b, a].transposed()
        return tables

    def __call__(
        self, gram: Gram, columns: np.ndarray, reweigh: Callable[[Batch], Batch] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return these columns' (all columns, k) fits on the effects, and the fits' Gram matrix."""
        problem, weights = self._problem, gram.squares[self.columns]
        if 8 * _COPIES * len(gram) * len(columns) > max(problem.budget, 1 << 24):
            raise InvalidArgument(
                f"{len(columns) - 1:,} columns beside {len(weights):,} absorbed levels outgrow the "
                "memory budget. Absorb the terms that have many levels too.",
                "TOO_MANY_COLUMNS",
                "formula",
            )
        fits = np.zeros((len(gram), len(columns)))
        fits[columns, np.arange(len(columns))] = 1
        targets = gram.times(fits)[self.columns]
        start = np.zeros(targets.shape) if self._last is None else self._last
        limit = problem.spec.max_iterations or _MAX_ITERATIONS
        if problem.spec.family != "gaussian":  # a low one is meant for Newton's steps
            limit = max(limit, _MAX_ITERATIONS)
        stopping = Stopping(np.sqrt(gram.diagonal[columns]), limit, self._report)
        if (tables := self.tables(gram.moments)) is None:
            solve = partial(solve_by_products, partial(self._times_by_pass, reweigh))
        else:
            solve = partial(solve_by_tables, self.starts, tables, problem.compute)
        self._last, residual = solve(weights, targets, start, stopping)
        fits[:] = 0
        fits[self.columns] = self._last
        return fits, targets.T @ self._last + self._last.T @ residual

    def _report(self, gap: float) -> None:
        passes = self._problem.passes
        self._problem.monitor.check()
        self._problem.monitor.report(
            Progress("absorbing", passes.count, passes.rows, passes.rows, gap=gap)
        )

    def _times_by_pass(
        self, reweigh: Callable[[Batch], Batch] | None, vectors: np.ndarray
    ) -> np.ndarray:
        starts = dict(zip(self.sizes, self.starts, strict=False))
        start = partial(_Products, starts, vectors, reweigh)
        return self._problem.later_pass(self._coding, start, "absorbing")


class _Products:
    """D'WD times some vectors."""

    def __init__(
        self, starts: dict[int, int], vectors: np.ndarray, reweigh: Callable[[Batch], Batch] | None
    ) -> None:
        self._starts, self._vectors, self._reweigh = starts, vectors, reweigh
        self._sums, self.nbytes = np.zeros(vectors.shape), vectors.nbytes

    def add(self, batch: Batch) -> None:
        batch = self._reweigh(batch) if self._reweigh else batch
        fitted = np.zeros((len(batch), self._vectors.shape[1]))
        for factor, start in self._starts.items():
            kernels.add_looked_up(fitted, self._vectors[start:], batch.codes[factor], ONES)
        weights = np.ones(len(batch)) if batch.weights is None else np.array(batch.weights)
        for factor, start in self._starts.items():
            kernels.add_by_level(self._sums[start:], batch.codes[factor], fitted, weights)

    def absorb(self, other: np.ndarray, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self._sums += other

    def finish(self) -> np.ndarray:
        return self._sums

"""Following a penalty's path by passes, on all the rows and without each fold, within a budget."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

from tallfit_service.fitting.methods import CRITERIA_BY_DF
from tallfit_service.fitting.penalized.row_loss import RowLoss
from tallfit_service.fitting.problem import Problem
from tallfit_service.solvers.face import degrees_of_freedom
from tallfit_service.solvers.iterate import Columns, Hessian, Iterate
from tallfit_service.solvers.penalties import Penalty
from tallfit_service.solvers.proximal_newton import ProximalNewton, Request, Team

_DEFAULT_BYTES = 1_400 << 20  # with the process itself, under 2 GB
_CELL_BYTES = 150  # of a Hessian: in the tasks' tables, and while it becomes a matrix
_FIT_VECTORS = 16  # of all columns, for a fit: its own, and the pulls of tasks being merged
_SET_VECTORS = 6  # likewise for a training set, with its latest fit
_CODING_BYTES = 120  # for each column: its label, its place, and its margins
_SMALL_CELLS, _SMALL_BYTES = 1 << 18, 16 << 20  # what costs no more than reading one batch
_WINDOW, _NEIGHBOURS = 25, 5  # steps that share passes, and that share a Hessian
_SAMPLE_ROWS, _SAMPLE_STEPS = 200_000, 4
_FEW_CELLS = 20_000  # a Gram matrix of this size is cheaper than choosing from it
_MOST_FOR_DF = 1_000  # columns


type Guess = Callable[[float], np.ndarray | None]  # a point that may be near a strength's answer


def allowed_bytes(problem: Problem) -> int:
    return problem.budget if problem.spec.memory_budget else min(problem.budget, _DEFAULT_BYTES)


@dataclass(frozen=True)
class Allowance:
    """How the memory budget is spent."""

    pinned_bytes: int
    block_cells: int
    fits: int  # at once

    @classmethod
    def of(cls, problem: Problem, columns: int, sets: int) -> Allowance:
        budget = allowed_bytes(problem)
        cells = max(budget // (3 * _CELL_BYTES), min(budget // 8, _SMALL_CELLS))
        pinned = 2 * budget // 5 - (_CODING_BYTES + 8 * _SET_VECTORS * sets) * columns
        design = problem.design
        rows = problem.passes.rows * (8 * (design.layout.width + 3) + 4 * len(design.factors))
        spare = max(pinned - rows, 0) if not design.layout.multi else 0
        fits = max(budget // 5 + spare // 2, _SMALL_BYTES) // (8 * _FIT_VECTORS * columns)
        return cls(max(pinned, 0), cells, max(fits, 1))


class PathTracer:
    def __init__(self, problem: Problem, loss: RowLoss) -> None:
        self._problem, self._loss, spec = problem, loss, problem.spec
        self._allowance = allowance = Allowance.of(problem, len(loss.entries), len(loss.folds) + 1)
        problem.passes.pin(allowance.pinned_bytes)
        self.sets = list(loss.training_sets(allowance.fits))
        is_small = loss.cells(np.flatnonzero(self.sets[0].usable)) <= min(
            _FEW_CELLS, allowance.block_cells
        )
        self._solver = ProximalNewton(
            loss,
            problem.compute,
            inf if spec.route == "gram" else allowance.block_cells,
            max(allowance.block_cells, _SMALL_CELLS),
            whole=spec.route == "gram" or (spec.route is None and is_small),
            max_iterations=spec.max_iterations,
        )
        self._latest: list[tuple[Iterate, Hessian | None]] = []  # for each training set
        self.under_way: list[Iterate] = []  # on all rows, in the window being fitted

    def _tolerance(self, columns: Columns) -> float:
        if self._loss.is_quadratic:
            return 1e-9
        return 1e-8 if columns.fold is None else 1e-6  # a fold gives only its loss

    def start(self, penalty: Penalty, usable: np.ndarray, sets: Sequence[Columns]) -> list[Iterate]:
        """Fit the intercept and these columns with no penalty; the next steps go on from there."""
        fits = []
        for columns in sets:
            point, free = np.zeros(len(usable)), replace(columns, usable=columns.usable & usable)
            point[columns.level] = columns.first_level
            fits.append(Iterate(free, penalty, 0, self._tolerance(columns), point))
        for first in range(0, len(fits), self._allowance.fits):
            self._solver.minimize([Team([f]) for f in fits[first : first + self._allowance.fits]])
        self._latest = [(fit, None) for fit in fits]
        return fits

    def resume(self, penalty: Penalty, strength: float, point: np.ndarray) -> None:
        """Go on from a step that an earlier attempt fitted."""
        self._latest = [
            (Iterate(c, penalty, strength, self._tolerance(c), _allowed(point, c, penalty)), None)
            for c in self.sets
        ]

    def windows(self, strengths: np.ndarray) -> Iterator[np.ndarray]:
        """Cut a path into the runs of steps that share passes."""
        size = min(max(self._allowance.fits // len(self.sets), 1), _WINDOW)
        return (strengths[k : k + size] for k in range(0, len(strengths), size))

    def advance(
        self, penalty: Penalty, strengths: np.ndarray, guess: Guess | None
    ) -> Iterator[list[Iterate]]:
        """Yield each training set's fits at these strengths, the set of all rows first."""
        at_once = max(self._allowance.fits // len(strengths), 1)
        together = len(strengths) if self._loss.is_quadratic else _NEIGHBOURS
        for first in range(0, len(self._latest), at_once):
            numbers = range(first, min(first + at_once, len(self._latest)))
            lanes = [self._next(number, penalty, strengths) for number in numbers]
            has_guesses = guess and self._try_guesses(lanes, list(map(guess, strengths.tolist())))
            self.under_way = self.under_way if first else lanes[0]
            teams = [
                Team(lane[k : k + together], self._latest[number][1])
                for number, lane in zip(numbers, lanes, strict=True)
                for k in range(0, len(lane), together)
            ]
            if not (has_guesses or self._latest[first][0].strength):
                self._start_from_sample([fit for lane in lanes for fit in lane])
            self._solver.minimize(teams)
            for number, lane in zip(numbers, lanes, strict=True):
                team = next(team for team in teams if lane[-1] in team.fits)
                is_kept = team.cells * len(self.sets) <= self._solver.held_cells
                self._latest[number] = lane[-1], team.hessian if is_kept else None
                yield self._relaxed(lane) if self._problem.spec.relax else lane

    def probe(self, penalty: Penalty, strength: float) -> np.ndarray:
        """Return the scaled coefficients on all rows, leaving the folds alone."""
        team = Team(self._next(0, penalty, np.array([strength])), self._latest[0][1])
        self._solver.minimize([team])
        self._latest[0] = team.fits[0], team.hessian
        return team.fits[0].scaled(team.fits[0].point)

    def _next(self, number: int, penalty: Penalty, strengths: np.ndarray) -> list[Iterate]:
        columns, last = self.sets[number], self._latest[number][0]
        return [
            Iterate(columns, penalty, strength, last.tolerance, last.point, last.at)
            for strength in strengths.tolist()
        ]

    def _try_guesses(self, lanes: list[list[Iterate]], guesses: list[np.ndarray | None]) -> bool:
        """Make a pass to judge the guesses, and start from those that are nearer the optimum.

        With no penalty, only the steps on the way tell whether the response is separated.
        """
        tries = [
            (lane, k, _allowed(guess, fit.columns, fit.penalty))
            for lane in lanes
            for k, (fit, guess) in enumerate(zip(lane, guesses, strict=True))
            if guess is not None and fit.strength and not fit.is_done
        ]
        if not tries:
            return False
        points = [(lane[k].columns, point) for lane, k, point in tries]
        for (lane, k, point), at in zip(tries, self._loss.sweep(points, [])[0], strict=True):
            fit = lane[k]
            guessed = Iterate(fit.columns, fit.penalty, fit.strength, fit.tolerance, point, at)
            lane[k] = guessed if guessed.gap < fit.gap else fit
        return True

    def _start_from_sample(self, fits: list[Iterate]) -> None:
        """Take the first, longest steps on a sample. All rows then judge where those led."""
        loss, rows = self._loss, self._problem.passes.rows
        fits = [fit for fit in fits if not fit.is_done]
        if loss.is_quadratic or rows < 5 * _SAMPLE_ROWS or len(fits) != 1 or fits[0].is_smooth:
            return
        # The pull of a column of noise is this much larger on the sample.
        strength = fits[0].strength * sqrt(rows / _SAMPLE_ROWS)
        rough = Iterate(fits[0].columns, fits[0].penalty, strength, 1e-2, fits[0].point)
        with loss.sampling(_SAMPLE_ROWS):
            solver = replace(self._solver, max_iterations=_SAMPLE_STEPS, is_rough=True)
            solver.minimize([Team([rough])])
        fits[0].trial = rough.point

    def _relaxed(self, lane: list[Iterate]) -> list[Iterate]:
        """Refit each step's columns without the penalty, but within its signs."""
        plain = replace(Penalty.plain(len(lane[0].point)), signs=lane[0].penalty.signs)
        selected = [replace(fit.columns, usable=fit.scaled(fit.point) != 0) for fit in lane]
        refits = [
            Iterate(columns, plain, 0.0, fit.tolerance, fit.point, fit.at)
            for fit, columns in zip(lane, selected, strict=True)
        ]
        self._solver.minimize([Team(list(refits))])
        return refits

    def effective_df(self, fits: list[Iterate]) -> list[float]:
        """Return each fit's degrees of freedom; NaN if they need a matrix that is too large."""
        supports = [np.flatnonzero(fit.scaled(fit.point)) for fit in fits]
        counts, waiting = [float(len(used)) for used in supports], []
        is_needed = self._problem.spec.tuned_by in CRITERIA_BY_DF
        # Unless it shrinks, it is the rank, and the count is that if no columns are collinear.
        shrinks = [f.strength and (f.penalty.is_grouped or f.penalty.shape < 1) for f in fits]
        for k, count in enumerate(counts):
            if 0 < count <= _MOST_FOR_DF and (shrinks[k] or is_needed):
                waiting.append(k)
            elif count and shrinks[k]:
                counts[k] = np.nan
        while waiting:
            held = np.cumsum([len(supports[k]) ** 2 for k in waiting])
            some = waiting[: max(int(np.sum(held <= self._solver.held_cells)), 1)]
            requests = [Request(fits[k].columns, fits[k].point, supports[k]) for k in some]
            for k, hessian in zip(some, self._loss.sweep([], requests)[1], strict=True):
                self._problem.compute.check()
                fit, used = fits[k], supports[k]
                penalty, b = fit.penalty.take(used), fit.scaled(fit.point)[used]
                df = degrees_of_freedom(hessian.matrix, penalty, fit.strength, b)
                counts[k] = df if shrinks[k] else float(round(df))
            waiting = waiting[len(some) :]
        return counts


def _allowed(point: np.ndarray, columns: Columns, penalty: Penalty) -> np.ndarray:
    kept = np.where(columns.usable & (point * penalty.signs >= 0), point, 0)
    kept[columns.level] = point[columns.level]
    return kept

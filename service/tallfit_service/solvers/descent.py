"""Coordinate descent on b'Ab / 2 - c'b + penalty, by covariance updates (Friedman et al., 2010).

It stops when the optimality conditions hold. Where the sweeps stall, as they do when A is
singular or nearly so, Newton steps on the non-zero columns take over. For a penalty that is not
convex, the result is a stationary point.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tallfit_service.errors import FailedPrecondition
from tallfit_service.solvers import descent_kernels as kernels
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.face import FaceSearch
from tallfit_service.solvers.penalties import Kind, Penalty
from tallfit_service.solvers.triangular import Compute

MAX_SWEEPS = 100_000

_SWEEPS = 20  # between Newton steps, which cost about as much
_WORK = 200_000_000  # entries of A that one call of the kernel may read; it cannot be cancelled
_FEW = 400  # columns, below which a working set saves less than it costs


@dataclass(frozen=True, eq=False)
class Descent:
    """One quadratic loss with one penalty, to be minimized at any strength."""

    matrix: Curvature  # A
    target: np.ndarray  # c
    penalty: Penalty
    compute: Compute = field(default_factory=Compute)
    # The violation allowed a column, over its sd, as a share of the largest |c| over its sd.
    tolerance: float = 1e-10
    max_sweeps: int | None = None

    def pull(self, b: np.ndarray) -> np.ndarray:
        return self.target - self.matrix.times(b)

    @cached_property
    def empty(self) -> np.ndarray:
        """The fit of the exempt columns alone, which is where a path starts."""
        b, exempt = np.zeros(len(self.target)), np.flatnonzero(self.penalty.factors == 0)
        if len(exempt):
            b[exempt] = self._restricted(exempt)._minimize(0.0, b[exempt], self._allowed)
        return b

    @cached_property
    def largest(self) -> float:
        """The least strength at which `empty` is the solution."""
        return self.penalty.largest(self.pull(self.empty), self.matrix.diagonal)

    def solve(
        self, strength: float, start: np.ndarray | None = None, previous: float | None = None
    ) -> np.ndarray:
        """Return the minimizer, from a warm start that was the one at the strength `previous`."""
        if start is None:
            return self.path(np.array([strength]))[0]
        penalty, b = self.penalty, start.copy()
        if len(b) < _FEW or penalty.kind == Kind.BRIDGE or not penalty.selects:
            return self._minimize(strength, b, self._allowed)
        # The strong rule of Tibshirani et al. (2012) guesses; the optimality conditions decide.
        cut = strength if previous is None else min(2 * strength - previous, strength)
        working = (penalty.norms(b) > 0) | (penalty.entries(self.pull(b)) >= max(cut, strength / 2))
        while 2 * working.sum() < len(b):
            if len(columns := np.flatnonzero(working)):
                b[columns] = self._restricted(columns)._minimize(
                    strength, b[columns], self._allowed
                )
            missed = ~working & (penalty.entries(self.pull(b)) > strength)
            if not missed.any():
                return b
            working |= missed
        return self._minimize(strength, b, self._allowed)

    def path(self, strengths: np.ndarray) -> np.ndarray:
        """Return (steps, p) minimizers for falling strengths; a long drop is taken in stages."""
        out = np.empty((len(strengths), len(self.target)))
        last = (self.largest, self.empty)
        before = last
        for step, wanted in enumerate(strengths):
            if wanted >= self.largest and self.penalty.selects and (wanted or not self.largest):
                out[step] = self.empty
                continue
            for strength in self._stages(last[0], float(wanted)):
                guess = self._extrapolated(before, last, strength)
                before, last = last, (strength, self.solve(strength, guess, last[0]))
            out[step] = last[1]
        if self.penalty.selects and not self.penalty.is_grouped:
            # Rounding lets a trace of a column in when its twin holds all the weight.
            out[np.abs(out) * self.matrix.roots < 1e-3 * self._allowed] = 0
        return out

    def _stages(self, start: float, stop: float) -> list[float]:
        floor = max(stop, 1e-9 * start)
        if not (self.penalty.selects and start > floor):
            return [stop]
        # Without convexity the route decides the result, so keep close to the path.
        count = int(np.log(start / floor) / np.log(3 if self.penalty.is_convex else 1.25))
        return [*(start * (floor / start) ** (k / (count + 1)) for k in range(1, count + 1)), stop]

    def _extrapolated(
        self, before: tuple[float, np.ndarray], last: tuple[float, np.ndarray], strength: float
    ) -> np.ndarray:
        """Carry on the line through two solutions: between its knots a lasso path is straight."""
        b = last[1]
        if (
            self.penalty.kind != Kind.ELASTIC_NET
            or not 0 < last[0] - strength <= before[0] - last[0]
        ):
            return b
        guess = b + (b - before[1]) * ((last[0] - strength) / (before[0] - last[0]))
        guess[guess * b <= 0] = 0
        return guess

    def _restricted(self, columns: np.ndarray) -> Descent:
        parts = self.matrix.take(columns), self.target[columns], self.penalty.take(columns)
        return Descent(*parts, self.compute, self.tolerance, self.max_sweeps)

    @cached_property
    def _allowed(self) -> float:
        roots = self.matrix.roots
        return self.tolerance * np.max(np.abs(self.target[roots > 0]) / roots[roots > 0], initial=0)

    @cached_property
    def _loss(self) -> tuple[np.ndarray, ...]:
        """The loss as the kernel takes it."""
        matrix, penalty = self.matrix, self.penalty
        curvatures = matrix.diagonal
        if penalty.is_grouped:  # centring only lowers A, so a bound on its entries holds for it
            roots = np.sqrt(matrix.entries.diagonal())
            bounds = kernels.group_curvatures(*matrix.rows, penalty.blocks, roots)
            curvatures = np.where(penalty.block_sums(np.ones(len(matrix))) > 1, bounds, curvatures)
        target = np.ascontiguousarray(self.target)
        return *matrix.rows, matrix.centre, curvatures, matrix.roots, target

    def _minimize(self, strength: float, b: np.ndarray, allowed: float) -> np.ndarray:
        limit = self.max_sweeps or MAX_SWEEPS
        at_once = min(max(_WORK // (len(self._loss[0]) + 1), 1), _SWEEPS)
        penalty = self.penalty.arguments(float(strength))
        search = FaceSearch(self.matrix, self.target, self.penalty, strength, self.compute)
        done, due = 0, _SWEEPS
        while done < limit:
            self.compute.check()
            count, is_optimal = kernels.sweep(
                *self._loss, *penalty, b, allowed, min(at_once, limit - done)
            )
            if is_optimal:
                return b
            done += count
            if done >= due:
                b, due = search.improve(b), done + _SWEEPS
        message = (
            f"The fit did not converge in {limit:,} sweeps at the penalty {strength:.6g}."
            " Raise max_iterations or the penalty."
        )
        raise FailedPrecondition(message, "NOT_CONVERGED", "max_iterations")

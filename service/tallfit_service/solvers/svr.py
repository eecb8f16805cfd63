"""Support vector regression in the primal: sum shares * loss(y - b'z) + sum ridge * b^2 / 2.

The loss is max(|r| - epsilon, 0) with its two corners rounded, which Newton's method can minimize
(Chapelle, 2007). Rows in memory get that, with ever less rounding; rows in files get L-BFGS, which
needs only one pass for a step of any number of problems.
"""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.optimize import brentq

from tallfit_service.errors import FailedPrecondition
from tallfit_service.solvers.triangular import Compute

MAX_ITERATIONS = 500
_MEMORY = 20  # steps that L-BFGS remembers

type Search = Generator[np.ndarray, tuple[float, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Tube:
    epsilon: float
    rounding: float  # the width of the parabola that replaces each corner

    def _ramps(self, residuals: np.ndarray) -> list[np.ndarray]:
        return [(side * residuals - self.epsilon) / self.rounding + 0.5 for side in (1, -1)]

    def loss(self, residuals: np.ndarray) -> np.ndarray:
        up, down = (t.clip(0, 1) * (t - t.clip(0, 1) / 2) for t in self._ramps(residuals))
        return self.rounding * (up + down)

    def slope(self, residuals: np.ndarray) -> np.ndarray:
        up, down = self._ramps(residuals)
        return up.clip(0, 1) - down.clip(0, 1)

    def curvature(self, residuals: np.ndarray) -> np.ndarray:
        up, down = ((np.abs(t - 0.5) < 0.5) / self.rounding for t in self._ramps(residuals))
        return up + down


@dataclass(frozen=True, eq=False)
class InMemory:
    features: np.ndarray  # (n, p)
    target: np.ndarray
    shares: np.ndarray  # the weights, summing to 1; 0 for a row that is held out
    limit: int
    compute: Compute

    def minimize(self, tube: Tube, ridge: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Newton's method with an exact line search, which ends once no row changes piece."""
        for _ in range(self.limit):
            self.compute.check()
            residuals = self.target - self.features @ b
            force = (self.shares * tube.slope(residuals)) @ self.features - ridge * b
            step = self._newton(self.shares * tube.curvature(residuals), ridge, tube, force)
            value = self.shares @ tube.loss(
                residuals.clip(-1e4 * tube.rounding, 1e4 * tube.rounding)
            )
            if force @ step <= 1e-10 * (value + ridge @ b**2) + 1e-14 * tube.rounding:
                return b
            b = b + self._length(tube, residuals, ridge, b, step) * step
        not_converged(self.limit)

    def _newton(
        self, curvatures: np.ndarray, ridge: np.ndarray, tube: Tube, force: np.ndarray
    ) -> np.ndarray:
        bent = np.flatnonzero(curvatures)
        rows = self.features[bent] * np.sqrt(curvatures[bent, None])
        # The intercept has no curvature while no row is on a corner.
        diagonal = np.where(ridge > 0, ridge, 1e-6 / (len(curvatures) * tube.rounding))
        diagonal = np.maximum(diagonal, 1e-12 * np.vecdot(rows.T, rows.T))
        scale = diagonal**-0.5
        rows *= scale
        if len(bent) >= len(force) / 2:
            return scale * np.linalg.solve(rows.T @ rows + np.eye(len(force)), scale * force)
        inner = np.linalg.solve(rows @ rows.T + np.eye(len(bent)), rows @ (scale * force))
        return scale * (scale * force - inner @ rows)  # Woodbury

    def _length(
        self, tube: Tube, residuals: np.ndarray, ridge: np.ndarray, b: np.ndarray, step: np.ndarray
    ) -> float:
        change = self.features @ step
        weighted, start, growth = self.shares * change, ridge @ (b * step), ridge @ step**2

        def slope(length: float) -> float:
            return float(
                start + length * growth - weighted @ tube.slope(residuals - length * change)
            )

        if slope(0.0) >= 0:
            return 0.0
        high = 1.0
        while slope(high) < 0:
            high *= 4
        return float(brentq(slope, 0, high, xtol=1e-300, rtol=1e-8, maxiter=500))


def quasi_newton(b: np.ndarray, inverse: np.ndarray, tolerance: float) -> Search:
    """L-BFGS (Nocedal, 1980) that yields each point, and is sent its value and gradient.

    `inverse` is a diagonal guess at the Hessian's inverse. The search ends when the next step
    promises to lower the value by less than `tolerance`.
    """
    value, gradient = yield b
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    scale = 1.0
    while True:
        step, alphas = -gradient, []
        for move, turn in reversed(history):
            alphas.append(move @ step / (move @ turn))
            step = step - alphas[-1] * turn
        step = scale * inverse * step
        for (move, turn), alpha in zip(history, reversed(alphas), strict=True):
            step = step + move * (alpha - turn @ step / (move @ turn))
        if -gradient @ step <= tolerance:
            return b
        while True:
            new_value, new_gradient = yield b + step
            promised = gradient @ step
            # The loss is convex, so a slope that is still downhill proves a descent.
            if new_value <= value + 1e-4 * promised or new_gradient @ step <= 0:
                break
            step = step * np.clip(promised / (2 * (promised + value - new_value)), 0.01, 0.5)
        turn = new_gradient - gradient
        if step @ turn > -1e-6 * promised:
            history.append((step, turn))
            scale = step @ turn / (turn @ (inverse * turn))
        else:  # the loss is straight here
            scale *= 4
        b, value, gradient = b + step, new_value, new_gradient


def not_converged(limit: int) -> NoReturn:
    message = (
        f"The fit did not converge in {limit:,} iterations. Raise max_iterations or the penalty."
    )
    raise FailedPrecondition(message, "NOT_CONVERGED", "max_iterations")

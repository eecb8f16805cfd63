"""Newton steps on the face where a penalty is smooth, for when coordinate descent crawls.

Each step is cut back and projected until it descends, as in More and Toraldo (1991). Damping
stands in for the curvature that a singular matrix lacks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.penalties import Kind, Penalty
from tallfit_service.solvers.triangular import Compute

_FEW = 200  # columns, beyond which conjugate gradients are tried first
_DIRECT = 3_000  # columns of a dense matrix, up to which a factor takes over if they stall
_STIFF = 1e7  # times the loss's curvature: the spring that holds a group's largest values equal
_LEAST_DAMPING = 1e-13
_STEPS = 8


@dataclass
class FaceSearch:
    matrix: Curvature
    target: np.ndarray
    penalty: Penalty
    strength: float
    compute: Compute
    damping: float = 1e-9  # as a share of the diagonal
    stalled: bool = False

    def improve(self, b: np.ndarray) -> np.ndarray:
        """Return a point no worse than b. A step that leaves the face is followed by another."""
        for _ in range(_STEPS):
            self.compute.check()
            penalty, pull = self.penalty, self.target - self.matrix.times(b)
            free, step = _free(penalty, b), np.zeros(len(b))
            try:
                step[free] = self._newton(free, b[free], pull[free]) if len(free) else 0
            except np.linalg.LinAlgError:
                self.damping = min(100 * self.damping, 1.0)
                continue
            b, is_whole = self._cut_back(b, step, pull)
            if is_whole:
                break
        return b

    def _newton(self, free: np.ndarray, b: np.ndarray, pull: np.ndarray) -> np.ndarray:
        matrix, penalty = self.matrix.take(free), self.penalty.take(free)
        diagonal = np.where(matrix.diagonal > 0, matrix.diagonal, 1.0)
        force, bend, radial = _expansion(penalty, self.strength, b, pull, diagonal)
        bend = bend + self.damping * diagonal
        total = diagonal + np.maximum(bend, 0)
        if len(free) <= (_DIRECT if self.stalled and matrix.is_dense else _FEW):
            return _solve(matrix.dense(), penalty, bend, radial, total, force[:, None])[:, 0]

        def product(v: np.ndarray) -> np.ndarray:
            self.compute.check()
            return matrix.times(v) + bend * v - radial * penalty.block_sums(radial * v)

        lever = radial / total
        gain = lever / (1 - penalty.block_sums(radial * lever))

        def precondition(v: np.ndarray) -> np.ndarray:  # Sherman and Morrison, within each group
            return v / total + gain * penalty.block_sums(lever * v)

        hessian, inverse = (
            LinearOperator(matrix.entries.shape, f, dtype=float) for f in (product, precondition)
        )
        step, unfinished = cg(hessian, force, rtol=1e-3, maxiter=100, M=inverse)
        self.stalled |= bool(unfinished)
        return step

    def _cut_back(
        self, b: np.ndarray, step: np.ndarray, pull: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Return the new point, and whether it is the whole step, with nothing projected."""
        penalty, share = self.penalty, 1.0
        before = penalty.value(self.strength, b)
        crossing = np.flatnonzero(_has_kink(penalty) & (b * step < 0))
        first = np.min(-b[crossing] / step[crossing], initial=np.inf) * (1 + 1e-12)
        while share > 1e-14:
            new, is_clipped = _project(penalty, b, b + share * step)
            move = new - b
            change = move @ (self.matrix.times(move) / 2 - pull)
            if change + penalty.value(self.strength, new) - before <= 1e-14 * before:
                # More damping lets many columns reach 0 in one step; less, one long step be taken.
                factor = 1e-3 if share == 1 else min(1 / share, 10)
                self.damping = min(max(self.damping * factor, _LEAST_DAMPING), 1.0)
                return new, share == 1 and not is_clipped
            share = max(share / 4, first) if share > first else share / 4
        self.damping = min(1e3 * self.damping, 1.0)
        return b, True


def degrees_of_freedom(
    matrix: Curvature, penalty: Penalty, strength: float, b: np.ndarray
) -> float:
    """Return the divergence of the fit at the minimizer b of a convex penalty (Stein, 1981)."""
    free = _free(penalty, b)
    cross, penalty = matrix.take(free).dense(), penalty.take(free)
    diagonal = cross.diagonal()
    _, bend, radial = _expansion(penalty, strength, b[free], np.zeros(len(free)), diagonal)
    bend = bend + 1e-9 * diagonal  # collinear columns count once
    return float(np.trace(_solve(cross.copy(), penalty, bend, radial, diagonal + bend, cross)))


def _free(penalty: Penalty, b: np.ndarray) -> np.ndarray:
    """Return the columns that can move without leaving b's face."""
    return np.flatnonzero((penalty.norms(b) > 0) & ((b != 0) | (penalty.signs == 0)))


def _solve(
    hessian: np.ndarray,
    penalty: Penalty,
    bend: np.ndarray,
    radial: np.ndarray,
    total: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """Add the penalty's Hessian to the loss's, and solve; `total` is about the sum's diagonal."""
    scale = total[:, None] ** -0.5
    hessian[np.diag_indices(len(hessian))] += bend
    if penalty.is_grouped:
        hessian -= np.outer(radial, radial) * (penalty.blocks[:, None] == penalty.blocks)
    hessian *= scale * scale.T
    return scale * np.linalg.solve(hessian, scale * right)


def _expansion(
    penalty: Penalty, strength: float, b: np.ndarray, pull: np.ndarray, diagonal: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the net pull, and the penalty's Hessian: diag(bend) less radial radial' by group."""
    if not penalty.is_grouped:
        _, slope, bend = penalty.profiles(strength, b)
        return pull - np.sign(b) * slope, bend, np.zeros(len(b))
    weights, norms = strength * penalty.factors, penalty.norms(b)
    if penalty.kind == Kind.GROUP_L2:
        bend = weights / norms
        return pull - bend * b, bend, np.sqrt(bend) * b / norms
    tied = np.sign(b) * (np.abs(b) == norms)
    count = penalty.block_sums(tied**2)
    force = np.where(tied, tied * (penalty.block_sums(tied * pull) - weights) / count, pull)
    bend = _STIFF * (count > 1) * tied**2 * penalty.block_sums(tied**2 * diagonal) / count
    return force, bend, tied * np.sqrt(bend / count)


def _has_kink(penalty: Penalty) -> np.ndarray:
    """Return which columns must stop at 0 on their own, and not pass through it."""
    is_smooth = penalty.is_ridge or (penalty.kind == Kind.BRIDGE and penalty.shape >= 2)
    return (penalty.signs != 0) | ((penalty.factors > 0) & (not (is_smooth or penalty.is_grouped)))


def _project(penalty: Penalty, b: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, bool]:
    """Bring `new` back to the face that b is on; also return whether it had left."""
    outside = _has_kink(penalty) & (b * new < 0)
    new[outside] = 0
    if penalty.kind == Kind.GROUP_L2:
        turned = (penalty.block_sums(b * new) < 0) & (penalty.factors > 0)
        return np.where(turned, 0.0, new), bool((outside | turned).any())
    if penalty.kind == Kind.GROUP_LINF:
        tied = np.sign(b) * (np.abs(b) == penalty.norms(b)) * (penalty.factors > 0)
        count = penalty.block_sums(tied**2)
        radius = np.where(count, penalty.block_sums(tied * new) / np.maximum(count, 1), np.inf)
        outside |= np.where(tied, radius < 0, np.abs(new) > radius)
        radius = np.maximum(radius, 0)
        new = np.where(tied, np.copysign(radius, tied), np.clip(new, -radius, radius)) + 0.0
    return new, bool(outside.any())

"""One penalized fit on its way to the optimum: where it stands, and where it will try next.

Points and pulls have an entry for every column, in the data's units; one entry is the intercept.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tallfit_service.solvers.conjugate_gradient import conjugate_gradient
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.descent import Descent
from tallfit_service.solvers.penalties import Penalty
from tallfit_service.solvers.triangular import Compute

_MEMORY = 8  # steps that extrapolation looks back on
_OVERFLOWING = 1e300
_ROUNDING_GAP = 1e-6  # below it, objectives differ by less than their rounding


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns as one training set has them."""

    fold: int | None  # that it leaves out
    weight: float
    level: int  # the intercept's place
    centred: bool  # whether there is an intercept
    usable: np.ndarray  # the others stay at 0
    mean: np.ndarray  # 0 with no intercept
    spread: np.ndarray  # the root mean square about that mean; 1 where not usable
    scale: np.ndarray  # the penalty is on effects times this
    first_level: float  # the intercept that fits the mean response
    unit: float  # the size of a row's score under the empty model


class Evaluation(NamedTuple):
    deviance: float  # the weighted mean over the training rows
    curvature: float  # likewise
    pull: np.ndarray  # the negative gradient of half that deviance
    held_out: float  # the weighted sum of deviances in the fold


@dataclass(frozen=True, eq=False)
class Hessian:
    """Of half the mean deviance in some scaled columns, with the intercept solved for."""

    columns: np.ndarray
    matrix: Curvature
    mean: np.ndarray  # of the columns, weighted by the curvature
    curvature: float  # of the intercept


@dataclass(eq=False)
class Iterate:
    columns: Columns
    penalty: Penalty
    strength: float
    tolerance: float
    point: np.ndarray
    at: Evaluation | None = None  # of the point
    trial: np.ndarray | None = None  # awaits its evaluation
    gap: float = np.inf  # the worst violation of the optimality conditions, in standard units
    contraction: float = 0.0  # of the gap, by the last step
    drifting: int | None = None  # an unpenalized column that the last step moved far, for little
    _objective: float = np.inf
    _plain: np.ndarray | None = None  # the trial, had it not been extrapolated
    _origin: np.ndarray | None = None  # where this cycle through the blocks began
    _history: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _face: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.at is None:
            self.trial = self.point
        else:
            self._objective, self.gap = self._measure(self.point, self.at)

    @property
    def is_done(self) -> bool:
        return self.gap <= self.tolerance

    @property
    def is_smooth(self) -> bool:
        return self.penalty.is_ridge and not self.penalty.signs.any()

    def scaled(self, point: np.ndarray) -> np.ndarray:
        return point * self.columns.scale * self.columns.usable

    def scaled_pull(self, at: Evaluation | None = None) -> np.ndarray:
        columns, pull = self.columns, (at or self.evaluation).pull
        return (pull - columns.mean * pull[columns.level]) / columns.scale * columns.usable

    @property
    def evaluation(self) -> Evaluation:
        assert self.at is not None
        return self.at

    def _measure(self, point: np.ndarray, at: Evaluation) -> tuple[float, float]:
        if not (at.deviance < _OVERFLOWING and np.abs(at.pull).max() < _OVERFLOWING):
            return np.inf, np.inf
        columns, b = self.columns, self.scaled(point)
        violations = self.penalty.violations(self.strength, b, self.scaled_pull(at))
        worst = np.max(violations * columns.scale / columns.spread, where=columns.usable, initial=0)
        gap = max(worst, columns.centred * abs(at.pull[columns.level])) / columns.unit
        return at.deviance / 2 + self.penalty.value(self.strength, b), float(gap)

    def review(self, at: Evaluation) -> None:
        """Move to the trial if it is better, or else propose a shorter step."""
        trial, plain, self._plain = self.trial, self._plain, None
        assert trial is not None
        objective, gap = self._measure(trial, at)
        rise = objective - self._objective if objective < np.inf else np.inf
        is_better = rise <= 1e-13 * abs(self._objective) or max(gap, self.gap) < _ROUNDING_GAP
        if is_better or (gap < self.gap / 2 and rise < 1e-6 * self._objective):
            self._note_drift(trial)
            self.contraction = gap / self.gap if 0 < self.gap < np.inf else 0.0
            self.point, self.at, self.trial = trial, at, None
            self._objective, self.gap = objective, gap
            return
        self.forget()
        share = 0.5 if objective < 10 * self._objective else 0.1
        self.trial = self.point + share * (trial - self.point) if plain is None else plain

    def _note_drift(self, point: np.ndarray) -> None:
        """On separated data the gap closes while Newton's steps keep their length."""
        free = np.flatnonzero((self.strength * self.penalty.factors == 0) & self.columns.usable)
        moves = np.abs(point - self.point)[free]
        moves *= moves > 0.005 * np.abs(point[free])
        moves *= self.columns.spread[free]
        is_flat = moves.max(initial=0) > 1e4 * self.gap
        self.drifting = int(free[moves.argmax()]) if is_flat else None

    def demand(self) -> np.ndarray:
        """Return how much each column is wanted: above 1, it violates the conditions at 0."""
        penalty, usable = self.penalty, self.columns.usable
        if not (penalty.selects and self.strength):
            return np.where(usable, np.inf, 0)
        demand = penalty.entries(self.scaled_pull()) / self.strength
        demand[penalty.norms(self.scaled(self.point)) > 0] = np.inf
        return np.where(usable, demand, 0)

    def aim(self, is_quadratic: bool) -> float:
        """Return the gap to solve the quadratic model to: no finer than the model deserves."""
        return max(self.tolerance / 300, 0 if is_quadratic else min(self.gap, 0.1) * 1e-3)

    def step(self, hessian: Hessian, aim: float, compute: Compute) -> None:
        """Propose the minimum of the penalized quadratic model in the Hessian's columns."""
        columns, pull = self.columns, self.evaluation.pull
        kept = np.flatnonzero(columns.usable[hessian.columns])
        used, mean = hessian.columns[kept], hessian.mean[kept]
        matrix = hessian.matrix if len(kept) == len(hessian.columns) else hessian.matrix.take(kept)
        scale, rest = columns.scale[used], columns.centred * pull[columns.level]
        b, force = self.point[used] * scale, (pull[used] - mean * rest) / scale
        if self.is_smooth and not matrix.is_dense:
            ridge = self.strength * self.penalty.factors[used]
            diagonal = np.where(matrix.diagonal + ridge > 0, matrix.diagonal + ridge, np.inf)
            b += conjugate_gradient(
                lambda rows: matrix.times(rows[0]) + ridge * rows,
                (force - ridge * b)[None],
                lambda rows: rows / diagonal,
                tolerance=aim,
                lengths=np.array([columns.unit / np.sqrt(hessian.curvature)]),
                report=lambda gap: compute.check(),
            )[0]
        elif len(used):
            target, penalty = matrix.times(b) + force, self.penalty.take(used)
            b = Descent(matrix, target, penalty, compute, aim).solve(self.strength, b)
        self.trial = trial = self.point.copy()
        trial[used] = b / scale
        trial[columns.level] += rest / hessian.curvature - mean @ (trial[used] - self.point[used])
        self._origin = self.point if self._origin is None else self._origin

    def extrapolate(self) -> None:
        """End a cycle with Anderson's (1965) mixture of the last few, while their signs agree.

        It makes up for what a borrowed Hessian, or one cut into blocks, gets wrong.
        """
        origin, trial, self._origin = self._origin, self.trial, None
        if origin is None or trial is None:
            return
        columns, moving = self.columns, np.flatnonzero((trial != 0) | (origin != 0))
        kinked = columns.usable & (self.penalty.selects | (self.penalty.signs != 0))
        face = np.r_[moving, (np.sign(trial) * kinked)[moving]]
        if self._face is None or not np.array_equal(face, self._face):
            self._history, self._face = [], face
        move = trial - origin
        move[columns.level] += columns.mean @ move
        self._history = [
            *self._history[-_MEMORY:],
            (trial[moving], (move * columns.spread)[moving]),
        ]
        if len(self._history) < 2:
            return
        ends, moves = (np.array(side) for side in zip(*self._history, strict=True))
        changes = np.diff(moves, axis=0)
        sizes = np.maximum(np.linalg.norm(changes, axis=1), 1e-300)
        shares = np.linalg.lstsq(changes.T / sizes, moves[-1], rcond=1e-8)[0] / sizes
        self._plain, self.trial = trial, trial.copy()
        self.trial[moving] -= shares @ np.diff(ends, axis=0)
        self.trial[kinked & (self.trial * trial <= 0)] = 0

    def forget(self) -> None:
        self._history, self._origin = [], None

"""What a path fitted by passes need not work out again: its checkpoint, and a refit's last path."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from tallfit_service.fitting.penalized.path_tracer import PathTracer
from tallfit_service.fitting.penalized.row_loss import RowLoss
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.starts import Arrays, Carrier, Checkpoints, previous_model

_NEAR = 1.5  # a penalty's answer is a guess for those within this factor of it
_SCALARS = ("strength", "l1_ratio", "level", "deviance", "df")


@dataclass(frozen=True, eq=False)
class Step:
    strength: float
    l1_ratio: float
    effects: sp.csr_array  # one row
    level: float
    deviance: float
    df: float
    held_out: np.ndarray  # by fold
    separating: int | None  # a column whose effect has no finite estimate


class PathMemory:
    """A checkpoint has the finished steps, and where the fits on all rows stand at the next."""

    def __init__(self, problem: Problem, loss: RowLoss, tracer: PathTracer) -> None:
        self._loss, self._tracer, self._size = loss, tracer, len(loss.entries)
        self._paths: list[list[Step]] = []  # one for each l1_ratio
        self._begun = 0
        self._guesses: dict[float, Callable[[], np.ndarray]] = {}  # by strength
        # A lasso on every level may have many optima, and least squares must equal a fresh fit.
        model = None if loss.is_quadratic else previous_model(problem)
        if model and model.chosen_step is not None:
            carrier = Carrier(model.linear_at(None).coding, loss.coding)

            def carried(step: int) -> np.ndarray:
                return carrier.point(model.linear_at(step), loss.centre)

            steps = ((k, step.get("penalty")) for k, step in enumerate(model.path()))
            self._guesses = {strength: partial(carried, k) for k, strength in steps if strength}
        self._checkpoints = Checkpoints(problem, loss.coding)
        saved = self._checkpoints.load()
        self.is_resumed = saved is not None
        if saved:
            self._restore(saved)
        # A cycle would hold all these vectors until the next full collection.
        loss.before_pass = partial(PathMemory._save, weakref.proxy(self))

    def next_path(self) -> list[Step]:
        """Return the list to which to add the next path's steps, with any that are known."""
        self._begun += 1
        if len(self._paths) < self._begun:
            self._paths.append([])
        return self._paths[self._begun - 1]

    def point_of(self, step: Step) -> np.ndarray:
        point = step.effects.toarray()[0]
        point[len(self._loss.centre) - 1] = step.level - self._loss.origin
        return point

    def guess(self, strength: float) -> np.ndarray | None:
        near = [known for known in self._guesses if known / _NEAR < strength < known * _NEAR]
        return self._guesses[min(near, key=lambda k: abs(k - strength))]() if near else None

    def _save(self) -> None:
        if self._tracer.under_way:
            self._checkpoints.save(self._arrays)

    def _arrays(self) -> Arrays:
        steps, fits = [step for path in self._paths for step in path], self._tracer.under_way
        rows = [*(step.effects for step in steps), *(sp.csr_array(f.point[None]) for f in fits)]
        points = sp.vstack(rows, format="csr")
        separating = [-1 if step.separating is None else step.separating for step in steps]
        return {
            **{name: np.array([getattr(step, name) for step in steps], float) for name in _SCALARS},
            "held_out": np.array([step.held_out for step in steps], float).reshape(-1),
            "separating": np.array(separating, np.int64),
            "lengths": np.array([len(path) for path in self._paths], np.int64),
            "under_way": np.array([fit.strength for fit in fits], float),
            **{f"points/{name}": getattr(points, name) for name in ("data", "indices", "indptr")},
        }

    def _restore(self, saved: Arrays) -> None:
        data, indices, indptr = (saved[f"points/{name}"] for name in ("data", "indices", "indptr"))
        points = sp.csr_array((data, indices, indptr), (len(indptr) - 1, self._size))
        folds = len(self._loss.folds)
        steps = [
            Step(
                **{name: float(saved[name][k]) for name in _SCALARS},
                effects=points[k : k + 1],
                held_out=saved["held_out"][k * folds : (k + 1) * folds],
                separating=None if column < 0 else column,
            )
            for k, column in enumerate(saved["separating"].tolist())
        ]
        ends = np.cumsum(saved["lengths"])
        self._paths = [steps[end - n : end] for end, n in zip(ends, saved["lengths"], strict=True)]

        def point(row: int) -> np.ndarray:
            return points[row : row + 1].toarray()[0]

        for row, strength in enumerate(saved["under_way"].tolist(), len(steps)):
            self._guesses[strength] = partial(point, row)

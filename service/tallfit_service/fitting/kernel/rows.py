"""A bounded random sample of the fitted rows, for a kernel's centres and its width."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.splits import TRAINING, Split, row_keys
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.kernel_features import Inputs

_SALT = 0x6B65726E656C  # keeps the sample independent of the folds


@dataclass(frozen=True, eq=False)
class HeldRows:
    """Rows in the order of their random keys, so that every head is a random sample too."""

    keys: np.ndarray
    points: np.ndarray  # (inputs, n)
    target: np.ndarray
    weights: np.ndarray
    frequency: np.ndarray
    parts: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray | slice) -> HeldRows:
        return HeldRows(*(getattr(self, field.name)[..., rows] for field in fields(self)))


def sample_rows(problem: Problem, coding: Coding, inputs: Inputs, size: int) -> HeldRows:
    start = partial(_Lowest, Split.of(problem.spec, problem.design), inputs, size)
    rows = problem.later_pass(coding, start, "sampling")
    assert rows is not None
    return rows


class _Lowest:
    """Keeps the rows with the lowest keys, whatever the order in which they come."""

    nbytes = 0

    def __init__(self, split: Split, inputs: Inputs, size: int) -> None:
        self._split, self._inputs, self._size = split, inputs, size
        self._rows: HeldRows | None = None

    def add(self, batch: Batch) -> None:
        keys = row_keys(batch, lambda digest: (digest ^ _SALT) + self._split.seed)
        parts = self._split.parts(batch)
        wanted = parts >= TRAINING
        if self._rows is not None and len(self._rows) == self._size:
            wanted &= keys < self._rows.keys[-1]
        chosen = np.flatnonzero(wanted)
        if len(chosen := chosen[np.argsort(keys[chosen])[: self._size]]):
            rows = batch.take(chosen)
            amounts = (
                np.ones(len(rows)) if a is None else a for a in (rows.weights, rows.frequency)
            )
            weights, frequency = amounts
            points = self._inputs.of(rows)
            self.absorb(
                HeldRows(keys[chosen], points, rows.target, weights, frequency, parts[chosen])
            )

    def absorb(
        self, other: HeldRows | None, relabel: Relabel | None = None, sizes: tuple[int, ...] = ()
    ) -> None:
        if other is None:
            return
        if self._rows is not None:
            pairs = zip(vars(self._rows).values(), vars(other).values(), strict=True)
            other = HeldRows(*(np.concatenate(pair, axis=-1) for pair in pairs))
        self._rows = other.take(np.argsort(other.keys, kind="stable")[: self._size])

    def finish(self) -> HeldRows | None:
        return self._rows

"""Which rows train, validate and test. A row's part never depends on how the work was cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tallfit_service.design.design import Design
from tallfit_service.design.kernels import hash_keys
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.spec import MAX_FOLDS, FitSpec
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.parts import PART, Keying

# A part is a fold, counted from 0, or one of these.
TRAINING = -1  # in every training set
TEST = -2  # in none
INFERENCE = -3  # in none; for p-values after selection


def share_of(text: str, field: str) -> float | None:
    """Return the share of rows that a holdout asks for, or None if it is a filter."""
    try:
        share = float(text)
    except ValueError:
        return None
    if not 0 < share < 1:
        message = f"{field} must be a filter, or a share between 0 and 1; got {text}."
        raise InvalidArgument(message, "BAD_OPTION", field)
    return share


def row_keys(batch: Batch, salted: Callable[[int], int] = lambda digest: digest) -> np.ndarray:
    """Return a hash of each row's number and of its file's digest."""
    keys = np.empty(len(batch), np.uint64)
    for origin, rows, places in batch.by_file():
        numbers = (origin.first_row + places).view(np.uint64)
        keys[rows] = hash_keys(numbers, np.uint64(salted(origin.digest) % 2**64))
    return keys


def draws(batch: Batch, seed: int) -> np.ndarray:
    """Return a number in [0, 1) for each row, from its `fold_by` key or its file and position."""
    keys = batch.extras.get("fold_by")
    if keys is None:
        keys = row_keys(batch)
    return (hash_keys(keys, np.uint64(seed % 2**64)) >> np.uint64(11)).view(np.int64) * 2.0**-53


@dataclass(frozen=True)
class Split:
    folds: int = 0  # drawn at random
    fold_factor: int | None = None  # or else a factor, whose codes are the folds
    shares: tuple[tuple[int, float], ...] = ()  # parts drawn at random, before the folds
    marks: tuple[tuple[int, str], ...] = ()  # parts picked by a filter; the last has its way
    seed: int = 0

    @classmethod
    def of(cls, spec: FitSpec, design: Design) -> Split:
        shares, marks = [(INFERENCE, spec.inference)] if spec.inference else [], []
        for part, name, text in [(0, "validation", spec.validation), (TEST, "test", spec.test)]:
            if text and (share := share_of(text, name)):
                shares.append((part, share))
            elif text:
                marks.append((part, name))
        if sum(share for _, share in shares) >= 1:
            message = "The shares of rows that are held out leave none to train on."
            raise InvalidArgument(message, "BAD_OPTION", "test" if spec.test else "validation")
        drawn = spec.cross_validates and not (spec.validation or spec.fold_column)
        factor = design.keys.get("fold_column")
        return cls(spec.folds if drawn else 0, factor, tuple(shares), tuple(marks), spec.seed)

    @property
    def is_whole(self) -> bool:
        return not (self.folds or self.shares or self.marks or self.fold_factor is not None)

    def rows_of(self, parts: Sequence[int], batch: Batch) -> Batch:
        return batch.take(np.flatnonzero(np.isin(self.parts(batch), parts)))

    def fitted_rows(self, batch: Batch) -> Batch:
        return self.rows_of(range(TRAINING, MAX_FOLDS), batch)

    def check(self, sizes: Sequence[int]) -> None:
        if self.fold_factor is not None and sizes[self.fold_factor] > MAX_FOLDS:
            message = f"fold_column has over {MAX_FOLDS} values. To hash them, use fold_by."
            raise InvalidArgument(message, "TOO_MANY_FOLDS", "fold_column")

    def keying(self, group_factor: int | None = None) -> Keying:
        return Keying(None if self.is_whole else self.parts, self.fold_factor, group_factor)

    def parts(self, batch: Batch) -> np.ndarray:
        if PART in batch.extras:
            return batch.extras[PART]
        if self.fold_factor is None:
            parts = np.full(len(batch), TRAINING, np.int32)
        else:
            parts = batch.codes[self.fold_factor].copy()
            self.check(batch.sizes)
        if self.folds or self.shares:
            draw, rest = draws(batch, self.seed), 1 - sum(share for _, share in self.shares)
            if self.folds:
                parts = np.minimum(draw * (self.folds / rest), self.folds - 1).astype(np.int32)
            for part, share in self.shares:
                parts[draw >= rest] = part
                rest += share
        for part, name in self.marks:
            parts[batch.extras[name]] = part
        return parts

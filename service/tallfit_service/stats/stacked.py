"""The moments of thousands of groups with only dense columns, in one array and one call a batch."""

from typing import NamedTuple

import numpy as np

from tallfit_service.stats import kernels, moment_kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout, aligned_zeros
from tallfit_service.stats.moments import Moments, log_weights, padded, symmetric
from tallfit_service.stats.parts import Key
from tallfit_service.stats.tables import room

_GROUP_ROWS = 128
_WAITING_BYTES = 32 << 20  # rows wait, as every visit to a group reads and writes its whole matrix


class Stacked(NamedTuple):
    counts: np.ndarray  # (groups, 2): observations, and the sum of the logs of their weights
    shifts: np.ndarray  # (groups, width)
    grams: np.ndarray  # (groups, size, size) upper triangles

    def by_group(self, layout: Layout, sizes: tuple[int, ...]) -> dict[Key, Moments]:
        used = layout.width + 1
        sums = np.empty((0, used))
        found = {}
        for group, (rows, logs) in enumerate(self.counts.tolist()):
            shift, gram = self.shifts[group], symmetric(self.grams[group, :used, :used].copy())
            found[group, -1] = Moments(layout, sizes, rows, logs, shift, gram, sums, {})
        return found


class StackedAccumulator:
    def __init__(self, layout: Layout, factor: int) -> None:
        self._factor, self._groups, size = factor, 0, padded(layout.width + 1)
        self._held = Stacked(
            np.zeros((0, 2)), np.zeros((0, layout.width)), np.zeros((0, size, size))
        )
        self._rows, self._weights, self._codes = (
            np.empty((0, 0)),
            np.empty(0),
            np.empty(0, np.int32),
        )
        self._waiting, self._weighted = 0, False

    @property
    def nbytes(self) -> int:
        return self._held.grams.nbytes

    def _reserve(self, sizes: tuple[int, ...]) -> Stacked:
        self._groups, old = sizes[self._factor], self._held
        if self._groups > len(old.counts):
            count = room(self._groups) if len(old.counts) else self._groups
            self._held = Stacked(*(aligned_zeros((count, *array.shape[1:])) for array in old))
            for target, source in zip(self._held, old, strict=True):
                target[: len(source)] = source
        return self._held

    def add(self, batch: Batch) -> None:
        counts, groups = self._reserve(batch.sizes).counts, batch.codes[self._factor]
        counts[:, 0] += np.bincount(groups, batch.frequency, len(counts))
        if (logs := log_weights(batch)) is not None:
            counts[:, 1] += np.bincount(groups, logs, len(counts))
        if self._waiting + len(batch) > len(self._rows):
            self._flush()
            if len(batch) > len(self._rows):  # room for enough rows that each group has several
                width = len(batch.dense) + 1
                count = max(
                    min(_GROUP_ROWS * self._groups, _WAITING_BYTES // (8 * width)), len(batch)
                )
                self._rows, self._weights = np.empty((count, width)), np.empty(count)
                self._codes = np.empty(count, np.int32)
        span = slice(self._waiting, self._waiting + len(batch))
        moment_kernels.write_rows(
            np.ascontiguousarray(batch.dense), np.zeros(len(batch.dense)), self._rows[span]
        )
        if batch.offset is not None:
            self._rows[span, -2] = batch.target
        self._weighted |= batch.weights is not None
        self._weights[span] = 1 if batch.weights is None else batch.weights
        self._codes[span], self._waiting = groups, span.stop

    def _flush(self) -> None:
        if count := self._waiting:
            _, shifts, grams = self._held
            order, bounds, _ = kernels.group_rows(np.empty((0, count)), self._codes[:count])
            moment_kernels.add_grouped(
                self._rows, self._weights, self._weighted, order, bounds, shifts, grams
            )
            self._waiting = 0

    def absorb(self, other: Stacked, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        counts, shifts, grams = self._reserve(sizes)
        codes = relabel[self._factor] if relabel else np.arange(len(other.counts), dtype=np.int32)
        counts[codes] += other.counts
        moment_kernels.merge_grams(grams, shifts, other.grams, other.shifts, codes)

    def finish(self) -> Stacked:
        self._flush()
        return Stacked(*(array[: self._groups] for array in self._held))

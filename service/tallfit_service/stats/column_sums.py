"""The weighted sum of every column, for a fit whose own moments are under other weights."""

import numpy as np

from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout


class ColumnSums:
    """Its value has the total weight, the dense rows' sums, and then each block's."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._sums = [np.zeros(1), np.zeros(layout.width), *(np.zeros(0) for _ in layout.blocks)]

    @property
    def nbytes(self) -> int:
        return sum(sums.nbytes for sums in self._sums)

    def reserve(self, sizes: tuple[int, ...]) -> None:
        for position, (factor, _) in enumerate(self._layout.blocks, 2):
            if more := sizes[factor] - len(self._sums[position]):
                self._sums[position] = np.pad(self._sums[position], (0, more))

    def add(self, batch: Batch) -> None:
        self.reserve(batch.sizes)
        weights = np.ones(len(batch)) if batch.weights is None else np.array(batch.weights)
        self._sums[0] += weights.sum()
        self._sums[1] += batch.dense @ weights
        for block, sums in zip(self._layout.blocks, self._sums[2:], strict=True):
            batch.add_by_level(block, weights, sums)

    def absorb(
        self, other: list[np.ndarray], relabel: Relabel | None, sizes: tuple[int, ...]
    ) -> None:
        self.reserve(sizes)
        self._sums[0] += other[0]
        self._sums[1] += other[1]
        for (factor, _), sums, more in zip(
            self._layout.blocks, self._sums[2:], other[2:], strict=True
        ):
            sums[relabel[factor][: len(more)] if relabel else slice(len(more))] += more

    def finish(self) -> list[np.ndarray]:
        return self._sums


def column_means(sums: list[np.ndarray]) -> np.ndarray:
    """In layout order."""
    return np.concatenate(sums[1:]) / sums[0]

"""Each column's mean and spread: what is left of the moments without any product of two columns."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats import kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.tables import room


@dataclass(frozen=True, eq=False)
class Margins:
    observations: float
    weight: float
    log_weights: float  # as in Moments
    mean: np.ndarray  # (width,) of the dense rows
    scatter: np.ndarray  # (width,) about that mean
    blocks: list[np.ndarray]  # (3, levels): the sums of w x, of w x^2, and of the row's entries

    def sums(self, which: int, dense: np.ndarray) -> np.ndarray:
        """Return one of the blocks' sums in layout order, after these values for the dense rows."""
        return np.concatenate([dense, *(block[which] for block in self.blocks)])


class MarginsAccumulator:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._observations = self._weight = self._log_weights = 0.0
        self._mean, self._scatter = np.zeros(layout.width), np.zeros(layout.width)
        self._blocks = [np.zeros((3, 0)) for _ in layout.blocks]
        self._sizes = [0] * len(layout.blocks)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    def add(self, batch: Batch) -> None:
        ones = np.ones(len(batch))
        weights = ones if batch.weights is None else batch.weights
        if batch.weights is not None:
            counts = 1.0 if batch.frequency is None else batch.frequency
            self._log_weights += float(np.sum(counts * np.log(weights / counts)))
        self._observations += batch.observations
        weight, first = float(weights.sum()), batch.dense[:, 0]
        moved = batch.dense - first[:, None]  # exactly 0 in a constant column
        mean = moved @ weights / weight
        moved -= mean[:, None]
        self._pool(weight, first + mean, np.square(moved, out=moved) @ weights)
        self._reserve(batch.sizes)
        for sums, block in zip(self._blocks, self._layout.blocks, strict=True):
            rows, codes, values = batch.entries(block)
            listed = batch.lists.get(block.factor)
            once = weights[rows] if values is None else weights[rows] * values
            kernels.add_at(sums[0], codes, once)
            kernels.add_at(sums[1], codes, once if values is None else once * values)
            lengths = ones if listed is None else np.diff(listed.bounds).astype(float)[rows]
            kernels.add_at(sums[2], codes, lengths)

    def absorb(self, other: Margins, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self._reserve(sizes)
        if not other.weight:
            return
        self._observations += other.observations
        self._log_weights += other.log_weights
        self._pool(other.weight, other.mean, other.scatter)
        for ours, theirs, block in zip(
            self._blocks, other.blocks, self._layout.blocks, strict=True
        ):
            count = theirs.shape[1]
            ours[:, slice(count) if relabel is None else relabel[block.factor][:count]] += theirs

    def finish(self) -> Margins:
        blocks = [block[:, :size] for block, size in zip(self._blocks, self._sizes, strict=True)]
        totals = self._observations, self._weight, self._log_weights
        return Margins(*totals, self._mean, self._scatter, blocks)

    def _pool(self, weight: float, mean: np.ndarray, scatter: np.ndarray) -> None:
        """Chan, Golub and LeVeque (1979)."""
        gap, share = mean - self._mean, weight / (self._weight + weight)
        self._scatter = self._scatter + scatter + self._weight * share * gap**2
        self._mean, self._weight = self._mean + share * gap, self._weight + weight

    def _reserve(self, sizes: tuple[int, ...]) -> None:
        self._sizes = [sizes[block.factor] for block in self._layout.blocks]
        self._blocks = [
            held
            if size <= held.shape[1]
            else np.pad(held, [(0, 0), (0, room(size) - held.shape[1])])
            for held, size in zip(self._blocks, self._sizes, strict=True)
        ]

"""Weighted cross-products of all the columns of a Layout, kept in blocks."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tallfit_service.stats import kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import CONSTANT, Batch, Layout, aligned_empty, aligned_zeros
from tallfit_service.stats.tables import DENSE_CELLS, ONES, Cells, Table, room

_BLAS_WIDTH = 128  # from this many dense columns on, syrk beats the fused kernel
_TILE_BYTES = 32 << 10


@dataclass(frozen=True, eq=False)
class Moments:
    """With z = [dense - shift, 1]. The shift is the mean, as raw sums cancel if mean >> spread."""

    layout: Layout
    sizes: tuple[int, ...]
    observations: float  # rows, each counted by its frequency
    log_weights: float  # sum of the logs of the precision weights, for the likelihood
    shift: np.ndarray  # (width,)
    gram: np.ndarray  # (width + 1, width + 1): sum of w z z'
    sums: np.ndarray  # (columns of all blocks, width + 1): sum of w x z, x being that column
    tables: dict[tuple[int, int], Cells]  # sum of w x x', for two blocks of different factors

    @property
    def weight(self) -> float:
        return float(self.gram[-1, -1])


class MomentsAccumulator:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._width = layout, layout.width
        self._size = size = -(-(layout.width + 1) // kernels.PAD) * kernels.PAD
        self._sizes: tuple[int, ...] = ()
        self._observations = self._log_weights = 0.0
        self._shift = np.zeros(layout.width)
        self._gram = aligned_zeros((size, size))  # only the upper triangle is right
        self._sums = aligned_zeros((0, size))
        self._starts = np.zeros(len(layout.blocks) + 1, np.int64)  # into _sums, with room to grow
        blocks = layout.blocks
        pairs = combinations(range(len(blocks)), 2)
        crossed = [(a, b) for a, b in pairs if blocks[a].factor != blocks[b].factor]
        cells = max(4 * DENSE_CELLS // max(len(crossed), 16), 1 << 14)
        self._tables = {pair: Table(cells) for pair in crossed}

    @property
    def nbytes(self) -> int:
        tables = sum(table.nbytes for table in self._tables.values())
        return self._gram.nbytes + self._sums.nbytes + tables

    @property
    def _weight(self) -> float:
        return self._gram[self._width, self._width]

    def add(self, batch: Batch) -> None:
        if batch.weights is not None and batch.weights is not batch.frequency:
            counts = 1.0 if batch.frequency is None else batch.frequency
            self._log_weights += float(np.sum(counts * np.log(batch.weights / counts)))
        self.add_weighted(batch, batch.target, batch.weights)

    def add_weighted(self, batch: Batch, target: np.ndarray, weights: np.ndarray | None) -> None:
        """Add a batch with this response and these weights in place of its own."""
        self._observations += batch.observations
        self._reserve(batch.sizes)
        weight = len(batch) if weights is None else weights.sum()
        if weight > self._weight:
            # The shift stays near the mean: it moves whenever one batch outweighs all before it.
            mean = np.append(_mean(batch.dense[:-1], weights), _mean(target[None], weights))
            self._move_towards(mean, weight)

        fused = self._width < _BLAS_WIDTH
        if not fused:
            self._add_gram_by_blas(batch, target, weights)
        if fused or self._layout.blocks:
            rows = min(max(_TILE_BYTES // (8 * self._size), 32), len(batch))
            kernels.add_moments(
                batch.dense,
                np.require(target, requirements=["C", "W"]),
                ONES if weights is None else np.require(weights, requirements=["C", "W"]),
                batch.codes,
                self._layout.table,
                self._starts,
                self._shift,
                self._gram if fused else np.empty((0, 0)),
                self._sums,
                aligned_zeros((2, rows * self._size)),
            )
        for (a, b), table in self._tables.items():
            (f, p), (g, q) = self._layout.blocks[a], self._layout.blocks[b]
            values = weights
            for product in (p, q):
                if product != CONSTANT:
                    x = batch.dense[product]
                    values = x.copy() if values is None else values * x
            shape = batch.sizes[f], batch.sizes[g]
            table.add(batch.codes[f], batch.codes[g], ONES if values is None else values, shape)

    def _add_gram_by_blas(self, batch: Batch, target: np.ndarray, w: np.ndarray | None) -> None:
        width = self._width
        z = aligned_empty((width + 1, len(batch)))
        np.subtract(batch.dense[:-1], self._shift[:-1, None], out=z[: width - 1])
        z[width - 1], z[width] = target - self._shift[-1], 1
        if w is not None:
            z *= np.sqrt(w)
        self._gram[: width + 1, : width + 1] += z @ z.T  # NumPy calls syrk for this

    def absorb(self, other: Moments, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        if not other.observations:
            return
        if relabel is None:
            relabel = [np.arange(size, dtype=np.int32) for size in sizes]
        self._observations += other.observations
        self._log_weights += other.log_weights
        self._reserve(sizes)
        self._move_towards(other.shift, other.weight)
        gram, sums = other.gram.copy(), other.sums.copy()
        _shift_by(self._shift - other.shift, gram, sums)
        self._gram[: len(gram), : len(gram)] += gram
        blocks = self._layout.blocks
        if blocks:
            rows = [start + relabel[f] for start, (f, _) in zip(self._starts, blocks, strict=False)]
            self._sums[np.concatenate(rows), : len(gram)] += sums
        for (a, b), (left, right, values) in other.tables.items():
            f, g = blocks[a].factor, blocks[b].factor
            if len(values):
                shape = sizes[f], sizes[g]
                self._tables[a, b].add(relabel[f][left], relabel[g][right], values, shape)

    def finish(self) -> Moments:
        if self._weight:
            self._move_towards(self._shift, 0)
        used = self._width + 1
        sums = [self._sums[:0, :used]]
        if self._sizes:
            for start, block in zip(self._starts, self._layout.blocks, strict=False):
                sums.append(self._sums[start : start + self._sizes[block.factor], :used])
        return Moments(
            self._layout,
            self._sizes,
            self._observations,
            self._log_weights,
            self._shift,
            _symmetric(self._gram[:used, :used]),
            np.concatenate(sums),
            {pair: table.cells() for pair, table in self._tables.items()},
        )

    def _move_towards(self, mean: np.ndarray, weight: float) -> None:
        """Set the shift to the mean of the rows so far and of others about to be added."""
        if not self._weight:
            self._shift = mean.copy()
            return
        used = self._width + 1
        gram = _symmetric(self._gram[:used, :used])
        step = (gram[-1, :-1] + weight * (mean - self._shift)) / (self._weight + weight)
        shift = self._shift + step
        _shift_by(shift - self._shift, gram, self._sums[:, :used])  # by the step as it was rounded
        self._gram[:used, :used], self._shift = gram, shift

    def _reserve(self, sizes: tuple[int, ...]) -> None:
        if sizes == self._sizes:
            return
        self._sizes = sizes
        held = np.diff(self._starts)
        needed = np.array([sizes[block.factor] for block in self._layout.blocks], np.int64)
        if (needed > held).any():
            lengths = np.where(needed <= held, held, np.where(held > 0, room(needed), needed))
            starts = np.r_[0, np.cumsum(lengths)]
            sums = aligned_zeros((starts[-1], self._size))
            for old, new, length in zip(self._starts, starts, held, strict=False):
                sums[new : new + length] = self._sums[old : old + length]
            self._starts, self._sums = starts, sums


def _mean(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return each row's mean; exactly its value if it is constant, so that it centres to zero."""
    mean = rows.mean(axis=1) if weights is None else rows @ weights / weights.sum()
    close = np.flatnonzero(np.abs(mean - rows[:, 0]) <= 1e-9 * np.abs(mean))
    constant = close[(rows[close] == rows[close, :1]).all(axis=1)]
    mean[constant] = rows[constant, 0]
    return mean


def _symmetric(upper: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def _shift_by(step: np.ndarray, gram: np.ndarray, sums: np.ndarray) -> None:
    """Restate sums about a shift that is `step` further on; Chan, Golub and LeVeque (1979)."""
    gram[:, :-1] -= np.outer(gram[:, -1], step)
    gram[:-1] -= np.outer(step, gram[-1])
    sums[:, :-1] -= np.outer(sums[:, -1], step)

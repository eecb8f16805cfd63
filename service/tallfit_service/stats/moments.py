"""Weighted cross-products of all the columns of a Layout, kept in blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import prod

import numpy as np

from tallfit_service.stats import kernels, moment_kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import CONSTANT, Batch, Block, Layout, aligned_empty, aligned_zeros
from tallfit_service.stats.blas import add_products
from tallfit_service.stats.tables import DENSE_CELLS, ONES, Cells, Table, room

_BLAS_WIDTH = 768  # from this many dense columns on, syrk beats our kernel
_ROWS_PER_CELL = 4  # with this many rows for each combination of levels, they are summed first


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
    tables: dict[tuple[int, int], Cells]  # sum of w x x', for blocks that can share a row

    @property
    def weight(self) -> float:
        return float(self.gram[-1, -1])

    def only(self, held: Sequence[np.ndarray]) -> Moments:
        """Keep the levels that each factor's mask marks, which must include all that have rows."""
        blocks, codes = self.layout.blocks, [np.cumsum(mask, dtype=np.int32) - 1 for mask in held]
        starts = self.layout.starts(self.sizes) - self.layout.width
        rows = [np.empty(0, np.int64)]
        for start, (factor, _) in zip(starts, blocks, strict=False):
            levels = np.flatnonzero(held[factor])
            rows.append(np.where(levels < self.sizes[factor], start + levels, -1))
        sums = np.concatenate([self.sums, np.zeros((1, len(self.gram)))])[np.concatenate(rows)]
        tables = {
            (a, b): Cells(codes[blocks[a].factor][left], codes[blocks[b].factor][right], values)
            for (a, b), (left, right, values) in self.tables.items()
        }
        return replace(
            self, sizes=tuple(int(mask.sum()) for mask in held), sums=sums, tables=tables
        )


class MomentsAccumulator:
    def __init__(self, layout: Layout, dense_cells: int = DENSE_CELLS) -> None:
        """A table of two blocks is sparse if it would have more than about `dense_cells`."""
        self._layout, self._width = layout, layout.width
        self._size = size = padded(layout.width + 1)
        side = size if layout.width < _BLAS_WIDTH else layout.width + 1  # spares `finish` a copy
        self._sizes: tuple[int, ...] = ()
        self._observations = self._log_weights = 0.0
        self._shift = np.zeros(layout.width)
        self._gram = aligned_zeros((side, side))  # only the upper triangle is right
        self._sums = aligned_zeros((0, size))
        self._starts = np.zeros(len(layout.blocks) + 1, np.int64)  # into _sums, with room to grow
        blocks = layout.blocks
        crossed = [
            (a, b)
            for a, b in combinations_with_replacement(range(len(blocks)), 2)
            if blocks[a].factor != blocks[b].factor or blocks[a].factor in layout.multi
            if not (layout.is_uncrossed(a) and layout.is_uncrossed(b))
        ]
        cells = max(4 * dense_cells // max(len(crossed), 16), min(dense_cells, 1 << 14))
        self._tables = {pair: Table(cells) for pair in crossed}
        self._routes: tuple[np.ndarray, list[tuple[int, int]]] | None = None

    @property
    def nbytes(self) -> int:
        tables = sum(table.nbytes for table in self._tables.values())
        return self._gram.nbytes + self._sums.nbytes + tables

    @property
    def _weight(self) -> float:
        return self._gram[self._width, self._width]

    def add(self, batch: Batch) -> None:
        if (logs := log_weights(batch)) is not None:
            self._log_weights += float(logs.sum())
        self.add_weighted(batch, batch.target, batch.weights)

    def add_weighted(self, batch: Batch, target: np.ndarray, weights: np.ndarray | None) -> None:
        """Add a batch with this response and these weights in place of its own."""
        self._observations += batch.observations
        self.reserve(batch.sizes)
        weight = len(batch) if weights is None else weights.sum()
        if not weight:
            return
        if weight > self._weight:
            # The shift stays near the mean: it moves whenever one batch outweighs all before it.
            mean = np.append(_mean(batch.dense[:-1], weights), _mean(target[None], weights))
            self._move_towards(mean, weight)

        layout, shift = self._layout, self._shift
        only_categories = self._width == 1 and layout.blocks and not layout.multi
        if only_categories and _ROWS_PER_CELL * prod(batch.sizes) <= len(batch):
            batch, shift = self._collapsed(batch, target, weights), np.zeros(1)
            target, weights = batch.response, batch.weights
        dense, y, w = _writable(batch.dense), _writable(target), _writable(weights)
        if self._width < _BLAS_WIDTH:
            moment_kernels.add_gram(dense, y, w, shift, self._gram)
        else:
            self._add_gram_by_blas(batch, target, weights)
        if layout.blocks:
            levels = batch.codes, layout.table, self._starts
            moment_kernels.add_level_sums(dense, y, w, shift, *levels, self._sums)
        for position, (factor, product) in enumerate(layout.blocks):
            if entries := batch.lists.get(factor):  # as if each entry were a row of one level
                at = entries.rows
                rows = dense.take(at, 1), y[at], w[at] if len(w) else w
                levels = entries.codes[None], np.array([[0, product]]), self._starts[position:]
                moment_kernels.add_level_sums(*rows, shift, *levels, self._sums)
        self._add_to_tables(batch, weights)

    def _collapsed(self, batch: Batch, target: np.ndarray, weights: np.ndarray | None) -> Batch:
        """With only categories, one weighted row can stand for all those of the same levels.

        Its response is their mean less the shift; their scatter about that mean is added here.
        """
        codes, weights, means, within = moment_kernels.collapse(
            batch.codes,
            np.array(batch.sizes),
            _writable(target),
            _writable(weights),
            self._shift[0],
        )
        self._gram[0, 0] += within
        return Batch(means[None], np.ascontiguousarray(codes.T), batch.sizes, weights)

    def _route_tables(self) -> tuple[np.ndarray, list[tuple[int, int]]]:
        """Return the dense tables of two indicators, which one call serves, and the other pairs."""
        plain, others, layout = [], [], self._layout
        for (a, b), table in self._tables.items():
            first, second = layout.blocks[a], layout.blocks[b]
            shape = self._sizes[first.factor], self._sizes[second.factor]
            simple = first.product == second.product == CONSTANT and not layout.multi
            if simple and (dense := table.reserve(shape)) is not None:
                plain.append((dense.ctypes.data, *dense.shape, first.factor, second.factor))
            else:
                others.append((a, b))
        return np.array(plain, np.int64), others

    def _add_to_tables(self, batch: Batch, weights: np.ndarray | None) -> None:
        plain, others = self._routes = self._routes or self._route_tables()
        for a, b in others:
            first, second = self._layout.blocks[a], self._layout.blocks[b]
            shape = batch.sizes[first.factor], batch.sizes[second.factor]
            left, right, values = _crossed(batch, first, second, weights)
            if a == b:
                left, right, values = (x[left <= right] for x in (left, right, values))
            self._tables[a, b].add(left, right, values, shape)
        if len(plain):
            kernels.add_to_tables(plain, batch.codes, ONES if weights is None else weights)

    def _add_gram_by_blas(self, batch: Batch, target: np.ndarray, w: np.ndarray | None) -> None:
        width = self._width
        z = aligned_empty((width + 1, len(batch)))
        np.subtract(batch.dense[:-1], self._shift[:-1, None], out=z[: width - 1])
        z[width - 1], z[width] = target - self._shift[-1], 1
        if w is not None:
            z *= np.sqrt(w)
        add_products(self._gram, z)

    def absorb(self, other: Moments, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self.reserve(sizes)
        if not other.observations:
            return
        codes = relabel or [np.arange(size, dtype=np.int32) for size in sizes]
        relabel = [new[:size] for new, size in zip(codes, other.sizes, strict=True)]
        self._observations += other.observations
        self._log_weights += other.log_weights
        if not other.weight:
            return
        self._move_towards(other.shift, other.weight)
        step = self._shift - other.shift
        moment_kernels.add_shifted(self._gram, other.gram, step, True)
        blocks = self._layout.blocks
        if blocks:
            rows = [start + relabel[f] for start, (f, _) in zip(self._starts, blocks, strict=False)]
            sums = other.sums.copy()
            _shift_sums(sums, step)
            self._sums[np.concatenate(rows), : self._width + 1] += sums
        for (a, b), (left, right, values) in other.tables.items():
            f, g = blocks[a].factor, blocks[b].factor
            if len(values):
                shape = sizes[f], sizes[g]
                left, right = relabel[f][left], relabel[g][right]
                if a == b:
                    left, right = np.minimum(left, right), np.maximum(left, right)
                self._tables[a, b].add(left, right, values, shape)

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
            symmetric(self._gram[:used, :used]),
            np.concatenate(sums),
            {pair: table.cells() for pair, table in self._tables.items()},
        )

    def _move_towards(self, mean: np.ndarray, weight: float) -> None:
        """Set the shift to the mean of the rows so far and of others about to be added."""
        if not self._weight:
            self._shift = mean.copy()
            return
        totals = self._gram[: self._width, self._width]
        shift = self._shift + (totals + weight * (mean - self._shift)) / (self._weight + weight)
        step, self._shift = shift - self._shift, shift  # the step as it was rounded
        moment_kernels.add_shifted(self._gram, self._gram, step, False)
        _shift_sums(self._sums[:, : self._width + 1], step)

    def reserve(self, sizes: tuple[int, ...]) -> None:
        """Make room for this many levels of each factor."""
        if sizes == self._sizes:
            return
        self._sizes, self._routes = sizes, None  # the tables may move
        held = np.diff(self._starts)
        needed = np.array([sizes[block.factor] for block in self._layout.blocks], np.int64)
        if (needed > held).any():
            lengths = np.where(needed <= held, held, np.where(held > 0, room(needed), needed))
            starts = np.r_[0, np.cumsum(lengths)]
            sums = aligned_zeros((starts[-1], self._size))
            for old, new, length in zip(self._starts, starts, held, strict=False):
                sums[new : new + length] = self._sums[old : old + length]
            self._starts, self._sums = starts, sums


def _writable(values: np.ndarray | None) -> np.ndarray:
    """Numba would compile each kernel again for arrays that are read-only, or strided."""
    if values is None:
        return ONES
    return values if values.flags.carray else values.copy()


def padded(width: int) -> int:
    return -(-width // moment_kernels.PAD) * moment_kernels.PAD


def log_weights(batch: Batch) -> np.ndarray | None:
    """Return what each row's precision weight adds to twice the log-likelihood, if it has one."""
    if batch.weights is None or batch.weights is batch.frequency:
        return None
    counts = 1.0 if batch.frequency is None else batch.frequency
    return counts * np.log(batch.weights / counts)


def merged(parts: Sequence[Moments], sizes: tuple[int, ...]) -> Moments:
    """Merge statistics that have the same codes, into one with this many levels of each factor."""
    if len(parts) == 1 and (parts[0].sizes == sizes or not parts[0].layout.blocks):
        return parts[0]
    total = MomentsAccumulator(parts[0].layout)
    for part in parts:
        total.absorb(part, None, sizes)
    return total.finish()


def _crossed(batch: Batch, a: Block, b: Block, weights: np.ndarray | None) -> Cells:
    """Return the levels and the weighted product of each pair of entries that share a row."""
    left, right, values = batch.codes[a.factor], batch.codes[b.factor], weights
    for product in (a.product, b.product):
        if product != CONSTANT:
            x = batch.dense[product]
            values = x.copy() if values is None else values * x
    if a.factor not in batch.lists and b.factor not in batch.lists:
        return Cells(left, right, ONES if values is None else values)
    rows = np.arange(len(batch))
    if entries := batch.lists.get(a.factor):
        rows, left = entries.rows, entries.codes
    if entries := batch.lists.get(b.factor):
        pairs = entries.take(rows)
        rows, left, right = rows[pairs.rows], left[pairs.rows], pairs.codes
    else:
        right = right[rows]
    return Cells(left, right, np.ones(len(rows)) if values is None else values[rows])


def _mean(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return each row's mean; exactly its value if it is constant, so that it centres to zero."""
    mean = rows.mean(axis=1) if weights is None else rows @ weights / weights.sum()
    close = np.flatnonzero(np.abs(mean - rows[:, 0]) <= 1e-9 * np.abs(mean))
    constant = close[(rows[close] == rows[close, :1]).all(axis=1)]
    mean[constant] = rows[constant, 0]
    return mean


def symmetric(upper: np.ndarray) -> np.ndarray:
    """Fill in the lower triangle: in place, if the matrix is contiguous."""
    moment_kernels.mirror(matrix := np.ascontiguousarray(upper))
    return matrix


def _shift_sums(sums: np.ndarray, step: np.ndarray) -> None:
    """Restate sums by level about a shift that is `step` further on."""
    sums[:, :-1] -= np.outer(sums[:, -1], step)

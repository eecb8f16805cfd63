"""The Gram matrix that moments stand for, read without building all of it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement, pairwise

import numpy as np
import scipy.sparse as sp

from tallfit_service.stats import kernels
from tallfit_service.stats.batch import CONSTANT
from tallfit_service.stats.moments import Moments
from tallfit_service.stats.tables import Cells

_PANEL_BYTES = 8 << 20


class Gram:
    """Weighted cross-products of all columns, in layout order: about their means if `centred`.

    It is [[dense, border'], [border, sparse - totals totals' / weight]].
    """

    def __init__(self, moments: Moments, centred: bool) -> None:
        self.moments, self.centred = moments, centred
        self.weight, self.width = moments.weight, moments.layout.width
        self.response = self.width - 1
        gram, sums, shift = moments.gram, moments.sums, moments.shift
        residue = gram[-1, :-1] / self.weight  # what rounding left between the shift and the mean
        self._totals = sums[:, -1].copy()
        self.mean = np.concatenate([shift + residue, self._totals / self.weight])
        self._dense = np.outer(residue, residue)
        self._dense *= -self.weight
        self._dense += gram[:-1, :-1]
        self._border = sums[:, :-1] - np.outer(self._totals, residue)
        if not centred:
            mean = self.mean[: self.width]
            self._dense += self.weight * np.outer(mean, mean)
            self._border += np.outer(self._totals, mean)

    def __len__(self) -> int:
        return len(self.mean)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.moments.layout.starts(self.moments.sizes) - self.width

    def _within_levels(self, block: int, product: int) -> np.ndarray:
        """Return the raw products of a block's columns with a dense row."""
        sums = self.moments.sums[self._starts[block] : self._starts[block + 1]]
        if product == CONSTANT:
            return sums[:, -1]
        return sums[:, product] + self.moments.shift[product] * sums[:, -1]

    @cached_property
    def _upper_cells(self) -> dict[tuple[int, int], Cells]:
        """The raw products of each two blocks' columns, by their codes."""
        blocks, cells = self.moments.layout.blocks, dict(self.moments.tables)
        for a, b in combinations_with_replacement(range(len(blocks)), 2):
            if blocks[a].factor == blocks[b].factor and (a, b) not in cells:
                values = self._within_levels(a, blocks[b].product)  # no two levels share a row
                levels = np.arange(len(values), dtype=np.int32)
                cells[a, b] = Cells(levels, levels, values)
        return cells

    @cached_property
    def squares(self) -> np.ndarray:
        """The size of the terms that each diagonal entry was summed from, which sets its error."""
        blocks = enumerate(self.moments.layout.blocks)
        return np.concatenate(
            [
                self._dense.diagonal(),
                *(self._within_levels(b, block.product) for b, block in blocks),
            ]
        )

    @cached_property
    def diagonal(self) -> np.ndarray:
        diagonal = self.squares.copy()
        if self.centred:
            diagonal[self.width :] -= self._totals**2 / self.weight
        return np.maximum(diagonal, 0)

    def squares_about_zero(self, columns: np.ndarray | slice) -> np.ndarray:
        return self.diagonal[columns] + self.centred * self.weight * self.mean[columns] ** 2

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by (all columns, k) vectors."""
        dense, coded = vectors[: self.width], np.ascontiguousarray(vectors[self.width :])
        out = np.concatenate([self._dense @ dense + self._border.T @ coded, self._border @ dense])
        spans = [slice(*span) for span in pairwise(self._starts)]
        active, sums = [coded[span].any() for span in spans], out[self.width :]
        for (a, b), cells in self._upper_cells.items():
            if active[a] or active[b]:
                first, second = spans[a], spans[b]
                kernels.add_cell_products(
                    *cells, coded[first], coded[second], sums[first], sums[second], a == b
                )
        if self.centred:
            out[self.width :] -= np.outer(self._totals, self._totals @ coded / self.weight)
        return out

    def sparse(self, columns: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
        """Return S and u such that the matrix of these columns is S - u u'."""
        width, count = self.width, len(columns)
        dense, coded = np.flatnonzero(columns < width), np.flatnonzero(columns >= width)
        levels, numbers = columns[coded] - width, columns[dense]
        rows, cols = np.meshgrid(coded, dense, indexing="ij")
        cells: list[tuple[np.ndarray, ...]] = []
        cells += [(rows.ravel(), cols.ravel(), self._border[np.ix_(levels, numbers)].ravel())]
        i, j = np.triu_indices(len(dense))
        cells.append((dense[i], dense[j], self._dense[numbers[i], numbers[j]]))
        cells += self._cells_among(columns)
        i, j, values = (np.concatenate(parts) for parts in zip(*cells, strict=True))
        places = np.r_[i, j[i != j]].astype(np.int32), np.r_[j, i[i != j]].astype(np.int32)
        matrix = sp.csr_array((np.r_[values, values[i != j]], places), (count, count))
        u = np.zeros(count)
        u[coded] = self.centred * self._totals[levels] / np.sqrt(self.weight)
        return matrix, u

    def _cells_among(self, columns: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield one triangle of the coded columns' raw products, by position in `columns`."""
        coded = np.flatnonzero(columns >= self.width)
        place = np.full(len(self._totals), -1, np.int32)
        place[columns[coded] - self.width] = coded
        places = [place[start:stop] for start, stop in pairwise(self._starts)]
        for (a, b), (left, right, values) in self._upper_cells.items():
            if not ((places[a] >= 0).any() and (places[b] >= 0).any()):
                continue
            i, j = places[a][left], places[b][right]
            kept = (i >= 0) & (j >= 0)
            yield i[kept], j[kept], values[kept]

    def full(self, columns: np.ndarray) -> np.ndarray:
        """Return the dense symmetric matrix of these columns."""
        matrix = self.upper(columns)
        matrix += np.triu(matrix, 1).T
        return matrix

    def upper(self, columns: np.ndarray) -> np.ndarray:
        """Return the dense matrix of these columns, with zeros below the diagonal."""
        count, width = len(columns), self.width
        out = np.zeros((count, count))
        dense, coded = np.flatnonzero(columns < width), np.flatnonzero(columns >= width)
        kernels.take_upper(self._dense, columns[dense].astype(np.int64), dense, out)
        if not len(coded):
            return out
        for i, j, values in self._cells_among(columns):
            out[np.minimum(i, j), np.maximum(i, j)] = values
        border = self._border[np.ix_(columns[coded] - width, columns[dense])]
        out[np.minimum.outer(coded, dense), np.maximum.outer(coded, dense)] = border
        if self.centred:
            totals = np.zeros(count)
            totals[coded] = self._totals[columns[coded] - width]
            for start in range(0, count, step := max(_PANEL_BYTES // (8 * count), 1)):
                rows = slice(start, start + step)
                out[rows, start:] -= np.triu(np.outer(totals[rows] / self.weight, totals[start:]))
        return out

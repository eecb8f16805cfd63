"""Contingency tables on level codes: dense while small, sparse once not."""

from typing import NamedTuple

import numpy as np

from tallfit_service.stats import kernels

DENSE_CELLS = 1 << 22  # at most, in all the dense tables of one statistic
_PENDING_CELLS = 1 << 20  # sparse entries wait until there are this many to sum
ONES = np.empty(0)  # as values or weights: 1 for every row


class Cells(NamedTuple):
    a: np.ndarray  # int32
    b: np.ndarray  # int32
    values: np.ndarray

    def transposed(self) -> Cells:
        return Cells(self.b, self.a, self.values)


def room[Size: (int, np.ndarray)](size: Size) -> Size:
    """Leave space for the levels still to come, so that arrays are seldom copied."""
    return size + size // 4


class Table:
    def __init__(self, dense_cells: int) -> None:
        self._limit = dense_cells
        self._dense: np.ndarray | None = np.zeros((0, 0))
        self._shape = (0, 0)
        self._chunks: list[Cells] = []
        self._summed = self._held = 0

    @property
    def nbytes(self) -> int:
        return 16 * self._held if self._dense is None else self._dense.nbytes

    def reserve(self, shape: tuple[int, int]) -> np.ndarray | None:
        """Make room for this many levels; return the table if it is still dense."""
        self._shape = shape = max(shape[0], self._shape[0]), max(shape[1], self._shape[1])
        dense = self._dense
        if dense is not None and (shape[0] > dense.shape[0] or shape[1] > dense.shape[1]):
            self._grow(dense)
        return self._dense

    def add(self, a: np.ndarray, b: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> None:
        if (dense := self.reserve(shape)) is not None:
            kernels.add_to_table(dense, a, b, values)
            return
        self._hold(Cells(a, b, values if len(values) else np.ones(len(a))))
        if self._held > 2 * self._summed + _PENDING_CELLS:
            self.cells()

    def cells(self) -> Cells:
        if self._dense is not None:
            return Cells(*kernels.table_cells(self._dense))
        if len(self._chunks) > 1:
            rows, columns = self._shape
            chunks, self._chunks = self._chunks, []
            if rows <= columns:  # sorting by the shorter side scatters to fewer places
                summed = _summed(chunks, rows, columns)
            else:
                chunks = [chunk.transposed() for chunk in chunks]
                summed = _summed(chunks, columns, rows).transposed()
            self._chunks, self._summed, self._held = [summed], len(summed.a), len(summed.a)
        return self._chunks[0]

    def _hold(self, cells: Cells) -> None:
        self._chunks.append(cells)
        self._held += len(cells.a)

    def _grow(self, old: np.ndarray) -> None:
        sides = zip(old.shape, self._shape, strict=True)
        rows, columns = (
            have if have >= need else room(need) if have else need for have, need in sides
        )
        if rows * columns > self._limit:
            self._hold(self.cells())
            self._dense = None
        else:
            self._dense = np.zeros((rows, columns))
            self._dense[: old.shape[0], : old.shape[1]] = old


def _summed(chunks: list[Cells], rows: int, columns: int) -> Cells:
    """Add up the entries of equal cells in linear time. Empties the list, to free them early."""
    counts = np.zeros(rows, np.int64)
    for chunk in chunks:
        kernels.count_by_row(counts, chunk.a)
    ends, total = np.cumsum(counts) - counts, int(counts.sum())
    b, values = np.empty(total, np.int32), np.empty(total)
    while chunks:
        chunk = chunks.pop(0)
        kernels.place_by_row(ends, *chunk, b, values)
    del chunk
    kept = kernels.sum_within_rows(ends, b, values, columns)
    for array in (b, values):
        array.resize(kept.sum(), refcheck=False)  # in place
    return Cells(np.arange(rows, dtype=np.int32).repeat(kept), b, values)

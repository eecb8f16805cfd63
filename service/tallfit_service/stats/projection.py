"""Linear maps of a batch's rows, and the quadratic form that is a row's leverage."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats import kernels
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.moment_kernels import centred_rows
from tallfit_service.stats.tables import ONES


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps a row to x' matrix, with x in layout order: its dense part less `centre`, 1 in place of
    the response, and its coded part as it is."""

    layout: Layout
    matrix: np.ndarray  # (all columns, k), C-contiguous
    centre: np.ndarray  # (width - 1,)

    def __call__(self, batch: Batch) -> np.ndarray:
        """Return (n, k)."""
        return self._of(batch, centred_rows(batch.dense, self.centre))

    def _of(self, batch: Batch, dense: np.ndarray) -> np.ndarray:
        layout = self.layout
        out = dense @ self.matrix[: layout.width]
        for start, block in zip(layout.starts(batch.sizes), layout.blocks, strict=False):
            rows, codes, x = batch.entries(block)
            if isinstance(rows, slice):
                kernels.add_looked_up(out, self.matrix[start:], codes, ONES if x is None else x)
            else:
                x = np.ones(len(rows)) if x is None else x
                kernels.add_by_level(out, rows.astype(np.int32), self.matrix[start + codes], x)
        return out


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """x' V x in time that follows a row's entries, not V's size; for no multi-hot factor."""

    crossing: Projection  # V's dense columns, with its coded rows doubled
    matrix: np.ndarray

    @classmethod
    def of(cls, root: Projection) -> QuadraticForm:
        """V is root root'."""
        matrix, width = root.matrix @ root.matrix.T, root.layout.width
        crossing = np.concatenate([matrix[:width, :width], 2 * matrix[width:, :width]])
        return cls(Projection(root.layout, crossing, root.centre), matrix)

    def __call__(self, batch: Batch) -> np.ndarray:
        layout = self.crossing.layout
        dense = centred_rows(batch.dense, self.crossing.centre)
        coded = kernels.coded_quadratic(
            self.matrix, batch.dense, batch.codes, layout.table, layout.starts(batch.sizes)
        )
        return np.einsum("ij,ij->i", dense, self.crossing._of(batch, dense)) + coded

"""The QR factor of a few columns, after a known fit on the others is taken out of them."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats.batch import Batch, Layout

_CHUNK_BYTES = 512 << 10  # Householder steps sweep their rows again and again


@dataclass(frozen=True, eq=False)
class ResidualColumns:
    layout: Layout
    columns: np.ndarray  # (k,) in layout order; the response is last
    centres: np.ndarray  # (k,) taken from each column first
    fits: np.ndarray  # (k, all columns): coefficients on the blocks' columns, in layout order
    levels: np.ndarray  # (k,) the constant of each fit
    intercept: bool

    def triangle(self, batch: Batch) -> np.ndarray:
        """Return R of the weighted [1, residuals], or of the residuals alone with no intercept."""
        layout, first = self.layout, int(self.intercept)
        starts = layout.starts(batch.sizes)
        height = first + len(self.columns)
        step = max(_CHUNK_BYTES // (8 * height), 4 * height)
        triangle = np.zeros((0, height))
        for start in range(0, len(batch), 16 * step):
            stop = min(start + 16 * step, len(batch))
            rows = batch if stop - start == len(batch) else batch.take(np.arange(start, stop))
            z = np.ones((height, len(rows)))
            for out, column, centre, fit, level in zip(
                z[first:], self.columns, self.centres, self.fits, self.levels, strict=True
            ):
                np.subtract(_column(rows, layout, starts, column), centre, out=out)
                if layout.blocks:
                    out -= rows.times(layout, fit, np.empty(0), level)
            if rows.weights is not None:
                z *= np.sqrt(rows.weights)
            for at in range(0, len(rows), step):
                triangle = merge_triangles(triangle, z[:, at : at + step].T)
        return triangle


def merge_triangles(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(np.concatenate([a.T, b.T], axis=1).T, mode="r"))


def _column(batch: Batch, layout: Layout, starts: np.ndarray, column: int) -> np.ndarray:
    if column < layout.width:
        return batch.target if column == layout.width - 1 else batch.dense[column]
    block = int(np.searchsorted(starts, column, side="right")) - 1
    rows, codes, values = batch.entries(layout.blocks[block])
    hits = codes == column - starts[block]
    out = np.zeros(len(batch))
    out[np.arange(len(batch))[rows][hits]] = 1 if values is None else values[hits]
    return out

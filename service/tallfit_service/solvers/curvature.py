"""The matrix of a quadratic loss: dense, or sparse less the rank-one term that centres it."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp


class Curvature:
    """A = entries - centre centre', symmetric and positive semidefinite, with both triangles."""

    def __init__(self, entries: np.ndarray | sp.sparray, centre: np.ndarray | None = None) -> None:
        self.is_dense = isinstance(entries, np.ndarray)
        self.entries = np.ascontiguousarray(entries) if self.is_dense else sp.csr_array(entries)
        self.centre = np.zeros(entries.shape[0]) if centre is None else centre

    def __len__(self) -> int:
        return len(self.centre)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """It is 0 for a column that only rounding keeps from being constant."""
        raw = self.entries.diagonal()
        centred = raw - self.centre**2
        return np.where(centred > 1e-14 * raw, centred, 0.0)

    @cached_property
    def roots(self) -> np.ndarray:
        return np.sqrt(self.diagonal)

    @cached_property
    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, column indices and row starts of `entries`; no indices if it is dense."""
        entries = self.entries
        if isinstance(entries, np.ndarray):
            return entries.ravel(), np.empty(0, np.int32), np.arange(len(self) + 1) * len(self)
        indices = entries.indices.astype(np.int32, copy=False)
        return entries.data, indices, entries.indptr.astype(np.int64)

    def times(self, vector: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(vector) if self.is_dense else vector
        if 4 * len(used) < len(vector):
            product = vector[used] @ self.entries[used]
        else:
            product = self.entries @ vector
        return product - self.centre * (self.centre @ vector)

    def take(self, columns: np.ndarray) -> Curvature:
        if self.is_dense:
            entries = self.entries.take(columns, axis=0).take(columns, axis=1)
            return Curvature(entries, self.centre[columns])
        return Curvature(self.entries[columns][:, columns], self.centre[columns])

    def dense(self) -> np.ndarray:
        entries = self.entries if isinstance(self.entries, np.ndarray) else self.entries.toarray()
        return entries - np.outer(self.centre, self.centre)

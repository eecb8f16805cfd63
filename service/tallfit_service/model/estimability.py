"""Which rows and contrasts a model with aliased columns can answer for."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallfit_service.model.artifact import Artifact
from tallfit_service.model.matrix import RowMatrix

TOLERANCE = 1e-6  # as in R's predict.lm


@dataclass(frozen=True, eq=False)
class Estimability:
    """A row is estimable if it keeps the linear relations that every training row kept."""

    relations: sp.csc_array  # (all columns, relations): (x - centre) @ relations = 0
    slack: np.ndarray  # (relations,) how far from 0 rounding may take that

    @classmethod
    def of(
        cls,
        relations: sp.csc_array,
        sd: np.ndarray,
        noise: np.ndarray,
        columns: np.ndarray,
        size: int,
    ) -> "Estimability":
        """`relations` has a row for each of `columns`; `sd` and `noise` are theirs, per row."""
        slack = abs(relations).T @ (TOLERANCE * sd + 4 * noise)
        parts = relations.data, columns[relations.indices], relations.indptr
        return cls(sp.csc_array(parts, (size, relations.shape[1])), slack)

    def holds(self, rows: RowMatrix, origin: np.ndarray) -> np.ndarray:
        kept, sizes = np.ones(len(rows), bool), abs(self.relations)
        expected = origin @ self.relations
        step = max(2**20 // len(self.slack), 1)
        for start in range(0, len(rows), step):
            chunk = rows.rows(slice(start, start + step))
            gap = np.abs((chunk @ self.relations).toarray() - expected)
            allowed = self.slack + TOLERANCE * (abs(chunk) @ sizes).toarray()
            kept[start : start + step] = (gap <= allowed).all(axis=1)
        return kept

    def save(self) -> Artifact | None:
        relations = self.relations
        arrays = {"values": relations.data, "rows": relations.indices, "bounds": relations.indptr}
        header = {"shape": list(map(int, relations.shape))}
        return Artifact(header, arrays | {"slack": self.slack}) if len(self.slack) else None

    @classmethod
    def load(cls, stored: Artifact) -> "Estimability":
        arrays = stored.arrays
        parts = arrays["values"].copy(), arrays["rows"].copy(), arrays["bounds"].copy()
        return cls(sp.csc_array(parts, tuple(stored.header["shape"])), arrays["slack"])

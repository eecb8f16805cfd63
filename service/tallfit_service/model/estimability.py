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

    def holds(self, rows: RowMatrix, origin: np.ndarray) -> np.ndarray:
        kept, sizes = np.ones(len(rows), bool), abs(self.relations)
        expected = origin @ self.relations
        # A relation whose centre is zero can only be broken by a row that has one of its columns.
        (shifted,) = np.nonzero(np.abs(expected) > self.slack / 2)
        step = max(2**20 // max(len(shifted), min(len(self.slack), 64)), 1)
        for start in range(0, len(rows), step):
            chunk = rows.rows(slice(start, start + step))
            ones = sp.csr_array(np.ones((len(chunk), 1)))
            centre = sp.csr_array(
                (expected[shifted], shifted, [0, len(shifted)]), (1, len(expected))
            )
            gaps = abs(chunk @ self.relations - ones @ centre) - TOLERANCE * (abs(chunk) @ sizes)
            cells = gaps.tocoo()
            kept[start + cells.row[cells.data > self.slack[cells.col]]] = False
        return kept

    def save(self) -> Artifact | None:
        relations = self.relations
        arrays = {"values": relations.data, "rows": relations.indices, "bounds": relations.indptr}
        header = {"shape": list(map(int, relations.shape))}
        return Artifact(header, arrays | {"slack": self.slack}) if len(self.slack) else None

    @classmethod
    def load(cls, stored: Artifact) -> Estimability:
        arrays = stored.arrays
        parts = arrays["values"].copy(), arrays["rows"].copy(), arrays["bounds"].copy()
        return cls(sp.csc_array(parts, tuple(stored.header["shape"])), arrays["slack"])

"""Rows to predict as a sparse matrix, for what goes beyond a point prediction at known levels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallfit_service.model.linear import Linear
from tallfit_service.model.mixtures import Mixtures
from tallfit_service.stats.batch import CONSTANT, Entries


@dataclass(frozen=True, eq=False)
class RowMatrix:
    """known + mixing @ mixtures, in layout order, with only the dense columns centred.

    A row with an unseen level is a mixture of known ones. Rows share mixtures, which may be long.
    """

    known: sp.csr_array
    mixing: sp.csr_array
    mixtures: sp.csr_array

    @classmethod
    def of(
        cls,
        linear: Linear,
        dense: np.ndarray,
        codes: np.ndarray,
        averages: Mixtures | None = None,
        lists: Mapping[int, Entries] | None = None,
    ) -> RowMatrix:
        """An unseen level has no effect, or with `averages` the average one."""
        coding, lists = linear.coding, lists or {}
        layout, count, size = coding.design.layout, dense.shape[1], len(linear.effects)
        values = [dense - linear.centre[: len(dense), None]]
        columns = [np.broadcast_to(np.arange(len(dense))[:, None], dense.shape)]
        each_row = np.arange(count + 1)
        listed = []
        for start, (factor, product) in zip(coding.starts, layout.blocks, strict=False):
            entries = lists.get(factor) or Entries(each_row, codes[factor])
            rows, unseen = entries.rows if factor in lists else each_row[:-1], entries.codes < 0
            x = np.ones(len(rows)) if product == CONSTANT else dense[product][rows]
            known = np.where(unseen, 0, x), np.where(unseen, 0, start + entries.codes)
            if factor in lists:
                listed.append(sp.csr_array((*known, entries.bounds), (count, size)))
            else:
                values.append(known[0][None])
                columns.append(known[1][None])
        data, indices = np.concatenate(values).T, np.concatenate(columns).T
        bounds = each_row * data.shape[1]
        single = sp.csr_array((data.ravel(), indices.ravel(), bounds), (count, size))
        if averages is None:
            return cls(sum(listed, single), sp.csr_array((count, 0)), sp.csr_array((0, size)))
        mixing, patterns = averages.weights(dense, codes, lists)
        mixtures = sp.vstack([sp.csr_array((0, size)), *map(averages.row, patterns)], format="csr")
        return cls(sum(listed, single), mixing, mixtures)

    def __len__(self) -> int:
        return int(self.known.shape[0])

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = self.known @ other
        return product + self.mixing @ (self.mixtures @ other) if self.mixing.nnz else product

    def __abs__(self) -> RowMatrix:
        return RowMatrix(abs(self.known), abs(self.mixing), self.mixtures)

    def rows(self, chosen: slice | np.ndarray) -> RowMatrix:
        return RowMatrix(self.known[chosen], self.mixing[chosen], self.mixtures)

    def compact(self) -> tuple[np.ndarray, RowMatrix]:
        """Return the columns that hold anything, and the matrix of just those."""
        held = np.zeros(self.known.shape[1], bool)
        held[self.known.indices] = held[self.mixtures.indices] = True
        used, place = np.flatnonzero(held), np.cumsum(held) - 1
        known, mixtures = (
            sp.csr_array((part.data, place[part.indices], part.indptr), (part.shape[0], len(used)))
            for part in (self.known, self.mixtures)
        )
        return used, RowMatrix(known, self.mixing, mixtures)

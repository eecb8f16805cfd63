"""Rows to predict as a sparse matrix, for what goes beyond a point prediction at known levels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.encoder import entry_codes
from tallfit_service.model.linear import Linear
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
        shares: Mapping[int, np.ndarray] | None = None,
        lists: Mapping[int, Entries] | None = None,
    ) -> "RowMatrix":
        """An unseen level has no effect, or with `shares` the average one."""
        coding, lists = linear.coding, lists or {}
        layout, count, size = coding.design.layout, dense.shape[1], len(linear.effects)
        values = [dense - linear.centre[: len(dense), None]]
        columns = [np.broadcast_to(np.arange(len(dense))[:, None], dense.shape)]
        each_row = np.arange(count + 1)
        listed, mixing, mixtures = [], [sp.csr_array((count, 0))], [sp.csr_array((0, size))]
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
            if shares is not None and unseen.any():
                cells = coding.cells(factor)
                members = [entry_codes(member, entries, codes, lists)[unseen] for member in cells]
                patterns, which = np.unique(members, axis=1, return_inverse=True)
                shape = count, patterns.shape[1]
                mixing.append(sp.csr_array((x[unseen], (rows[unseen], which)), shape))
                for pattern in patterns.T:
                    mixture = np.ones(coding.sizes[factor])
                    for (member, levels), code in zip(cells.items(), pattern, strict=True):
                        mixture *= shares[member][levels] if code < 0 else levels == code
                    (at,) = mixture.nonzero()
                    mixtures.append(
                        sp.csr_array((mixture[at], start + at, [0, len(at)]), (1, size))
                    )
        data, indices = np.concatenate(values).T, np.concatenate(columns).T
        bounds = each_row * data.shape[1]
        single = sp.csr_array((data.ravel(), indices.ravel(), bounds), (count, size))
        return cls(
            sum(listed, single), sp.hstack(mixing, format="csr"), sp.vstack(mixtures, format="csr")
        )

    def __len__(self) -> int:
        return int(self.known.shape[0])

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = self.known @ other
        return product + self.mixing @ (self.mixtures @ other) if self.mixing.nnz else product

    def __abs__(self) -> "RowMatrix":
        return RowMatrix(abs(self.known), abs(self.mixing), self.mixtures)

    def rows(self, chosen: slice) -> "RowMatrix":
        return RowMatrix(self.known[chosen], self.mixing[chosen], self.mixtures)

    def compact(self) -> tuple[np.ndarray, "RowMatrix"]:
        """Return the columns that hold anything, and the matrix of just those."""
        held = np.zeros(self.known.shape[1], bool)
        held[self.known.indices] = held[self.mixtures.indices] = True
        used, place = np.flatnonzero(held), np.cumsum(held) - 1
        known, mixtures = (
            sp.csr_array((part.data, place[part.indices], part.indptr), (part.shape[0], len(used)))
            for part in (self.known, self.mixtures)
        )
        return used, RowMatrix(known, self.mixing, mixtures)

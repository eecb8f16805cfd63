"""Sums of the rows' scores within clusters, and the squares of those sums.

A cluster is known by a 64-bit hash of its label. When clusters are many, tasks cut their sums into
partitions by that hash, and each partition is merged and squared by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.kernels import hash_keys
from tallfit_service.design.levels import Levels
from tallfit_service.stats import kernels
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.moment_kernels import centred_rows
from tallfit_service.stats.tables import DENSE_CELLS, Cells, Table

SCORE = "score"
_CHUNK_CELLS = 1 << 21


class ClusterSums(NamedTuple):
    keys: np.ndarray  # (clusters,) int64
    dense: np.ndarray  # (clusters, width)
    coded: list[Cells]  # for each block: cluster, level, sum

    def __sizeof__(self) -> int:
        return self.dense.nbytes + sum(16 * len(cells.values) for cells in self.coded)

    def partition(self, number: int, count: int) -> ClusterSums:
        ours = self.keys % count == number
        place = (np.cumsum(ours) - 1).astype(np.int32)
        coded = [Cells(place[a[ours[a]]], b[ours[a]], v[ours[a]]) for a, b, v in self.coded]
        return ClusterSums(self.keys[ours], self.dense[ours], coded)


class ClusterAccumulator:
    """Takes batches whose extras hold the scores and name the clusters."""

    def __init__(self, layout: Layout, centre: np.ndarray, extras: Sequence[str]) -> None:
        """With two extras, a cluster is a combination of their values."""
        self._layout, self._centre, self._extras = layout, centre, extras
        self._clusters = Levels.empty(is_text=False)
        self._dense = np.zeros((0, layout.width))
        self._tables = [Table(DENSE_CELLS // 2) for _ in layout.blocks]

    @property
    def nbytes(self) -> int:
        return self._dense.nbytes + sum(table.nbytes for table in self._tables)

    def _codes(self, keys: np.ndarray) -> np.ndarray:
        codes = self._clusters.code(keys, grow=True)
        if (missing := len(self._clusters) - len(self._dense)) > 0:
            self._dense = np.pad(self._dense, [(0, max(missing, len(self._dense) // 2)), (0, 0)])
        return codes

    def add(self, batch: Batch) -> None:
        keys, *others = (batch.extras[name] for name in self._extras)
        for other in others:
            keys = hash_keys(keys, np.uint64(1)) + other
        codes = self._codes(keys.view(np.int64))
        scores = batch.extras[SCORE] * (1 if batch.frequency is None else batch.frequency)
        rows = centred_rows(batch.dense, self._centre)
        kernels.add_by_level(self._dense, codes, rows, scores)
        for block, table in zip(self._layout.blocks, self._tables, strict=True):
            at, levels, x = batch.entries(block)
            shape = len(self._clusters), batch.sizes[block.factor]
            table.add(codes[at], levels, scores[at] * (1 if x is None else x), shape)

    def absorb(self, other: ClusterSums, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        codes = self._codes(other.keys)
        kernels.add_by_level(self._dense, codes, other.dense, np.ones(len(codes)))
        for table, (a, b, values) in zip(self._tables, other.coded, strict=True):
            if len(values):
                table.add(codes[a], b, values, (len(self._clusters), int(b.max()) + 1))

    def finish(self) -> ClusterSums:
        count, coded = len(self._clusters), [table.cells() for table in self._tables]
        return ClusterSums(self._clusters.labels.copy(), self._dense[:count], coded)


@dataclass(frozen=True, eq=False)
class Squared:
    clusters: int
    products: np.ndarray  # in layout order, with the constant in place of the response

    @classmethod
    def of(cls, sums: ClusterSums, starts: np.ndarray) -> Squared:
        count, width, size = len(sums.keys), starts[0], starts[-1]
        products = np.zeros((size, size))
        products[:width, :width] = sums.dense.T @ sums.dense
        if sums.coded:
            columns = [
                start - width + cells.b for start, cells in zip(starts, sums.coded, strict=False)
            ]
            rows, _, values = (np.concatenate(parts) for parts in zip(*sums.coded, strict=True))
            coded = sp.csr_array((values, (rows, np.concatenate(columns))), (count, size - width))
            products[width:, :width] = coded.T @ sums.dense
            products[:width, width:] = products[width:, :width].T
            if coded.nnz < 0.03 * count * (size - width):
                products[width:, width:] = (coded.T @ coded).toarray()
            else:
                for start in range(0, count, step := max(_CHUNK_CELLS // size, 256)):
                    chunk = coded[start : start + step].toarray()
                    products[width:, width:] += chunk.T @ chunk
        return cls(count, products)

    def __add__(self, other: Squared) -> Squared:
        return Squared(self.clusters + other.clusters, self.products + other.products)


class Nesting:
    """Finds the absorbed factors each of whose levels lies within one cluster."""

    def __init__(self, sizes: dict[int, int], extras: Sequence[str]) -> None:
        self._seen = {(f, e): np.zeros(n, np.uint64) for f, n in sizes.items() for e in extras}

    @property
    def nbytes(self) -> int:
        return sum(seen.nbytes for seen in self._seen.values())

    def add(self, batch: Batch) -> None:
        self._seen = {
            (factor, extra): seen
            for (factor, extra), seen in self._seen.items()
            if kernels.same_within_levels(seen, batch.codes[factor], batch.extras[extra])
        }

    def absorb(
        self,
        other: dict[tuple[int, str], np.ndarray],
        relabel: Relabel | None,
        sizes: tuple[int, ...],
    ) -> None:
        for key, seen in list(self._seen.items()):
            if key in other:
                levels = np.flatnonzero(other[key]).astype(np.int32)
                if kernels.same_within_levels(seen, levels, other[key][levels]):
                    continue
            del self._seen[key]

    def finish(self) -> dict[tuple[int, str], np.ndarray]:
        return self._seen

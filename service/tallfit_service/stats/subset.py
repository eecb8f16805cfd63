"""Some columns of a layout as a layout of their own, so that their moments cost only their size."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from tallfit_service.stats.batch import CONSTANT, Batch, Block, Entries, Layout


class Subset:
    """Each factor keeps the levels that the columns need, after a level 0 for all the others."""

    def __init__(self, layout: Layout, sizes: tuple[int, ...], columns: np.ndarray) -> None:
        """`columns` are rising positions in layout order, the response's not among them."""
        starts = layout.starts(sizes)
        dense, *coded = np.split(columns, np.searchsorted(columns, starts[:-1]))
        picked = [
            (block, int(start), chosen - start)
            for block, start, chosen in zip(layout.blocks, starts, coded, strict=False)
            if len(chosen)
        ]
        needed: dict[int, list[np.ndarray]] = {}
        for block, _, levels in picked:
            needed.setdefault(block.factor, []).append(levels)
        self._levels = {f: np.unique(np.concatenate(parts)) for f, parts in needed.items()}
        self._starts = [start for _, start, _ in picked]
        self._old_sizes, factors = sizes, list(needed)
        products = [block.product for block, _, _ in picked if block.product != CONSTANT]
        self._rows = np.union1d(dense, np.array([*products, layout.width - 1]))
        row_of = {int(row): k for k, row in enumerate(self._rows)} | {CONSTANT: CONSTANT}
        blocks = tuple(Block(factors.index(b.factor), row_of[b.product]) for b, _, _ in picked)
        multi = frozenset(k for k, factor in enumerate(factors) if factor in layout.multi)
        self.layout = Layout(len(self._rows), blocks, multi)
        self.sizes = tuple(len(levels) + 1 for levels in self._levels.values())
        places = [np.searchsorted(self._rows, dense)]
        for start, (block, _, levels) in zip(self.layout.starts(self.sizes), picked, strict=False):
            places.append(start + 1 + np.searchsorted(self._levels[block.factor], levels))
        self.places = np.concatenate(places)  # of the columns in the new layout

    def cells(self, entries: np.ndarray) -> int:
        """Estimate the cells in one triangle of the Gram matrix; a bound, but for multi-hot terms.

        `entries` has, for each column, how many entries of its term the column's rows hold.
        """
        layout, levels = self.layout, list(self._levels.values())
        counts = [
            entries[start + levels[block.factor]]
            for start, block in zip(self._starts, layout.blocks, strict=True)
        ]
        total = layout.width * (layout.width // 2 + sum(map(len, counts)))
        for a, b in combinations_with_replacement(range(len(counts)), 2):
            first, second = layout.blocks[a].factor, layout.blocks[b].factor
            if first == second and first not in layout.multi:
                continue
            by_a, by_b = (np.minimum(counts[i], len(counts[j])).sum() for i, j in [(a, b), (b, a)])
            # A level's count says nothing of how long its rows' lists in the other term are.
            total += int((max if {first, second} & layout.multi else min)(by_a, by_b))
        return total

    def recodings(self) -> list[np.ndarray]:
        """Return each kept factor's new code for each of its old ones."""
        codes = [np.zeros(self._old_sizes[factor], np.int32) for factor in self._levels]
        for new, levels in zip(codes, self._levels.values(), strict=True):
            new[levels] = np.arange(1, len(levels) + 1)
        return codes

    def of(self, batch: Batch, recodings: list[np.ndarray]) -> Batch:
        codes, lists = np.zeros((len(recodings), len(batch)), np.int32), {}
        for k, (factor, new) in enumerate(zip(self._levels, recodings, strict=True)):
            if (listed := batch.lists.get(factor)) is None:
                new.take(batch.codes[factor], out=codes[k], mode="clip")
            else:
                entries = new[listed.codes]
                bounds = np.r_[0, np.cumsum(entries > 0)][listed.bounds]
                lists[k] = Entries(bounds, entries[entries > 0])
        dense = batch.dense if len(self._rows) == len(batch.dense) else batch.dense[self._rows]
        return replace(batch, dense=dense, codes=codes, sizes=self.sizes, lists=lists)

"""How the levels of absorbed factors share rows: which are connected, and which stand alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tallfit_service.jit import kernel
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch


class Linkage:
    """An accumulator that is its own value. Levels are numbered through all the factors."""

    def __init__(self, sizes: Mapping[int, int]) -> None:
        """`sizes` has the level count of each absorbed factor."""
        self.factors = list(sizes)
        self.starts = np.cumsum([0, *sizes.values()])
        levels, count = self.starts[-1], len(sizes)
        self.counts = np.zeros(levels, np.int64)
        # Summed over a level's rows, the level that they have of each factor; with one row left,
        # that is the row.
        self.partners = np.zeros((levels, count), np.int64)
        self.forests = {
            pair: np.arange(levels, dtype=np.int32) for pair in combinations(range(count), 2)
        }

    @property
    def nbytes(self) -> int:
        return self.partners.nbytes + self.counts.nbytes * (1 + len(self.forests))

    def add(self, batch: Batch) -> None:
        counts = np.ones(len(batch)) if batch.frequency is None else np.array(batch.frequency)
        for i, factor in enumerate(self.factors):
            np.add.at(self.counts[self.starts[i] :], batch.codes[factor], counts.astype(np.int64))
        for i, j in self.forests:
            self.add_cells(i, j, batch.codes[self.factors[i]], batch.codes[self.factors[j]], counts)

    def add_cells(self, i: int, j: int, a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> None:
        """Take in rows that have level a of the i-th factor and level b of the j-th, for i < j."""
        _link(self.forests[i, j], self.partners, self.starts, i, j, a, b, counts)

    def absorb(self, other: Linkage, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self.counts += other.counts
        self.partners += other.partners
        for pair, forest in self.forests.items():
            _graft(forest, other.forests[pair])

    def finish(self) -> Linkage:
        return self

    def components(self, i: int, j: int) -> np.ndarray:
        """Return, for all levels, the root of each one's connected set within two factors."""
        return _roots(self.forests[min(i, j), max(i, j)])

    def levels_of(self, i: int) -> slice:
        return slice(self.starts[i], self.starts[i + 1])


@dataclass(frozen=True, eq=False)
class Core:
    """What is left once each row that is alone in a level is taken away, again and again."""

    linkage: Linkage
    live: np.ndarray  # (levels,) bool
    weights: np.ndarray  # (singletons,) of the rows taken away
    responses: np.ndarray

    @classmethod
    def of(cls, linkage: Linkage, weights: np.ndarray, totals: np.ndarray) -> Core:
        """`weights` and `totals` are each level's sum of w and of w y."""
        counts, sums = linkage.counts.copy(), np.c_[weights, totals]
        rows = _peel(counts, linkage.partners.copy(), linkage.starts, sums)
        return cls(linkage, counts > 0, rows[:, 0], rows[:, 1] / rows[:, 0])

    def rank(self, without: Collection[int] = ()) -> int:
        """Count the effects that the rows identify, the intercept included.

        This is exact for two factors. Each further one is charged for all its levels but those
        that one earlier factor makes redundant, which may be too many (Correia, 2016).
        """
        linkage = self.linkage
        used = [i for i, factor in enumerate(linkage.factors) if factor not in without]
        rank = 0
        for position, j in enumerate(used):
            levels = linkage.levels_of(j)
            live = self.live[levels]
            sets = [len(np.unique(linkage.components(i, j)[levels][live])) for i in used[:position]]
            rank += int(live.sum()) - max(sets, default=0)
        return rank or 1


@kernel
def _root(forest: np.ndarray, node: int) -> int:
    while forest[node] != node:
        forest[node] = forest[forest[node]]
        node = forest[node]
    return node


@kernel
def _join(forest: np.ndarray, a: int, b: int) -> None:
    a, b = _root(forest, a), _root(forest, b)
    forest[max(a, b)] = min(a, b)


@kernel
def _link(
    forest: np.ndarray,
    partners: np.ndarray,
    starts: np.ndarray,
    i: int,
    j: int,
    a: np.ndarray,
    b: np.ndarray,
    counts: np.ndarray,
) -> None:
    for cell in range(len(a)):
        left, right, count = starts[i] + a[cell], starts[j] + b[cell], np.int64(counts[cell])
        partners[left, j] += count * right
        partners[right, i] += count * left
        if forest[left] != forest[right]:
            _join(forest, left, right)


@kernel
def _graft(forest: np.ndarray, other: np.ndarray) -> None:
    for node in range(len(forest)):
        _join(forest, node, np.int64(other[node]))


@kernel
def _roots(forest: np.ndarray) -> np.ndarray:
    roots = np.empty(len(forest), np.int64)
    for node in range(len(forest)):
        roots[node] = _root(forest, node)
    return roots


@kernel
def _peel(
    counts: np.ndarray, partners: np.ndarray, starts: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """Take away singletons in place; return each one's share of `sums`."""
    levels, factors = partners.shape
    waiting, taken, row = (
        np.empty(levels, np.int64),
        np.empty((levels, 2)),
        np.empty(factors, np.int64),
    )
    depth = found = 0
    for level in range(levels):
        if counts[level] == 1:
            waiting[depth] = level
            depth += 1
    while depth:
        depth -= 1
        level = waiting[depth]
        if counts[level] != 1:
            continue
        for f in range(factors):
            row[f] = level if starts[f] <= level < starts[f + 1] else partners[level, f]
        taken[found, 0], taken[found, 1] = sums[level, 0], sums[level, 1]
        for member in row:
            counts[member] -= 1
            sums[member, 0] -= taken[found, 0]
            sums[member, 1] -= taken[found, 1]
            for f in range(factors):
                partners[member, f] -= row[f]
            if counts[member] == 1:
                waiting[depth] = member
                depth += 1
        found += 1
    return taken[:found]

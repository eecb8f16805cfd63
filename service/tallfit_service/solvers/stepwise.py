"""Two-way stepwise selection of whole terms, as R's step does it, by the sweep operator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tallfit_service.jit import kernel
from tallfit_service.solvers.products import DEPENDENT, NOISE, Products
from tallfit_service.solvers.triangular import Compute

type Cost = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of RSS over the total, and rank


@dataclass(frozen=True, eq=False)
class Move:
    term: int
    added: bool
    coefficients: np.ndarray  # (p,) after the move


class Search:
    """A model that starts empty, and gains or loses one term a move.

    `terms` gives each column's term. `within[a, b]` says that a is marginal to b, as x is to x:g:
    then b enters only after a, and leaves before it. `df` is the empty model's residual df.
    """

    def __init__(
        self, products: Products, terms: np.ndarray, within: np.ndarray, df: float, compute: Compute
    ) -> None:
        self._products, self._terms, self._df, self._compute = products, terms, df, compute
        self._present = np.bincount(terms, minlength=len(within)) > 0
        self._margin, self._interaction = np.nonzero(within & np.outer(*[self._present] * 2))
        self._order = np.argsort(terms, kind="stable")
        self._starts = np.searchsorted(terms[self._order], np.arange(len(within) + 1))
        self._matrix = products.correlations()
        self._swept = np.zeros(len(terms), bool)
        self._inside = np.zeros(len(within), bool)

    def by_cost(self, cost: Cost) -> Iterator[Move]:
        """Make the move that lowers the cost most, until none does."""
        while True:
            allowed, rss, rank = self._trials()
            costs = np.where(allowed, cost(rss, rank), np.inf)
            now = cost(np.array(self._rss), np.array(self._swept.sum()))
            if (idle := allowed & self._inside & (rank == self._swept.sum())).any():
                yield self._move(np.flatnonzero(idle)[-1])  # others span it
            elif costs.min(initial=np.inf) < now - 1e-7:
                yield self._move(np.argmax(costs <= costs.min() + 1e-7))
            else:
                return

    def to_the_end(self, cost: Cost) -> Iterator[Move]:
        """Add the term that costs least, until the fit is perfect or no term is left."""
        while self._rss > NOISE:
            allowed, rss, rank = self._trials()
            if not (allowed := allowed & ~self._inside).any():
                return
            yield self._move(np.argmin(np.where(allowed, cost(rss, rank), np.inf)))

    def by_f(self, least: float) -> Iterator[Move]:
        """Efroymson's rule: drop the weakest term if its F is too low, else add the strongest."""
        seen = set()  # terms of unequal df could otherwise take turns for ever
        while (state := self._inside.tobytes()) not in seen:
            seen.add(state)
            allowed, rss, rank = self._trials()
            change = np.maximum(np.abs(rank - self._swept.sum()), 1)
            variance = np.minimum(rss, self._rss) / (self._df - np.maximum(rank, self._swept.sum()))
            f = np.abs(rss - self._rss) / change / variance
            if (weak := allowed & self._inside & (f < least)).any():
                yield self._move(np.argmin(np.where(weak, f, np.inf)))
            elif (strong := allowed & ~self._inside & (f >= least)).any():
                yield self._move(np.argmax(np.where(strong, f, 0)))

    @property
    def _rss(self) -> float:
        return max(self._matrix[-1, -1], NOISE)

    def _trials(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each term whether it may move, and the RSS and rank if it did."""
        self._compute.check()
        allowed, inside = self._present.copy(), self._inside
        allowed[self._interaction[~inside[self._margin]]] = False
        allowed[self._margin[inside[self._interaction]]] = False
        aliased = np.flatnonzero(inside[self._terms] & ~self._swept)
        rss, rank = _try_terms(
            self._matrix, self._swept, aliased, self._order, self._starts, allowed, inside
        )
        rank += self._swept.sum()
        allowed &= inside | ((rank > self._swept.sum()) & (rank < self._df))
        return allowed, np.maximum(rss, NOISE), np.where(allowed, rank, 0)

    def _move(self, term: int | np.integer) -> Move:
        matrix, swept, products = self._matrix, self._swept, self._products
        self._inside[term] ^= True
        for j in np.flatnonzero((self._terms == term) & swept):
            self._compute.check()
            _sweep(matrix, j)
            swept[j] = False
        for j in np.flatnonzero(self._inside[self._terms] & ~swept):
            self._compute.check()
            if matrix[j, j] > DEPENDENT:
                _sweep(matrix, j)
                swept[j] = True
        slopes = matrix[-1, :-1] * np.sqrt(products.total) / products.lengths
        return Move(int(term), bool(self._inside[term]), np.where(swept, slopes, 0))


@kernel(fastmath={"contract"}, error_model="numpy")
def _sweep(matrix: np.ndarray, k: int) -> None:
    """Bring column k into the regression, or take it out; a swept column's pivot is negative."""
    pivot, row = matrix[k, k], matrix[k]
    for i in range(len(matrix)):
        if i != k:
            other, scale = matrix[i], row[i] / pivot
            for j in range(len(row)):
                other[j] -= scale * row[j]
    for i in range(len(matrix)):
        matrix[i, k] = row[i] = row[i] / abs(pivot)
    matrix[k, k] = -1 / pivot


@kernel
def _try_terms(
    matrix: np.ndarray,
    swept: np.ndarray,
    aliased: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    allowed: np.ndarray,
    inside: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Make each allowed move on a copy of the few rows it needs; return the RSS and rank's change.

    A term that leaves may free aliased columns of other terms, which then take its place.
    """
    rss, change = np.ones(len(allowed)), np.zeros(len(allowed), np.int64)
    columns, own = np.empty(len(matrix), np.int64), np.full(len(matrix), -1)
    for term in range(len(allowed)):
        if not allowed[term]:
            continue
        count = 0
        for j in order[starts[term] : starts[term + 1]]:
            own[j] = term
            if swept[j] == inside[term]:
                columns[count], count = j, count + 1
        for j in aliased:
            if inside[term] and own[j] != term:
                columns[count], count = j, count + 1
        columns[count] = len(matrix) - 1
        block = np.empty((count + 1, count + 1))
        for a in range(count + 1):
            for b in range(count + 1):
                block[a, b] = matrix[columns[a], columns[b]]
        for a in range(count):
            if swept[columns[a]] or block[a, a] > DEPENDENT:
                _sweep(block, a)
                change[term] += -1 if swept[columns[a]] else 1
        rss[term] = block[count, count]
    return rss, change

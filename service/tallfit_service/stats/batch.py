"""Encoded rows, and the columns that they stand for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tallfit_service.stats import kernels

CONSTANT = -1  # in place of a factor or a product: the value 1


class Block(NamedTuple):
    """One column per level of a factor: the level's indicator times a row of the dense block."""

    factor: int
    product: int


@dataclass(frozen=True)
class Layout:
    """All columns that a batch stands for: the dense rows, response last, and then each block's.

    Vectors "in layout order" have one entry for each. No one-hot matrix is ever built.
    """

    width: int
    blocks: tuple[Block, ...]
    multi: frozenset[int] = frozenset()  # factors of which a row may have any number of levels
    uncrossed: frozenset[int] = frozenset()  # factors whose tables with each other are not kept

    def starts(self, sizes: Sequence[int]) -> np.ndarray:
        """Return where each block's columns start, and then the count of all columns."""
        return np.cumsum([self.width, *(sizes[block.factor] for block in self.blocks)])

    def is_uncrossed(self, block: int) -> bool:
        return (
            self.blocks[block].factor in self.uncrossed and self.blocks[block].product == CONSTANT
        )

    @cached_property
    def table(self) -> np.ndarray:
        """The blocks as a (blocks, 2) array, for kernels; they skip the multi-hot ones, at -1."""
        blocks = [(-1 if factor in self.multi else factor, row) for factor, row in self.blocks]
        return np.array(blocks, np.int64).reshape(-1, 2)


class Entries(NamedTuple):
    """A multi-hot factor: row i has the distinct levels codes[bounds[i] : bounds[i + 1]]."""

    bounds: np.ndarray  # (n + 1,) int64, from 0
    codes: np.ndarray  # int32, none negative

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def take(self, rows: np.ndarray) -> Entries:
        lengths = self.bounds[rows + 1] - self.bounds[rows]
        bounds = np.r_[0, np.cumsum(lengths)]
        moves = np.repeat(self.bounds[rows] - bounds[:-1], lengths)
        return Entries(bounds, self.codes[np.arange(bounds[-1]) + moves])


class Origin(NamedTuple):
    """Consecutive rows of one file, before filtering."""

    path: str = ""
    digest: int = 0  # 64 bits, of its footer
    first_row: int = 0
    rows: int = 0


@dataclass(frozen=True, eq=False)
class Batch:
    dense: np.ndarray  # (width, n) float64; the last row is the response
    codes: np.ndarray  # (factors, n) int32
    sizes: tuple[int, ...]  # levels of each factor so far
    weights: np.ndarray | None = None  # precision times frequency
    frequency: np.ndarray | None = None
    offset: np.ndarray | None = None
    origins: Sequence[Origin] = (Origin(),)  # end to end
    selection: np.ndarray | None = None  # which of their rows these are
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # (n,) marks and hashes
    lists: Mapping[int, Entries] = field(default_factory=dict)  # multi-hot; their `codes` are 0

    def __len__(self) -> int:
        return self.dense.shape[1]

    @property
    def response(self) -> np.ndarray:
        return self.dense[-1]

    @property
    def target(self) -> np.ndarray:
        """What least squares fits: the response less the offset."""
        return self.response if self.offset is None else self.response - self.offset

    def by_file(self) -> Iterator[tuple[Origin, np.ndarray | slice, np.ndarray]]:
        """Yield each origin, which rows are from it, and their positions among its own."""
        places = np.arange(len(self)) if self.selection is None else self.selection
        if len(self.origins) == 1:
            yield self.origins[0], slice(None), places
            return
        order = np.argsort(places, kind="stable")
        starts = np.cumsum([0, *(origin.rows for origin in self.origins)])
        spans = pairwise(np.searchsorted(places, starts, sorter=order).tolist())
        for origin, start, (low, high) in zip(self.origins, starts.tolist(), spans, strict=False):
            yield origin, order[low:high], places[order[low:high]] - start

    @property
    def observations(self) -> float:
        return len(self) if self.frequency is None else float(self.frequency.sum())

    @property
    def nbytes(self) -> int:
        per_row = [self.weights, self.frequency, self.offset, self.selection, *self.extras.values()]
        per_row += [array for entries in self.lists.values() for array in entries]
        return (
            self.dense.nbytes + self.codes.nbytes + sum(a.nbytes for a in per_row if a is not None)
        )

    def working(self, response: np.ndarray, weights: np.ndarray | None) -> Batch:
        """Return these rows with another response and weights, and no offset."""
        return replace(
            self, dense=np.vstack([self.dense[:-1], response]), weights=weights, offset=None
        )

    def take(self, rows: np.ndarray) -> Batch:
        return self._with(rows, self.dense.take(rows, axis=1))

    @classmethod
    def joined(cls, batches: Sequence[Batch]) -> Batch:
        """Put batches end to end. The result no longer knows its rows' files or numbers."""
        last = batches[-1]

        def join(name: str) -> Any:
            parts = [getattr(batch, name) for batch in batches]
            return None if parts[0] is None else np.concatenate(parts, axis=-1)

        lists = {}
        for factor in last.lists:
            parts = [batch.lists[factor] for batch in batches]
            bounds = np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)]))
            lists[factor] = Entries(bounds, np.concatenate([part.codes for part in parts]))
        extras = {k: np.concatenate([batch.extras[k] for batch in batches]) for k in last.extras}
        amounts = join("weights"), join("frequency"), join("offset")
        return cls(join("dense"), join("codes"), last.sizes, *amounts, extras=extras, lists=lists)

    def split(self, keys: np.ndarray) -> Iterator[tuple[int, Batch]]:
        """Yield the rows of each key that occurs; keys are small and not negative."""
        order, bounds, cells = kernels.group_rows(self.dense, keys)
        width = len(self.dense)
        for key in np.flatnonzero(np.diff(bounds)).tolist():
            start, stop = bounds[key : key + 2].tolist()
            dense = cells[start * width : stop * width].reshape(width, stop - start)
            yield key, self._with(order[start:stop], dense)

    def _with(self, rows: np.ndarray, dense: np.ndarray) -> Batch:
        weights, frequency, offset = (
            None if values is None else values[rows]
            for values in (self.weights, self.frequency, self.offset)
        )
        return Batch(
            dense,
            self.codes.take(rows, axis=1),
            self.sizes,
            frequency if self.weights is self.frequency else weights,
            frequency,
            offset,
            self.origins,
            rows if self.selection is None else self.selection[rows],
            {name: values[rows] for name, values in self.extras.items()},
            {factor: entries.take(rows) for factor, entries in self.lists.items()},
        )

    def entries(self, block: Block) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray | None]:
        """Return the rows, levels and values of a block's entries; None for values of 1."""
        listed = self.lists.get(block.factor)
        rows = slice(None) if listed is None else listed.rows
        values = None if block.product == CONSTANT else self.dense[block.product][rows]
        return rows, self.codes[block.factor] if listed is None else listed.codes, values

    def times(
        self,
        layout: Layout,
        coefficients: np.ndarray,
        centre: np.ndarray | None = None,
        level: float = 0.0,
    ) -> np.ndarray:
        """Return level + (X - centre) @ coefficients, with a centre only for the dense rows."""
        centre = np.zeros(layout.width) if centre is None else centre
        starts = layout.starts(self.sizes)
        out = kernels.linear(
            self.dense, self.codes, layout.table, starts, coefficients, centre, level
        )
        for start, block in zip(starts, layout.blocks, strict=False):
            if block.factor in self.lists:
                rows, codes, values = self.entries(block)
                effects = coefficients[start + codes] * (1 if values is None else values)
                out += np.bincount(rows, effects, len(self))  # type: ignore[arg-type]
        return out

    def transposed_times(
        self, layout: Layout, vector: np.ndarray, centre: np.ndarray, out: np.ndarray
    ) -> None:
        """Add (X - centre)' vector to `out`, with a centre only for the dense rows."""
        kernels.add_dense_products(self.dense, centre, vector, out)
        for start, block in zip(layout.starts(self.sizes), layout.blocks, strict=False):
            self.add_by_level(block, vector, out[start:])

    def add_by_level(self, block: Block, vector: np.ndarray, out: np.ndarray) -> None:
        """Add the product of each of a block's columns with `vector` to `out`."""
        rows, codes, values = self.entries(block)
        kernels.add_at(out, codes, vector[rows] if values is None else vector[rows] * values)


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """Return float64 memory that starts on a cache line, so that no vector straddles two."""
    size = prod(shape)
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(shape)


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    array = aligned_empty(shape)
    array.fill(0)
    return array

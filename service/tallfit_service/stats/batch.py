"""Encoded rows, and the columns that they stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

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

    def starts(self, sizes: Sequence[int]) -> np.ndarray:
        """Return where each block's columns start, and then the count of all columns."""
        return np.cumsum([self.width, *(sizes[block.factor] for block in self.blocks)])

    @cached_property
    def table(self) -> np.ndarray:
        """The blocks as a (blocks, 2) array, for kernels."""
        return np.array(self.blocks, np.int64).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Batch:
    dense: np.ndarray  # (width, n) float64; the last row is the response
    codes: np.ndarray  # (factors, n) int32
    sizes: tuple[int, ...]  # levels of each factor so far
    weights: np.ndarray | None = None  # precision times frequency
    frequency: np.ndarray | None = None
    offset: np.ndarray | None = None
    file: int = 0  # a 64-bit digest of its footer
    first_row: int = 0  # of the batch in its file, before filtering
    selection: np.ndarray | None = None  # rows kept, counted from first_row
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # (n,) marks and hashes

    def __len__(self) -> int:
        return self.dense.shape[1]

    @property
    def response(self) -> np.ndarray:
        return self.dense[-1]

    @property
    def target(self) -> np.ndarray:
        """What least squares fits: the response less the offset."""
        return self.response if self.offset is None else self.response - self.offset

    @property
    def row_numbers(self) -> np.ndarray:
        return self.first_row + (np.arange(len(self)) if self.selection is None else self.selection)

    @property
    def observations(self) -> float:
        return len(self) if self.frequency is None else float(self.frequency.sum())

    @property
    def nbytes(self) -> int:
        per_row = [self.weights, self.frequency, self.offset, self.selection, *self.extras.values()]
        return (
            self.dense.nbytes + self.codes.nbytes + sum(a.nbytes for a in per_row if a is not None)
        )

    def working(self, response: np.ndarray, weights: np.ndarray | None) -> "Batch":
        """Return these rows with another response and weights, and no offset."""
        return replace(
            self, dense=np.vstack([self.dense[:-1], response]), weights=weights, offset=None
        )

    def take(self, rows: np.ndarray) -> "Batch":
        per_row = {name: getattr(self, name) for name in ("weights", "frequency", "offset")}
        return replace(
            self,
            dense=self.dense.take(rows, axis=1),
            codes=self.codes.take(rows, axis=1),
            extras={name: values[rows] for name, values in self.extras.items()},
            selection=rows if self.selection is None else self.selection[rows],
            **{name: values[rows] for name, values in per_row.items() if values is not None},
        )

    def times(self, layout: Layout, coefficients: np.ndarray) -> np.ndarray:
        """Return X @ coefficients, for a vector in layout order."""
        centre = np.zeros(layout.width)
        starts = layout.starts(self.sizes)
        return kernels.linear(
            self.dense, self.codes, layout.table, starts, coefficients, centre, 0.0
        )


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

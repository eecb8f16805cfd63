"""Levels found by a pass: how those of two tasks merge, and the model columns that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from tallfit_service.design.category import Pair
from tallfit_service.design.design import Design, Part
from tallfit_service.design.expression import label
from tallfit_service.design.levels import Labels, Levels, take
from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import CONSTANT, Block

_LEVEL_BYTES = 32  # of a level in its hash table
_FEW_NAMES = 1_000  # up to this many are made once and kept


def absorb_labels(design: Design, levels: Sequence[Levels], labels: Sequence[Labels]) -> Relabel:
    """Add another task's labels to `levels`."""
    relabel: list[np.ndarray] = []
    for factor, known, new in zip(design.factors, levels, labels, strict=True):
        if isinstance(factor, Pair):
            left, right = Pair.split(new)
            new = Pair.keys(relabel[factor.left][left], relabel[factor.right][right])
        relabel.append(known.code(new, grow=True))
    return relabel


@dataclass(frozen=True)
class _PartColumns:
    part: Part
    choices: np.ndarray  # (variables, columns): a level code, or a numeric variable's column
    index: np.ndarray  # (columns,)


class Coding:
    """A design with its levels fixed: the model's columns in order, the intercept aside.

    `index` places each column among those of the Layout, which has every level. A combination of
    levels that no row has is still named, unless the design keeps every level; its index is -1.
    """

    def __init__(self, design: Design, labels: Sequence[Labels]) -> None:
        self.design, self.labels = design, labels
        self.sizes = tuple(map(len, labels))
        self.starts = design.layout.starts(self.sizes)

    @property
    def derived_bytes(self) -> int:
        """About what it has worked out from the labels so far, and keeps."""
        known = vars(self).copy()
        arrays = [known[name] for name in ("index", "terms", "products") if name in known]
        arrays += [
            array for part in known.get("_parts", ()) for array in (part.choices, part.index)
        ]
        tables = _LEVEL_BYTES * sum(self.sizes) * ("levels" in known)
        return tables + sum(array.nbytes for array in arrays)

    @cached_property
    def levels(self) -> list[Levels]:
        return [Levels(labels) for labels in self.labels]

    @cached_property
    def _parts(self) -> list[_PartColumns]:
        return [self._columns(part) for part in self.design.parts]

    @cached_property
    def index(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(part.index for part in self._parts)])

    @cached_property
    def terms(self) -> np.ndarray:
        """The term of each column."""
        terms = np.array([columns.part.term for columns in self._parts], np.int64)
        return np.repeat(terms, [len(columns.index) for columns in self._parts])

    @cached_property
    def products(self) -> np.ndarray:
        """The row of the dense block that each column multiplies; CONSTANT for an indicator."""
        layout = self.design.layout
        by_block = np.array([block.product for block in layout.blocks], np.int64)
        every = np.r_[np.arange(layout.width), np.repeat(by_block, np.diff(self.starts)), CONSTANT]
        return every[self.index]

    def names(self, start: int = 0, stop: int | None = None) -> list[str]:
        if len(self.index) <= _FEW_NAMES:
            return self._all_names[max(start, 0) : None if stop is None else max(stop, 0)]
        return self._names(start, stop)

    @cached_property
    def _all_names(self) -> list[str]:
        return self._names(0, None)

    def _names(self, start: int, stop: int | None) -> list[str]:
        names: list[str] = []
        stop = len(self.index) if stop is None else stop
        for columns in self._parts:
            if (choices := columns.choices[:, max(start, 0) : max(stop, 0)]).size:
                pieces = (self._pieces(columns.part, *own) for own in enumerate(choices))
                names += map(":".join, zip(*pieces, strict=True))
            start, stop = start - len(columns.index), stop - len(columns.index)
        return names

    def level_names(self, factor: int, codes: np.ndarray) -> list[str]:
        return self.design.category(factor).names(take(self.labels[factor], codes))

    def cells(self, factor: int) -> dict[int, np.ndarray]:
        """Return, for each category in a factor, its code at each of the factor's levels."""
        node = self.design.factors[factor]
        if not isinstance(node, Pair):
            return {factor: np.arange(self.sizes[factor])}
        left, right = Pair.split(self.labels[factor])
        return {f: codes[left] for f, codes in self.cells(node.left).items()} | {node.right: right}

    def combine(self, factor: int, codes: dict[int, np.ndarray]) -> np.ndarray:
        """Return the factor's level for each combination of its categories' codes, or -1."""
        node = self.design.factors[factor]
        if not isinstance(node, Pair):
            return codes[factor]
        keys = Pair.keys(self.combine(node.left, codes), codes[node.right])
        return self.levels[factor].code(keys, grow=False)

    def shares(self, squares: np.ndarray) -> dict[int, np.ndarray]:
        """Return each category's weight by level, given the columns' weighted sums of squares.

        Levels that only multiply a number, as in `g:x`, are weighed by that number's square.
        """
        shares = {}
        blocks = sorted(
            enumerate(self.design.layout.blocks), key=lambda b: b[1].product == CONSTANT
        )
        for position, (factor, _) in blocks:
            weights = squares[self.starts[position] : self.starts[position + 1]]
            for member, codes in self.cells(factor).items():
                shares[member] = np.bincount(codes, weights) / (weights.sum() or 1)
        return shares

    def _pieces(self, part: Part, position: int, choices: np.ndarray) -> list[str]:
        variable = part.variables[position]
        if (factor := self.design.categories.get(variable)) is None:
            names = [label(variable) + suffix for suffix in self.design.suffixes[variable]]
            return [names[choice] for choice in choices]
        prefix = label(variable) + ("[T." if variable in part.reduced else "[")
        return [f"{prefix}{name}]" for name in self.level_names(factor, choices)]

    @cached_property
    def _orders(self) -> dict[int, np.ndarray]:
        factors = self.design.categories.values()
        return {
            factor: self.design.category(factor).order(self.labels[factor]) for factor in factors
        }

    def _columns(self, part: Part) -> _PartColumns:
        design = self.design
        if part.factor == CONSTANT:
            shape = [len(design.suffixes[variable]) for variable in part.variables]
            return _PartColumns(part, _grid(shape), np.array(part.products))
        factors = {v: design.categories[v] for v in part.variables if v in design.categories}
        if design.recipe.every_level:
            codes = self.cells(part.factor)
        else:
            orders = {f: self._orders[f][v in part.reduced :] for v, f in factors.items()}
            grid = _grid([len(order) for order in orders.values()])
            codes = {f: order[row] for (f, order), row in zip(orders.items(), grid, strict=True)}
        level = self.combine(part.factor, codes).astype(np.int64)

        numeric = [variable for variable in part.variables if variable not in factors]
        components = _grid([len(design.suffixes[variable]) for variable in numeric])
        cell, product = _grid([len(level), len(part.products)])
        choices, ranks = [], []
        for variable in part.variables:
            if (factor := factors.get(variable)) is None:
                choices.append(components[numeric.index(variable)][product])
                ranks.append(choices[-1])
            else:
                choices.append(codes[factor][cell])
                ranks.append(np.argsort(self._orders[factor])[choices[-1]])
        blocks = [design.layout.blocks.index(Block(part.factor, row)) for row in part.products]
        index = np.where(level[cell] < 0, -1, self.starts[blocks][product] + level[cell])
        order = np.lexsort(ranks)  # the first variable moves fastest
        return _PartColumns(part, np.array(choices, np.int32)[:, order], index[order])


def _grid(shape: Sequence[int]) -> np.ndarray:
    """Return (len(shape), prod(shape)) positions, the first moving fastest."""
    if len(shape) == 1:
        return np.arange(shape[0])[None]
    return np.indices(shape[::-1]).reshape(len(shape), prod(shape))[::-1]

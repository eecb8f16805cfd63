"""The parts of a design that a model left out. Its predictions do not read their columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tallfit_service.design.category import Pair
from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design
from tallfit_service.design.encoder import Encoder
from tallfit_service.design.expression import Column, Expression, columns_in, required_columns
from tallfit_service.design.levels import Levels
from tallfit_service.design.rows import Rows
from tallfit_service.stats.batch import CONSTANT


@dataclass(frozen=True)
class Unused:
    products: frozenset[int] = frozenset()  # rows of the dense block
    factors: frozenset[int] = frozenset()

    @classmethod
    def of(cls, coding: Coding, needed: np.ndarray) -> Unused:
        """`needed` marks, in layout order, the columns that bear on a prediction."""
        design, starts = coding.design, coding.starts
        products, factors = set(np.flatnonzero(needed[: starts[0]]).tolist()), {*design.absorbed}
        for block, start, stop in zip(design.layout.blocks, starts, starts[1:], strict=False):
            if needed[start:stop].any():
                products.add(block.product)
                factors.add(block.factor)
        for factor, node in reversed(list(enumerate(design.factors))):
            if factor in factors and isinstance(node, Pair):
                factors |= {node.left, node.right}
        in_terms = {design.categories[v] for v in design.recipe.variables if v in design.categories}
        in_terms |= {f for f, node in enumerate(design.factors) if isinstance(node, Pair)}
        return cls(
            frozenset(range(len(design.products))) - products - {CONSTANT},
            frozenset(in_terms - factors),
        )

    @classmethod
    def by_all(cls, parts: Iterable[Unused]) -> Unused:
        products, factors = zip(*((part.products, part.factors) for part in parts), strict=True)
        return cls(frozenset.intersection(*products), frozenset.intersection(*factors))

    def to_json(self) -> dict[str, list[int]]:
        return {"products": sorted(self.products), "factors": sorted(self.factors)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Sequence[int]] | None) -> Unused:
        return cls(frozenset(stored["products"]), frozenset(stored["factors"])) if stored else cls()

    def rest(self, design: Design) -> list[Expression]:
        """Return what a prediction still computes from the rows."""
        products = (p for row, p in enumerate(design.products) if row not in self.products)
        used = {variable for product in products for variable, _ in product}
        used |= {v for v, factor in design.categories.items() if factor not in self.factors}
        recipe = design.recipe
        return [
            *(variable for variable in recipe.variables if variable in used),
            *(variable for term in recipe.absorbed for variable in term),
            *([recipe.offset] if recipe.offset else []),
        ]

    def inputs(self, design: Design) -> list[str]:
        return columns_in(*self.rest(design))


class ModelEncoder(Encoder):
    """Gives unused products the value 0 and unused factors the code 0, whatever the rows hold."""

    def __init__(self, design: Design, levels: Sequence[Levels], unused: Unused) -> None:
        super().__init__(design, levels)
        rest = unused.rest(design)
        self.required_inputs = required_columns(*rest)
        self.pool_codes = {f: c for f, c in self.pool_codes.items() if f not in unused.factors}
        self._derived = [entry for entry in self._derived if entry[0] not in unused.products]
        self._multi = [factor for factor in self._multi if factor not in unused.factors]
        self._skipped |= unused.factors
        self._zeros = sorted(unused.products)
        # A bare column may be unused alone, and still be part of a product that is used.
        bare = {variable.name for variable in rest if isinstance(variable, Column)}
        self._read = [row for row, name in enumerate(design.plain) if name in bare]
        self._names = [design.plain[row] for row in self._read]
        self._kinds = [design.plain_kinds[row] for row in self._read]

    def _fill_plain(self, rows: Rows, dense: np.ndarray) -> list[int]:
        if not self._zeros:
            return super()._fill_plain(rows, dense)
        dense[self._zeros] = 0
        if not self._read:
            return []
        values = np.empty((len(self._read), rows.count))
        dirty = rows.fill(self._names, self._kinds, values)
        dense[self._read] = values
        return [self._read[row] for row in dirty]

"""What the columns of a design stand for, in a form that can be stored and compared."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallfit_service.design.category import Category, Pair
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import Call, Expression, columns_in, source, walk
from tallfit_service.design.levels import Labels
from tallfit_service.stats.batch import CONSTANT, Block, Layout


def digest(*values: object) -> str:
    """Name some plain values, whose `repr` must tell all about them."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def meaning(recipe: Recipe, node: Expression | None) -> str:
    """Return the same text for two expressions only if they give the same values on any rows."""
    if node is None:
        return ""
    types = [recipe.types[name] for name in columns_in(node)]
    state = [recipe.state.get(source(call)) for call in walk(node) if isinstance(call, Call)]
    fills = [recipe.fills.get(source(part)) for part in walk(node)] if recipe.fills else []
    return digest(source(node), types, state, fills if any(f is not None for f in fills) else [])


def category_meaning(recipe: Recipe, category: Category) -> str:
    """The reference level is no part of it: every level has its column in the layout."""
    return digest(meaning(recipe, category.value), category.grouping, category.nullable)


@dataclass(frozen=True)
class Signature:
    layout: Layout
    products: tuple[str, ...]
    factors: tuple[str | tuple[int, int], ...]  # a category's meaning, or the two of a pair

    @classmethod
    def of(cls, design: Design) -> Signature:
        recipe = design.recipe
        numbers = {variable: meaning(recipe, variable) for variable in design.suffixes}
        products = ["*".join(sorted(f"{numbers[v]}.{k}" for v, k in p)) for p in design.products]
        factors: list[str | tuple[int, int]] = []
        seen = Counter[str]()  # g and C(g) mean the same, but are two factors
        for factor in design.factors:
            if isinstance(factor, Pair):
                factors.append((factor.left, factor.right))
            else:
                seen[name := category_meaning(recipe, factor)] += 1
                factors.append(f"{name}.{seen[name]}")
        return cls(design.layout, tuple(products), tuple(factors))

    def within(self, other: Signature) -> Places:
        """Find this design's products, factors and blocks among another's."""
        rows = {name: row for row, name in enumerate(other.products)}
        products = [rows.get(name) for name in self.products]
        known = {factor: position for position, factor in enumerate(other.factors)}
        factors: list[int | None] = []
        swapped = set()
        for position, factor in enumerate(self.factors):
            if isinstance(factor, str):
                factors.append(known.get(factor))
            elif (pair := (factors[factor[0]], factors[factor[1]])) in known:
                factors.append(known[pair])
            else:
                factors.append(known.get(pair[::-1]))  # type: ignore[arg-type]
                swapped.add(position)
        held = {block: position for position, block in enumerate(other.layout.blocks)}
        blocks = [
            held.get(Block(factors[f], CONSTANT if row == CONSTANT else products[row]))  # type: ignore[arg-type]
            for f, row in self.layout.blocks
        ]
        return Places(products, factors, blocks, frozenset(swapped))


class Places(NamedTuple):
    """Where the other design has each of one design's parts; None for those that it lacks."""

    products: list[int | None]
    factors: list[int | None]
    blocks: list[int | None]
    swapped: frozenset[int]  # pairs whose two sides it has the other way round

    @property
    def is_complete(self) -> bool:
        return None not in (*self.products, *self.factors, *self.blocks)

    def labels(self, factor: int, theirs: Labels) -> Labels:
        """Restate the labels of the other design's factor as labels of this one's."""
        if factor not in self.swapped:
            return theirs
        left, right = Pair.split(theirs)
        return Pair.keys(right, left.astype(np.int64))

"""The table of a model's absorbed effects."""

import numpy as np

from tallfit_service.design.expression import label
from tallfit_service.model.linear import Linear
from tallfit_service.model.tables import Table
from tallfit_service.stats.batch import CONSTANT, Block


def absorbed_effects(linear: Linear) -> Table:
    """The first factor's effects hold the intercept; each other's have a weighted mean of zero."""
    coding, design = linear.coding, linear.coding.design
    factors: list[str] = []
    levels: list[str] = []
    effects: list[np.ndarray] = []
    rest = linear.intercept
    for factor in reversed(design.absorbed):
        block = design.layout.blocks.index(Block(factor, CONSTANT))
        own = slice(*coding.starts[block : block + 2])
        shares, mean = linear.centre[own], linear.centre[own] @ linear.effects[own]
        rest += mean
        values = linear.effects[own] - mean + (rest if factor == design.absorbed[0] else 0)
        cells = coding.cells(factor)
        ranks = [
            np.argsort(design.category(m).order(coding.labels[m]))[c] for m, c in cells.items()
        ]
        order = np.lexsort(ranks[::-1])
        names = zip(
            *(coding.level_names(m, codes[order]) for m, codes in cells.items()), strict=True
        )
        factors[:0] = [":".join(label(design.category(m).value) for m in cells)] * len(order)
        levels[:0] = map(":".join, names)
        effects.insert(0, np.where(shares > 0, values, np.nan)[order])
    return {"factor": factors, "level": levels, "effect": np.concatenate(effects)}

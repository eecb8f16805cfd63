"""The curve that each basis of one variable adds to the linear predictor, as R's `termplot`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.bases import Basis
from tallfit_service.design.bases.fourier import Fourier
from tallfit_service.design.bases.polynomials import Polynomial
from tallfit_service.design.bases.splines import Steps
from tallfit_service.design.design import Design
from tallfit_service.design.expression import label
from tallfit_service.model.contrasts import Contrasts, in_model_order
from tallfit_service.model.linear import Linear
from tallfit_service.model.tables import Table
from tallfit_service.stats.batch import CONSTANT, Block

POINTS = 201
MAX_BASES = 48
MAX_LEVELS = 6  # of a category that a basis is crossed with: the most frequent get curves


@dataclass(frozen=True)
class _Curves:
    term: str
    basis: Basis
    rows: list[int]  # of the dense block
    factor: int  # the category that has a curve for each level, or CONSTANT


def has_curves(design: Design) -> bool:
    return bool(design.bases and _curves(design))


def partial_effects(linear: Linear, contrasts: Contrasts | None) -> Table:
    """Each basis is taken about its columns' means. `contrasts` adds pointwise 95% limits."""
    names = ("term", "variable", "level", "x", "effect", "lower", "upper")
    table: dict[str, list[Any]] = {name: [] for name in names}
    for curves in _curves(linear.coding.design)[:MAX_BASES]:
        means = linear.centre[curves.rows]
        if not len(x := _grid(curves.basis, means)):
            continue
        columns = curves.basis(x).T - means  # (points, columns of the basis)
        for level, places in _levels(curves, linear):
            # A level's curve is the basis's own coefficients plus those of its interaction.
            rows = sum(_spread(columns, at, len(linear.effects)) for at in places)
            effect, lower, upper = rows @ linear.effects, *np.full((2, len(x)), np.nan)
            if contrasts:
                found = contrasts.estimate([], in_model_order(linear.coding, rows), 0.95)
                lower, upper = found.lower, found.upper
            labels = curves.term, label(curves.basis.arguments[0]), level
            values: list[Any] = [*([text] * len(x) for text in labels), x, effect, lower, upper]
            for name, column in zip(names, values, strict=True):
                table[name].extend(column)
    return {name: table[name] if name in names[:3] else np.array(table[name]) for name in names}


def _curves(design: Design) -> list[_Curves]:
    """Return each basis crossed with one category, and each other that is a term by itself."""
    found = []
    for part in design.parts:
        numeric = [variable for variable in part.variables if variable in design.suffixes]
        basis = design.bases.get(numeric[0]) if len(numeric) == 1 else None
        if basis and len(basis.arguments) == 1 and len(part.variables) <= 2:
            term = design.term_labels[part.term]
            found.append(_Curves(term, basis, list(part.products), part.factor))
    crossed = {curves.basis for curves in found if curves.factor != CONSTANT}
    return [curves for curves in found if curves.factor != CONSTANT or curves.basis not in crossed]


def _grid(basis: Basis, means: np.ndarray) -> np.ndarray:
    """Return points over the range that was fitted, as far as the model knows it."""
    ends = basis.state
    if isinstance(basis, Fourier):
        ends = np.array([0, basis.options.positive("period")])
    elif isinstance(basis, Polynomial) and basis.needs:
        ends = basis.state[1 + 2 * len(means) :]
    elif isinstance(basis, Polynomial) and len(means) > 1:  # raw powers: two sd about the mean
        ends = means[0] + np.array([-2, 2]) * np.sqrt(max(means[1] - means[0] ** 2, 0))
    elif isinstance(basis, Steps):
        margin = np.ptp(ends) / len(ends) or 1.0
        ends = np.array([ends.min() - margin, ends.max() + margin])
    return np.linspace(ends.min(), ends.max(), POINTS) if len(set(ends)) > 1 else np.empty(0)


def _levels(curves: _Curves, linear: Linear) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield each curve's level, and the places of its coefficients in layout order."""
    own, coding, factor = np.array(curves.rows), linear.coding, curves.factor
    if factor == CONSTANT:
        yield "", [own]
        return
    blocks = coding.design.layout.blocks
    starts = coding.starts[[blocks.index(Block(factor, row)) for row in curves.rows]]
    codes = coding.design.category(factor).order(coding.labels[factor])
    sizes = np.abs(linear.centre[starts[:, None] + codes]).sum(axis=0)
    codes = codes[np.sort(np.argsort(-sizes, kind="stable")[:MAX_LEVELS])]
    for name, code in zip(coding.level_names(factor, codes), codes, strict=True):
        yield name, [own, starts + code]


def _spread(columns: np.ndarray, places: np.ndarray, width: int) -> sp.csr_array:
    """Return the columns at these places of a matrix that is otherwise empty."""
    bounds = np.arange(len(columns) + 1) * len(places)
    entries = columns.ravel(), np.tile(places, len(columns)), bounds
    return sp.csr_array(entries, (len(columns), width))

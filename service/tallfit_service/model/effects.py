"""What each level of a category does to the response."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.design.expression import Column, columns_in, label, walk
from tallfit_service.design.types import Kind
from tallfit_service.errors import InvalidArgument, suggestion
from tallfit_service.model.contrasts import Contrasts, Estimates, in_model_order
from tallfit_service.model.linear import Linear
from tallfit_service.model.retransform import logarithm_of
from tallfit_service.stats.families import FAMILIES


@dataclass(frozen=True)
class Effects:
    reference: str
    levels: Estimates  # named by level


def level_effects(
    contrasts: Contrasts,
    linear: Linear,
    means: np.ndarray,
    family: str,
    term: str,
    relative: bool,
    level: float,
) -> Effects:
    """Compare the mean row with every row moved to a level, and with every row at the reference."""
    coding = linear.coding
    if (flag := _flag(coding, term)) is not None:
        reference, names, possible = "False", ["True"], np.ones(2, bool)
        moves = sp.csr_array(
            ([-means[flag], 1 - means[flag]], ([0, 1], [flag, flag])), (2, len(means))
        )
    else:
        factor = _factor(coding, term)
        order = coding.design.category(factor).order(coding.labels[factor])
        # A level whose rows were all set aside cannot be the reference.
        order = order[np.argsort(coding.shares(np.abs(means))[factor][order] == 0, kind="stable")]
        reference, *names = coding.level_names(factor, order)
        moves, possible = _moves(coding, means, factor, order)
    differences = in_model_order(coding, moves[1:] - moves[np.zeros(len(names), np.intp)])
    found = contrasts.estimate(names, differences, level, possible=possible[1:] & possible[0])
    recipe = coding.design.recipe
    logarithm = logarithm_of(recipe.response) if family == "gaussian" else None
    if family == "gaussian" and not relative:
        return Effects(reference, found)
    if relative and (family in ("poisson", "gamma") or (logarithm and not logarithm.added)):
        return Effects(reference, _as_ratios(found, logarithm.rate if logarithm else 1.0))
    if logarithm or (recipe.offset and family in ("gaussian", "binomial")):
        message = "With an offset or log1p, the reference has no one mean to compare with."
        raise InvalidArgument(message, "BAD_OPTION", "relative")

    # The delta method, on the scale of the response.
    at_reference = means + moves[[0]].toarray()[0]
    row = in_model_order(coding, sp.csr_array(at_reference[None])).toarray()
    row[0, 0] = recipe.intercept
    base = linear.level + (at_reference - linear.centre) @ linear.effects
    mean, slope = _mean_and_slope(family, base + np.append(0, np.nan_to_num(found.estimates)))
    values = np.where(np.isnan(found.estimates), np.nan, mean[1:] - mean[0])
    gradients = slope[1:, None] * (row + differences.toarray()) - slope[0] * row
    if relative:
        if not mean[0]:
            message = f"The mean at the reference {reference!r} is 0, so there is no lift over it."
            raise InvalidArgument(message, "BAD_OPTION", "relative")
        lifts = np.nan_to_num(values / mean[0])
        gradients = (gradients - lifts[:, None] * slope[0] * row) / mean[0]
        values /= abs(mean[0])
    return Effects(
        reference, contrasts.described(names, values, contrasts.errors(gradients), level)
    )


def _mean_and_slope(family: str, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = FAMILIES[family].mean(eta)
    return mean, {"gaussian": np.ones(len(eta)), "binomial": mean * (1 - mean)}.get(family, mean)


def _as_ratios(logs: Estimates, rate: float) -> Estimates:
    assert not (logs.lower is None or logs.upper is None or logs.standard_errors is None)
    lift, lower, upper = (np.expm1(rate * v) for v in (logs.estimates, logs.lower, logs.upper))
    errors = rate * (1 + lift) * logs.standard_errors
    return replace(logs, estimates=lift, standard_errors=errors, lower=lower, upper=upper)


def _flag(coding: Coding, term: str) -> int | None:
    """Return the place of a boolean column that is a term and in no interaction."""
    design, name = coding.design, term.replace("`", "")
    uses = [own for own in design.recipe.terms if name in columns_in(*own)]
    is_flag = uses == [(Column(name),)] and design.recipe.types[name].kind is Kind.BOOLEAN
    return design.plain.index(name) if is_flag else None


def _factor(coding: Coding, term: str) -> int:
    design = coding.design
    used = {v: design.categories[v] for v in design.recipe.variables if v in design.categories}
    known = {label(design.category(f).value): f for f in used.values()}
    known |= {label(variable): factor for variable, factor in used.items()}
    if (factor := known.get(term.replace("`", ""))) in design.layout.multi:
        raise InvalidArgument(f"{term} is a list, so it has no reference.", "UNKNOWN_TERM", "term")
    if factor is None:
        hint = suggestion(term, known) or " For a number or a flag, fit it as C(...)."
        raise InvalidArgument(f"The model has no category {term!r}.{hint}", "UNKNOWN_TERM", "term")
    value = design.category(factor).value
    for variable in design.recipe.variables:
        if used.get(variable) != factor and value in walk(variable):
            message = (
                f"{label(variable)} also changes with {label(value)}, so the category's terms are "
                "not its whole effect. Use estimate, or write the interaction with the category."
            )
            raise InvalidArgument(message, "NOT_ESTIMABLE", "term")
    return factor


def _moves(
    coding: Coding, means: np.ndarray, factor: int, order: np.ndarray
) -> tuple[sp.csr_array, np.ndarray]:
    """Return what moving every row to each level adds to the columns' means, and if it can be done:
    not where some rows would land in a combination of levels that the fit never saw."""
    rows, columns, values = [], [], []
    possible = np.ones(len(order), bool)
    for start, (own, _) in zip(coding.starts, coding.design.layout.blocks, strict=False):
        if factor not in (cells := coding.cells(own)):
            continue
        sources = start + np.arange(coding.sizes[own])
        for row, code in enumerate(order):
            targets = coding.combine(own, cells | {factor: np.full(len(sources), code)})
            possible[row] &= (targets >= 0).all()
            change = (
                np.bincount(np.maximum(targets, 0), means[sources], len(sources)) - means[sources]
            )
            rows += [np.full(len(sources), row)]
            columns += [sources]
            values += [change]
    places = np.concatenate(rows), np.concatenate(columns)
    return sp.csr_array((np.concatenate(values), places), (len(order), len(means))), possible

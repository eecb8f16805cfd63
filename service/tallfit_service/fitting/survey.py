"""The passes that find what a design must know before it can encode a row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tallfit_service.design.category import Category
from tallfit_service.design.design import Design, Recipe, is_surveyed
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    required_columns,
    source,
    walk,
)
from tallfit_service.design.formula import Term
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.grouping import POOL
from tallfit_service.design.types import TEXTUAL
from tallfit_service.engine.passes import Passes
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.notices import counted, listed
from tallfit_service.fitting.pooling import frequent_labels
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.survey_pass import AboutLabels, AboutNumber, Question, ask, is_null
from tallfit_service.model.notice import Notice
from tallfit_service.stats.survey import Needs, Profile


def surveyed(recipe: Recipe, passes: Passes, spec: FitSpec) -> Design:
    """Find scales, knots, means to impute and levels to pool: one pass for each depth of calls."""
    design = Design(recipe)
    gaps = _gaps(design)
    while True:
        calls, fills, pools = _open_calls(design), _open_fills(design), _open_pools(design)
        questions: list[Question] = [question for asked in calls.values() for question in asked]
        if not (questions := [*questions, *fills, *gaps.values(), *map(AboutLabels, pools)]):
            return design
        answers = ask(design, passes, questions)
        state = {source(c): _freeze(design, c, [answers[q] for q in qs]) for c, qs in calls.items()}
        means = {source(q.node): _finite(q.node, [answers[q].mean])[0] for q in fills}
        unpooled = {
            source(c.variable): frequent_labels(design, passes, c, answers[AboutLabels(c)])
            for c in pools
        }
        with_nulls = [name for name, q in gaps.items() if _has_nulls(q.node, answers[q])]
        recipe = replace(
            recipe,
            terms=_with_indicators(recipe.terms, with_nulls),
            state={**recipe.state, **state},
            fills={**recipe.fills, **means},
            unpooled={**recipe.unpooled, **unpooled},
        )
        design, gaps = Design(recipe), {}


def about_survey(design: Design) -> Iterator[Notice]:
    terms = set(design.recipe.terms)
    if names := [name for name in design.imputed if (_indicator(name),) in terms]:
        done = f"Filled nulls with the mean, and added an indicator, for: {listed(names)}."
        yield Notice("imputed", done)
    for category in _categories(design):
        if category.grouping.pools:
            kept = f"{category.label} keeps {counted(len(category.grouping.kept), 'level')}"
            yield Notice("pooled", f"{kept}; any other label counts as {POOL}.")


def _is_ready(recipe: Recipe, *nodes: Expression) -> bool:
    calls = (call for node in nodes for call in walk(node) if is_surveyed(call))
    return all(source(call) in recipe.state for call in calls)


def _open_calls(design: Design) -> dict[Call, list[AboutNumber]]:
    """Return the calls that lack their state, and whose arguments have theirs."""
    recipe = design.recipe
    roots = [recipe.response, *recipe.variables, recipe.offset]
    roots += [category.value for category in _categories(design)]
    calls = {
        call: [AboutNumber(call.arguments[0], Needs(ends=True))]
        for root in roots
        if root
        for call in walk(root)
        if is_surveyed(call)
    }
    for basis in design.bases.values():
        if basis.needs:
            calls[basis.call] = [AboutNumber(node, basis.needs) for node in basis.arguments]
    return {
        call: asked
        for call, asked in calls.items()
        if source(call) not in recipe.state and _is_ready(recipe, *(q.node for q in asked))
    }


def _open_fills(design: Design) -> list[AboutNumber]:
    recipe = design.recipe
    return [
        AboutNumber(node, used_rows=True)
        for variable in design.suffixes
        for node in design.arguments(variable)
        if design.is_imputed(node) and source(node) not in recipe.fills and _is_ready(recipe, node)
    ]


def _categories(design: Design) -> list[Category]:
    return [*map(design.category, design.categories.values()), *design.hashed.values()]


def _open_pools(design: Design) -> list[Category]:
    pools = [c for c in _categories(design) if c.grouping.pools and c.grouping.unpooled is None]
    return [category for category in pools if _is_ready(design.recipe, category.value)]


def _freeze(design: Design, call: Call, profiles: list[Profile]) -> list[float]:
    if basis := design.bases.get(call):
        for node, profile in zip(basis.arguments, profiles, strict=True):
            if not profile.count:
                basis.options.refuse(f"{source(node)} is null or not finite in every row.")
            _finite(call, [profile.scatter])
        return _finite(call, basis.freeze(profiles))
    freeze = FUNCTIONS[call.function].freeze
    assert freeze is not None
    return _finite(call, freeze(profiles[0]))


def _finite(node: Expression, state: list[float]) -> list[float]:
    if not np.isfinite(state).all():
        message = f"In {source(node)}, the values are so large that their sums overflow."
        raise InvalidArgument(message, "NOT_FINITE", "formula")
    return [float(value) for value in state]


def _gaps(design: Design) -> dict[str, AboutNumber]:
    """Ask which columns of numeric terms have nulls. For a category, null is a level instead."""
    gaps = {}
    for name in required_columns(*design.suffixes):
        if name in design.imputed:  # a number shows its own nulls, at no cost
            node = _indicator(name) if design.recipe.types[name].kind in TEXTUAL else Column(name)
            gaps[name] = AboutNumber(node, used_rows=True)
    return gaps


def _indicator(column: str) -> Expression:
    return Call("I", (is_null(column),))


def _has_nulls(node: Expression, profile: Profile) -> bool:
    return (profile.nulls if isinstance(node, Column) else profile.mean) > 0


def _with_indicators(terms: tuple[Term, ...], columns: list[str]) -> tuple[Term, ...]:
    return tuple(sorted(dict.fromkeys([*terms, *((_indicator(c),) for c in columns)]), key=len))

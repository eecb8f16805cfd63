"""The passes that find what a design must know before it can encode a row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.design.category import MAX_LEVELS, Category
from tallfit_service.design.design import Design, Recipe, is_surveyed
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    Operation,
    required_columns,
    source,
    walk,
)
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.types import NUMERIC, TEMPORAL
from tallfit_service.engine.passes import Passes
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.notices import no_rows
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.label_counts import LAST_HASH, MAX_LABELS, LabelCounts
from tallfit_service.stats.survey import Needs, Profile

MAX_COUNTING_PASSES = 32
_USED = "used"  # marks the rows that the fit will not drop


@dataclass(frozen=True)
class _Number:
    """A question about a numeric expression; the answer is a Profile."""

    node: Expression
    needs: Needs = field(default_factory=Needs)
    used_rows: bool = False  # otherwise, as in R, a null in another column hides no value


@dataclass(frozen=True)
class _Labels:
    """A question about a category's labels, from one hash on; the answer is LabelCounts."""

    node: Expression
    first: int = 0


_Question = _Number | _Labels


def surveyed(recipe: Recipe, passes: Passes, spec: FitSpec) -> Design:
    """Find scales, knots, means to impute and levels to pool: one pass for each depth of calls."""
    design = Design(recipe)
    unchecked = design.imputed
    while True:
        recipe = design.recipe
        calls, fills, pools = _open_calls(design), _open_fills(design), _open_pools(design)
        gaps = {
            name: _Number(_countable(recipe, name), used_rows=True)
            for name in _numeric(design, unchecked)
        }
        questions: list[_Question] = [question for asked in calls.values() for question in asked]
        questions += [*fills, *gaps.values(), *(_Labels(category.value) for category in pools)]
        if not questions:
            return design
        answers = _ask(design, passes, questions)
        state = {source(c): _freeze(design, c, [answers[q] for q in qs]) for c, qs in calls.items()}
        means = {source(q.node): _finite(q.node, [answers[q].mean])[0] for q in fills}
        unpooled = {
            source(c.variable): Category.pack(
                _frequent(design, passes, c, answers[_Labels(c.value)])
            )
            for c in pools
        }
        with_nulls = [name for name, q in gaps.items() if _has_nulls(q.node, answers[q])]
        design, unchecked = (
            Design(
                replace(
                    recipe,
                    terms=_with_indicators(recipe, with_nulls),
                    state={**recipe.state, **state},
                    fills={**recipe.fills, **means},
                    unpooled={**recipe.unpooled, **unpooled},
                )
            ),
            [],
        )


def _is_ready(recipe: Recipe, *nodes: Expression) -> bool:
    calls = (call for node in nodes for call in walk(node) if is_surveyed(call))
    return all(source(call) in recipe.state for call in calls)


def _open_calls(design: Design) -> dict[Call, list[_Number]]:
    """Return the calls that lack their state, and whose arguments have theirs."""
    recipe = design.recipe
    roots = [recipe.response, *recipe.variables, recipe.offset]
    roots += [category.value for category in _categories(design)]
    calls = {
        call: [_Number(call.arguments[0], Needs(ends=True))]
        for root in roots
        if root
        for call in walk(root)
        if is_surveyed(call)
    }
    for basis in design.bases.values():
        if basis.needs:
            calls[basis.call] = [_Number(node, basis.needs) for node in basis.arguments]
    return {
        call: asked
        for call, asked in calls.items()
        if source(call) not in recipe.state and _is_ready(recipe, *(q.node for q in asked))
    }


def _open_fills(design: Design) -> list[_Number]:
    recipe = design.recipe
    return [
        _Number(node, used_rows=True)
        for variable in design.suffixes
        for node in design.arguments(variable)
        if design.is_imputed(node) and source(node) not in recipe.fills and _is_ready(recipe, node)
    ]


def _categories(design: Design) -> list[Category]:
    return [*map(design.category, design.categories.values()), *design.hashed.values()]


def _open_pools(design: Design) -> list[Category]:
    return [
        category
        for category in _categories(design)
        if category.pools and category.unpooled is None and _is_ready(design.recipe, category.value)
    ]


def _ask(design: Design, passes: Passes, questions: list[_Question]) -> dict[_Question, Any]:
    recipe = design.recipe
    questions = list(dict.fromkeys(questions))
    numbers = [question for question in questions if isinstance(question, _Number)]
    labels = {source(q.node): q.node for q in questions if isinstance(q, _Labels)}
    marks = {f"{name}/known": _known(node) for name, node in labels.items()}
    if labels or any(question.used_rows for question in numbers):
        marks[_USED] = Operation("and", tuple(_known(Column(name)) for name in design.required))
    probe = Design(
        Recipe(
            recipe.types,
            None,
            tuple(dict.fromkeys((question.node,) for question in numbers)),
            where=recipe.where,
            weights=recipe.weights,
            frequency=recipe.frequency,
            missing="keep",
            state=recipe.state,
            hashed={f"{name}/hashes": node for name, node in labels.items()},
            marks=marks,
        )
    )
    rows = {node: row for row, ((node, _),) in enumerate(probe.products)}
    start = partial(Folded, partial(_answer, questions, rows), _merge)
    tally = passes.run(probe, start, progress=Progress("surveying"))
    if tally.value is None:
        raise no_rows(tally.counts)
    return dict(zip(questions, tally.value, strict=True))


def _answer(questions: list[_Question], rows: Mapping[Expression, int], batch: Batch) -> list[Any]:
    counts = np.ones(len(batch)) if batch.frequency is None else batch.frequency
    if batch.weights is not None:  # the fit's own pass refuses a bad weight
        counts = np.where(np.isfinite(batch.weights) & (batch.weights > 0), counts, 0)
    used = counts * batch.extras.get(_USED, 1)
    answers: list[Profile | LabelCounts] = []
    for question in questions:
        if isinstance(question, _Number):
            values = batch.dense[rows[question.node]]
            answers.append(
                Profile.of(values, used if question.used_rows else counts, question.needs)
            )
        else:
            name = source(question.node)
            hashes = batch.extras[f"{name}/hashes"]
            chosen = (used > 0) & batch.extras[f"{name}/known"] & (hashes >= question.first)
            answers.append(
                LabelCounts.of(hashes[chosen], None if batch.frequency is None else used[chosen])
            )
    return answers


def _merge(first: list[Any], second: list[Any]) -> list[Any]:
    return [one.merge(other) for one, other in zip(first, second, strict=True)]


def _known(node: Expression) -> Expression:
    return Operation("not", (Operation("is null", (node,)),))


def _freeze(design: Design, call: Call, profiles: list[Profile]) -> list[float]:
    if basis := design.bases.get(call):
        for node, profile in zip(basis.arguments, profiles, strict=True):
            if not profile.count:
                basis.options.refuse(f"{source(node)} is null or not finite in every row.")
        return _finite(call, basis.freeze(profiles))
    freeze = FUNCTIONS[call.function].freeze
    assert freeze is not None
    return _finite(call, freeze(profiles[0]))


def _finite(node: Expression, state: list[float]) -> list[float]:
    if not np.isfinite(state).all():
        message = f"In {source(node)}, the values are so large that their sums overflow."
        raise InvalidArgument(message, "NOT_FINITE", "formula")
    return [float(value) for value in state]


def _numeric(design: Design, columns: list[str]) -> list[str]:
    """Return the columns that go into a number. For a category, null is a level instead."""
    used = {*required_columns(*design.suffixes)}
    return [name for name in columns if name in used]


def _indicator(column: str) -> Expression:
    return Call("I", (Operation("is null", (Column(column),)),))


def _countable(recipe: Recipe, column: str) -> Expression:
    """Return what shows a column's nulls: itself if it is a number, as it is read anyway."""
    is_number = recipe.types[column].kind in (*NUMERIC, *TEMPORAL)
    return Column(column) if is_number else _indicator(column)


def _has_nulls(node: Expression, profile: Profile) -> bool:
    return (profile.nulls if isinstance(node, Column) else profile.mean) > 0


def _with_indicators(recipe: Recipe, columns: list[str]) -> tuple[tuple[Expression, ...], ...]:
    terms = dict.fromkeys([*recipe.terms, *((_indicator(name),) for name in columns)])
    return tuple(sorted(terms, key=len))


def _frequent(design: Design, passes: Passes, category: Category, found: LabelCounts) -> np.ndarray:
    """Return the hashes of the labels that keep their own level, counting on if there are more."""
    kept, kept_counts = np.empty(0, np.uint64), np.empty(0)
    while True:
        found = found.joined()
        ((hashes, counts),) = found.runs
        enough = counts >= category.min_count
        kept, kept_counts = np.r_[kept, hashes[enough]], np.r_[kept_counts, counts[enough]]
        if category.top:  # of equal counts, the lower hash stays
            best = np.argsort(-kept_counts, kind="stable")[: category.top]
            kept, kept_counts = kept[best], kept_counts[best]
        name = source(category.value)
        if len(kept) > MAX_LEVELS:
            problem = f"more than {MAX_LEVELS:,} levels have that many rows. Raise min_count"
        elif found.last < LAST_HASH // MAX_COUNTING_PASSES:
            most = MAX_LABELS * MAX_COUNTING_PASSES
            problem = f"{name} has more than {most:,} distinct values, too many to count"
        elif found.last == LAST_HASH:
            return np.sort(kept)
        else:
            question = _Labels(category.value, found.last + 1)
            found = _ask(design, passes, [question])[question]
            continue
        message = f"In {source(category.variable)}, {problem}; C({name}, hash=n) has no such limit."
        raise InvalidArgument(message, "TOO_MANY_LEVELS", "formula")

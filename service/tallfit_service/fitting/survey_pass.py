"""One pass that answers questions about numbers and labels, reading only their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.design.category import Category
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.evaluate import Evaluator
from tallfit_service.design.expression import Column, Expression, Operation, columns_in
from tallfit_service.design.rows import Rows
from tallfit_service.engine.passes import Passes
from tallfit_service.fitting.notices import no_rows
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.label_counts import LabelCounts
from tallfit_service.stats.survey import Needs, Profile

_USED = "used"  # marks the rows that the fit will not drop


@dataclass(frozen=True)
class AboutNumber:
    """The answer is a Profile."""

    node: Expression
    needs: Needs = field(default_factory=Needs)
    used_rows: bool = False  # otherwise, as in R, a null in another column hides no value


@dataclass(frozen=True)
class AboutLabels:
    """The answer is LabelCounts, over the rows that the fit will use."""

    category: Category
    first_hash: int = 0


type Question = AboutNumber | AboutLabels


def ask(design: Design, passes: Passes, questions: Sequence[Question]) -> dict[Question, Any]:
    recipe, questions = design.recipe, list(dict.fromkeys(questions))
    numbers = [question for question in questions if isinstance(question, AboutNumber)]
    categories = {k: q.category for k, q in enumerate(questions) if isinstance(q, AboutLabels)}
    # A mark on each category's columns has them read.
    marks = {f"null/{c}": is_null(c) for c in columns_in(*(c.value for c in categories.values()))}
    if design.required and (categories or any(question.used_rows for question in numbers)):
        marks[_USED] = Operation("not", (Operation("or", tuple(map(is_null, design.required))),))
    probe = Design(
        Recipe(
            recipe.types,
            None,
            tuple(dict.fromkeys((question.node,) for question in numbers)),
            intercept=False,
            where=recipe.where,
            weights=recipe.weights,
            frequency=recipe.frequency,
            missing="keep",
            state=recipe.state,
            marks=marks,
        )
    )
    rows = {node: row for row, ((node, _),) in enumerate(probe.products)}
    start: Any = partial(Folded, partial(_answer, questions, rows), _merge)
    with passes.adjusting(partial(_with_occurrences, categories, probe.evaluator)):
        tally = passes.run(probe, start, progress=Progress("surveying"))
    if tally.value is None:
        raise no_rows(tally.counts)
    return dict(zip(questions, tally.value, strict=True))


def is_null(column: str) -> Expression:
    return Operation("is null", (Column(column),))


def _with_occurrences(
    categories: Mapping[int, Category], evaluator: Evaluator, batch: Batch, rows: Rows
) -> Batch:
    found = dict(batch.extras)
    with np.errstate(all="ignore"):
        for k, category in categories.items():
            found[f"rows/{k}"], found[f"hashes/{k}"] = category.occurrences(rows, evaluator)
    return replace(batch, extras=found)


def _answer(questions: list[Question], rows: Mapping[Expression, int], batch: Batch) -> list[Any]:
    counts = np.ones(len(batch))
    if batch.frequency is not None:  # a bad one must get through: the fit's own pass refuses it
        np.ceil(
            batch.frequency, out=counts, where=(batch.frequency > 0) & (batch.frequency < np.inf)
        )
    if batch.weights is not None:
        counts[np.isnan(batch.weights) | (batch.weights == 0)] = 0
    used = counts * batch.extras.get(_USED, 1)
    answers: list[Profile | LabelCounts] = []
    for k, question in enumerate(questions):
        if isinstance(question, AboutNumber):
            values = batch.dense[rows[question.node]]
            answers.append(
                Profile.of(values, used if question.used_rows else counts, question.needs)
            )
        else:
            hashes, times = batch.extras[f"hashes/{k}"], used[batch.extras[f"rows/{k}"]]
            chosen = (times > 0) & (hashes >= question.first_hash)
            answers.append(
                LabelCounts.of(hashes[chosen], None if batch.frequency is None else times[chosen])
            )
    return answers


def _merge(first: list[Any], second: list[Any]) -> list[Any]:
    return [one.merge(other) for one, other in zip(first, second, strict=True)]

"""The values that a family's response may take, and the coding of a two-level label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tallfit_service.design import arrow
from tallfit_service.design.category import Category
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import Literal, Operation, Scalar, Values, label, source
from tallfit_service.design.levels import Labels, Levels, take
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.rows import Rows
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import NUMERIC, Kind
from tallfit_service.engine.passes import Passes
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.questions import Question
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import FAMILIES

KNOWN_LABEL = "known_label"  # the mark of rows whose label is one of the two


def bind_response(recipe: Recipe, passes: Passes, spec: FitSpec) -> Recipe:
    """Code a binomial label as R does: its first level in order is 0, and the other is 1."""
    if spec.family != "binomial" or recipe.response is None:
        return recipe
    if (category := Category.of(recipe.response, Checker(recipe.types))) is None:
        return recipe
    if category.type.kind not in (Kind.TEXT, *NUMERIC):
        raise _refusal(category.label, f"is a {category.type.kind}, which cannot be a label.")
    options = {name: getattr(recipe, name) for name in ("where", "weights", "frequency")}
    probe = Design(Recipe(recipe.types, None, ((recipe.response,),), **options))
    start = partial(Folded, len, max)  # only the labels are wanted
    question, progress = partial(Question.of, "labels", probe), Progress("surveying")
    tally = passes.run(probe, start, limit=_TwoLabels(), progress=progress, question=question)
    labels = _in_order(category, tally.labels[0]) if tally.counts.kept else ()
    if len(labels) < 2 and passes.sample is not None and passes.sample < passes.rows:
        return replace(recipe, response=Operation("is null", (category.value,)))  # a dry run's
    if not tally.counts.kept:
        raise notices.no_rows(tally.counts)
    if len(labels) < 2:
        raise _refusal(category.label, f"has only the label {labels[0]!r}, and needs two.")
    return replace(
        recipe,
        response=Operation("==", (category.value, Literal(labels[1]))),
        marks={**recipe.marks, KNOWN_LABEL: Operation("in", (category.value, Values(labels)))},
    )


def check_labels(design: Design, rows: Rows) -> None:
    """Refuse new rows whose label is neither of the two that the model was fitted to."""
    if not isinstance(mark := design.recipe.marks.get(KNOWN_LABEL), Operation):
        return
    if len(strangers := np.flatnonzero(design.evaluator.floats(mark, rows) == 0)):
        node, labels = mark.operands
        if design.evaluator.kind(node) is Kind.TEXT:
            text = design.evaluator.text(node, rows)
            (value,) = arrow.to_texts(take(text.labels, text.indices[strangers[:1]]))
        else:
            value = f"{design.evaluator.floats(node, rows)[strangers[0]]:.12g}"
        problem = f"has the label {value!r}{rows.place}, but the model knows only {source(labels)}."
        raise _refusal(label(node), problem)


@dataclass(frozen=True)
class ResponseCheck:
    """Call it on the workers with each batch, in the first pass over all rows."""

    family: str
    name: str
    takes_rates: bool

    @classmethod
    def of(cls, recipe: Recipe, family: str) -> ResponseCheck:
        assert recipe.response is not None
        return cls(family, source(recipe.response), recipe.weights is not None)

    def __call__(self, batch: Batch) -> Batch:
        family, y = FAMILIES[self.family], batch.response
        binary = self.family == "binomial" and not self.takes_rates
        allowed = (y == 0) | (y == 1) if binary else family.allows(y)
        if allowed.all():
            return batch
        value = float(y[allowed.argmin()])
        if binary and 0 < value < 1:
            advice = "For a rate, give its number of trials as weights."
        elif self.family == "binomial":
            advice = (
                f"For two other numbers write C({self.name}); for a count of successes write "
                f'I({self.name} / trials) with weights="trials".'
            )
        elif self.family == "gamma" and value == 0:
            advice = 'For a response with zeros, use family="poisson".'
        else:
            relation = ">" if self.family == "gamma" else ">="
            advice = f'To leave such rows out, add where="{self.name} {relation} 0".'
        domain = "0 or 1" if binary else family.domain
        problem = f"has the value {value:.12g}, but a {self.family} response must be {domain}."
        raise _refusal(self.name, f"{problem} {advice}")


class _TwoLabels(WidthLimit):
    """Stops the pass at the third label, however many the column has."""

    def check(self, design: Design, levels: Sequence[Levels], nbytes: int) -> None:
        if len(levels[0]) > 2:
            category = design.category(0)
            found = category.names(take(levels[0].labels, np.arange(min(len(levels[0]), 5))))
            example = Operation("==", (category.value, Literal(_scalar(category, found[0]))))
            raise _refusal(
                label(category.value),
                f"must have two labels, but has at least {', '.join(map(repr, found))}. Keep two "
                f"with where, or name the success, as in I({source(example)}).",
            )


def _in_order(category: Category, labels: Labels) -> tuple[Scalar, ...]:
    names = category.names(take(labels, category.order(labels)))
    return tuple(_scalar(category, name) for name in names)


def _scalar(category: Category, name: str) -> Scalar:
    match category.type.kind:
        case Kind.BOOLEAN:
            return name == "True"
        case Kind.INTEGER:
            return int(name)
        case Kind.NUMBER:
            return float(name)
    return name


def _refusal(name: str, problem: str) -> InvalidArgument:
    return InvalidArgument(f"The response {name} {problem}", "BAD_RESPONSE", "formula")

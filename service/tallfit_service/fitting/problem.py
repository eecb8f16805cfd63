"""From a request to a problem: the files fixed, the formula bound to them, and passes on tap."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tallfit_service.data.dataset import Dataset
from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.encoder import RowCounts, empty_levels
from tallfit_service.design.expression import Column, Expression, columns_in, label, source
from tallfit_service.design.formula import parse_formula
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.parser import parse_expression
from tallfit_service.design.typecheck import fix_dates
from tallfit_service.engine.cluster import Cluster
from tallfit_service.engine.passes import Passes, footers_of
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.notice import Notice
from tallfit_service.progress import Monitor, Progress
from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.accumulator import Accumulator, Folded, S
from tallfit_service.stats.survey import Survey


@dataclass
class Problem:
    spec: FitSpec
    design: Design
    passes: Passes
    monitor: Monitor
    compute: Compute
    budget: int  # bytes
    notices: list[Notice] = field(default_factory=list)

    def first_pass(
        self, start: Callable[[], Accumulator[S]], limit: WidthLimit
    ) -> tuple[S, Coding]:
        """Make the pass that finds the levels and counts the rows."""
        design = self.design
        limit.check(design, empty_levels(design), 0)
        tally = self.passes.run(design, start, limit=limit)
        if not tally.counts.kept:
            raise _no_rows(tally.counts)
        for factor in design.categories.values():
            design.category(factor).refuse_numbers_as_text(tally.labels[factor])
        self.notices += notices.about_rows(tally.counts)
        self.report("solving")
        return tally.value, Coding(design, tally.labels)

    def report(self, stage: str) -> None:
        rows = self.passes.rows
        self.monitor.report(Progress(stage, self.passes.count, rows, rows))


def prepare(
    spec: FitSpec, cluster: Cluster, monitor: Monitor, budget: int, today: datetime.date
) -> Problem:
    monitor.report(Progress("planning"))

    def read(text: str, field: str) -> Expression:
        return fix_dates(parse_expression(text, field), today, field)

    where = read(spec.where, "where") if spec.where else None
    dataset = Dataset(spec.data, where, partial(footers_of, cluster=cluster, monitor=monitor))
    options: dict[str, Any] = {
        name: Column(text) if text in dataset.names else read(text, name)
        for name in ("weights", "frequency", "offset")
        if (text := getattr(spec, name))
    }
    formula = parse_formula(
        spec.formula, lambda response: dataset.others(columns_in(response, *options.values()))
    )
    response = fix_dates(formula.response, today, "formula")
    terms = tuple(tuple(fix_dates(v, today, "formula") for v in term) for term in formula.terms)
    if (response,) in terms:
        message = f"The response {label(response)} is also on the right of the formula."
        raise InvalidArgument(message, "BAD_FORMULA", "formula")
    if not terms and not formula.intercept:
        raise InvalidArgument("The formula has no term and no intercept.", "BAD_FORMULA", "formula")

    dataset.expect(dict.fromkeys(columns_in(*formula.removed), "formula"))
    fields = {
        c: name for name, node in [("where", where), *options.items()] for c in columns_in(node)
    }
    fields |= dict.fromkeys(columns_in(response, *(v for term in terms for v in term)), "formula")
    types, files = dataset.select(fields, absent_is_null=spec.absent_columns == "null")
    recipe = Recipe(
        types, response, terms, formula.intercept, where=where, missing=spec.missing, **options
    )
    passes = Passes(cluster, files, monitor)
    design = _surveyed(Design(recipe), passes)
    compute = Compute(cluster.local_threads, monitor.check)
    found = [*notices.about_files(dataset.blank), *notices.about_terms(design)]
    return Problem(spec, design, passes, monitor, compute, budget, found)


def _surveyed(design: Design, passes: Passes) -> Design:
    """Find what `center` and `scale` need, reading only their columns."""
    while calls := design.unsurveyed():
        recipe = design.recipe
        arguments = list(dict.fromkeys(call.arguments[0] for call in calls))
        terms = tuple((argument,) for argument in arguments)
        probe = Design(
            replace(recipe, response=None, terms=terms, weights=None, offset=None, missing="keep")
        )
        start = partial(Folded, Survey.of, Survey.merge)
        tally = passes.run(probe, start, progress=Progress("surveying"))
        if (survey := tally.value) is None:
            raise _no_rows(tally.counts)
        state = dict(recipe.state)
        for call in calls:
            row = probe.products.index(((call.arguments[0], 0),))
            # A constant column is left unscaled, and the fit then names it as aliased.
            state[source(call)] = [float(survey.mean[row]), float(survey.sd[row]) or 1.0]
        design = Design(replace(recipe, state=state))
    return design


def _no_rows(counts: RowCounts) -> InvalidArgument:
    causes = [f"{counts.filtered:,} fail the filter"] if counts.filtered else []
    causes += [
        f"{count:,} have no value of {name!r}" for name, count in counts.nulls.most_common(5)
    ]
    causes += [f"{counts.weightless:,} have a weight of zero"] if counts.weightless else []
    return InvalidArgument(
        f"No rows are left to fit. Of {counts.read:,} rows, {'; '.join(causes)}.",
        "NO_ROWS",
        "where" if counts.filtered == counts.read else "data",
    )

"""Measuring a stored model of any kind on a dataset, in one pass."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import numpy as np

from tallfit_service.data.dataset import File
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import Column, columns_in
from tallfit_service.design.rows import Rows
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.model_pass import expression, open_dataset, run_with_model
from tallfit_service.fitting.reason_counts import ReasonCounts
from tallfit_service.fitting.response import KNOWN_LABEL, ResponseCheck, check_labels
from tallfit_service.model.model import Model
from tallfit_service.model.predict import PredictOptions
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.accuracy import Accuracy
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import FAMILIES
from tallfit_service.stats.residual_bins import ResidualBins


@dataclass(frozen=True)
class _Outcome:
    accuracy: Accuracy | None
    reasons: ReasonCounts
    residuals: ResidualBins | None

    def merge(self, other: _Outcome) -> _Outcome:
        a, b = self.accuracy, other.accuracy
        accuracy = a.merge(b) if a and b else a or b
        c, d = self.residuals, other.residuals
        return _Outcome(accuracy, self.reasons + other.reasons, c.merge(d) if c and d else c or d)


def evaluate(model: Model, spec: EvaluationSpec, context: Context) -> dict[str, Any]:
    """Return the fields of an Evaluation message."""
    context.monitor.report(Progress("planning"))
    scale = None if model.family == "gaussian" else "link"
    options = PredictOptions(unseen=spec.unseen, scale=scale, step=spec.step)  # type: ignore[arg-type]
    design, files, blank = _plan(model, spec, options, context)
    measure = partial(_measure, ResponseCheck.of(design.recipe, model.family), spec.residuals)
    predict = partial(_predict, model.portable(options), options, design)
    start = partial(Folded, measure, _Outcome.merge)
    tally = run_with_model(model, design, files, predict, start, "evaluating", context)
    if (outcome := tally.value) is None:
        raise notices.no_rows(tally.counts)
    unpredicted = outcome.reasons.unpredicted
    if (accuracy := outcome.accuracy) is None:
        raise InvalidArgument(f"No row has a prediction: {unpredicted}.", "NO_ROWS", "data")
    found = [*notices.about_files(blank), *notices.about_rows(tally.counts)]
    found += outcome.reasons.notices("Left out")
    return {
        "rows": round(accuracy.loss.count),
        "unpredicted_rows": unpredicted.counts.total(),
        **{name: value for name, value in accuracy.measures().items() if not isnan(value)},
        "calibration": accuracy.ranking.calibration(spec.bins) if accuracy.ranking else [],
        "residuals": outcome.residuals.table() if outcome.residuals else [],
        "notices": [asdict(notice) for notice in found],
    }


def _plan(
    model: Model, spec: EvaluationSpec, options: PredictOptions, context: Context
) -> tuple[Design, list[File], list[str]]:
    """The design encodes only the response and the weights; the model reads the rest itself."""
    fitted, where = model.recipe, expression(spec.where, "where", context)
    dataset = open_dataset(model, spec.data, where, context)
    nodes: dict[str, Any] = {
        "where": where,
        "weights": fitted.weights,
        "frequency": fitted.frequency,
    }
    for option in ("weights", "frequency"):
        if text := getattr(spec, option):
            nodes[option] = (
                Column(text) if text in dataset.names else expression(text, option, context)
            )
    fields = {column: option for option, node in nodes.items() for column in columns_in(node)}
    fields |= dict.fromkeys([*columns_in(fitted.response), *model.inputs_for(options)], "data")
    types, files = dataset.select(fields, absent_is_null=spec.absent_columns == "null")
    marks = {name: mark for name, mark in fitted.marks.items() if name == KNOWN_LABEL}
    design = Design(Recipe(types, fitted.response, (), state=fitted.state, marks=marks, **nodes))
    return design, files, dataset.blank


def _predict(
    model: Model, options: PredictOptions, design: Design, batch: Batch, rows: Rows
) -> Batch:
    check_labels(design, rows)
    extras: dict[str, Any] = {"predictions": model.predict(rows, options)}
    return replace(batch, extras=extras)


def _measure(check: ResponseCheck, residuals: bool, batch: Batch) -> _Outcome:
    check(batch)
    result: Any = batch.extras["predictions"]
    reasons = ReasonCounts.of(result, batch.frequency)
    batch = replace(batch, extras={"eta": result.prediction})
    if result.reasons:
        batch = batch.take(np.flatnonzero(~np.isnan(result.prediction)))
    family = FAMILIES[check.family]
    accuracy = Accuracy.of(family, batch, batch.extras["eta"]) if len(batch) else None
    bins = ResidualBins.of(family, batch, batch.extras["eta"]) if accuracy and residuals else None
    return _Outcome(accuracy, reasons, bins)

"""Predictions: an answer for every row that has one, and a reason for every row that has not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Literal

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow
from tallfit_service.design.rows import Rows
from tallfit_service.errors import InvalidArgument
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import Inference, check_level
from tallfit_service.model.linear import Linear
from tallfit_service.model.matrix import RowMatrix
from tallfit_service.model.mixtures import Mixtures
from tallfit_service.model.reasons import Reasons
from tallfit_service.stats.batch import Entries

OVERFLOWS = "the prediction overflows"


@dataclass(frozen=True)
class PredictOptions:
    interval: Literal["confidence", "prediction"] | None = None
    level: float = 0.95
    unseen: Literal["error", "average"] | None = None
    scale: Literal["response", "link", "original"] | None = None
    step: int | None = None

    def __post_init__(self) -> None:
        check_level(self.level)
        for name in ("interval", "unseen", "scale"):
            if isinstance(number := getattr(self, name), int):  # not in this version's enum
                raise InvalidArgument(f"{name} cannot be {number}.", "BAD_OPTION", name)
        if self.level != 0.95 and self.interval is None:
            raise InvalidArgument("level applies only with an interval.", "BAD_OPTION", "level")


@dataclass
class Predictions:
    prediction: np.ndarray  # NaN for null
    reasons: dict[int, str]  # by row
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    def to_arrow(self) -> pa.Table:
        numbers = {"prediction": self.prediction, "lower": self.lower, "upper": self.upper}
        columns = {
            k: arrow.from_values(v, np.isnan(v)) for k, v in numbers.items() if v is not None
        }
        return pa.Table.from_arrays([*columns.values(), self._reasons()], [*columns, "reason"])

    def _reasons(self) -> pa.Array:
        if not self.reasons:
            return pa.nulls(len(self.prediction), pa.string())
        codes = {reason: code for code, reason in enumerate(set(self.reasons.values()))}
        positions = np.full(len(self.prediction), -1)
        positions[list(self.reasons)] = list(map(codes.__getitem__, self.reasons.values()))
        texts = arrow.from_texts(list(codes)).cast(pa.string())
        return texts.take(arrow.from_values(positions, positions < 0))


@dataclass(frozen=True)
class Predictor:
    linear: Linear
    estimability: Estimability | None
    shares: Callable[[], Mapping[int, np.ndarray]]  # the last two load more of the model
    inference: Callable[[], Inference]
    noise: Callable[[Rows], np.ndarray | float]  # the variance of a new observation
    shrunk: bool = False  # then an unseen level has no effect, and its row a reason as well

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        linear = self.linear
        encoder, design = linear.encoder, linear.coding.design
        inference = self.inference() if options.interval else None
        dense = np.empty((len(design.products), rows.count))
        encoder.fill_products(rows, dense)
        codes = encoder.codes(rows)
        lists = encoder.lists(rows, codes)
        values = linear(dense, codes, lists)
        offset = encoder.evaluate(design.recipe.offset, rows) if design.recipe.offset else None
        if offset is not None:
            values += offset
        complete = isfinite(sum(values.tolist()) if rows.count < 16 else values.sum())
        if lists:
            complete &= codes.min(initial=0) == 0
        if complete and inference is None and self.estimability is None and not design.substitutes:
            return Predictions(values, {})

        reasons = Reasons(encoder, rows, codes, lists)
        assumed = reasons.substituted()  # reasons of rows that do get an answer
        result, answered = Predictions(values, {}), np.arange(rows.count)
        if not complete:
            result.reasons = reasons.incomplete(dense, offset)
            unseen = reasons.unseen(result.reasons, options.unseen)
            if self.shrunk:
                assumed |= {row: f"{why}, which is given no effect" for row, why in unseen.items()}
            else:
                result.reasons |= unseen
            answered = np.delete(answered, list(result.reasons))
        averages = self._averages if options.unseen == "average" and not complete else None
        if not complete and len(mixed := answered[codes.min(axis=0, initial=0)[answered] < 0]):
            values[mixed] = self._with_unseen_levels(*_take(mixed, dense, codes, lists), averages)
            values[mixed] += 0 if offset is None else offset[mixed]
        if inference or self.estimability:
            if not complete:
                dense, codes, lists = _take(answered, dense, codes, lists)
            matrix = RowMatrix.of(linear, dense, codes, averages, lists)
        if self.estimability:
            why = "not estimable: a level was set aside, or a relation between columns is broken"
            strays = answered[~self.estimability.holds(matrix, linear.origin)]
            result.reasons |= dict.fromkeys(strays.tolist(), why)
        for row in answered[~np.isfinite(values[answered])].tolist():
            result.reasons.setdefault(row, OVERFLOWS)
        values[list(result.reasons)] = np.nan
        result.reasons = assumed | result.reasons
        if inference:
            variances = np.full(rows.count, np.nan)
            variances[answered] = inference.variances(matrix)
            if options.interval == "prediction":
                variances += self.noise(rows)
                for row in answered[np.isnan(variances[answered])].tolist():
                    result.reasons.setdefault(row, "no interval: the row's variance is unknown")
            margin = inference.quantile(options.level) * np.sqrt(variances)
            result.lower, result.upper = values - margin, values + margin
        return result

    @cached_property
    def _averages(self) -> Mixtures:
        return Mixtures(self.linear, self.shares)

    def _with_unseen_levels(
        self,
        dense: np.ndarray,
        codes: np.ndarray,
        lists: Mapping[int, Entries],
        averages: Mixtures | None,
    ) -> np.ndarray:
        linear = self.linear
        values = RowMatrix.of(linear, dense, codes, lists=lists) @ linear.effects + linear.at_origin
        if averages is None:
            return values
        weights, patterns = averages.weights(dense, codes, lists)
        return values + weights @ np.array(list(map(averages.effect, patterns)))


def _take(
    rows: np.ndarray, dense: np.ndarray, codes: np.ndarray, lists: Mapping[int, Entries]
) -> tuple[np.ndarray, np.ndarray, dict[int, Entries]]:
    taken = {factor: entries.take(rows) for factor, entries in lists.items()}
    return dense.take(rows, axis=1), codes.take(rows, axis=1), taken

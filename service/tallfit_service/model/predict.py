"""Predictions: an answer for every row that has one, and a reason for every row that has not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Literal

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow
from tallfit_service.design.category import NO_KEY
from tallfit_service.design.expression import label
from tallfit_service.design.levels import take
from tallfit_service.design.rows import Rows, Text
from tallfit_service.errors import InvalidArgument
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import Inference, check_level
from tallfit_service.model.linear import Linear
from tallfit_service.model.matrix import RowMatrix


@dataclass(frozen=True)
class PredictOptions:
    interval: Literal["confidence", "prediction"] | None = None
    level: float = 0.95
    unseen: Literal["error", "average"] | None = None
    scale: Literal["response", "link", "original"] | None = None
    step: int | None = None

    def __post_init__(self) -> None:
        check_level(self.level)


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
        positions = np.full(len(self.prediction), -1)
        positions[list(self.reasons)] = np.arange(len(self.reasons))
        texts = arrow.from_texts(list(self.reasons.values())).cast(pa.string())
        columns["reason"] = texts.take(arrow.from_values(positions, positions < 0))
        return pa.Table.from_arrays(list(columns.values()), list(columns))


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
        values = linear(dense, codes)
        offset = encoder.evaluate(design.recipe.offset, rows) if design.recipe.offset else None
        if offset is not None:
            values += offset
        assumed: dict[int, str] = {}  # reasons of rows that do get an answer
        if isfinite(sum(values.tolist()) if rows.count < 16 else values.sum()):
            result = Predictions(values, {})
            if inference is None and self.estimability is None:
                return result
            answered = np.arange(rows.count)
        else:
            result = Predictions(values, self._incomplete(rows, dense, offset))
            answered = self._resolve_unseen(rows, codes, options, result.reasons, assumed)
            dense, codes = dense.take(answered, axis=1), codes.take(answered, axis=1)

        mixed = bool((codes < 0).any())
        if mixed or inference or self.estimability:
            matrix = RowMatrix.of(
                linear,
                dense,
                codes,
                self.shares() if mixed and options.unseen == "average" else None,
            )
        if mixed:
            values[answered] = matrix @ linear.effects + (
                linear.level - linear.origin @ linear.effects
            )
            values[answered] += 0 if offset is None else offset[answered]
        if self.estimability:
            why = "not estimable: it breaks a relation between columns that held in training"
            strays = answered[~self.estimability.holds(matrix, linear.origin)]
            result.reasons |= dict.fromkeys(strays.tolist(), why)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            result.reasons.setdefault(row, "the prediction overflows")
        values[list(result.reasons)] = np.nan
        result.reasons = assumed | result.reasons
        if inference:
            variances = np.full(rows.count, np.nan)
            variances[answered] = inference.variances(matrix)
            if options.interval == "prediction":
                variances += self.noise(rows)
            margin = inference.quantile(options.level) * np.sqrt(variances)
            result.lower, result.upper = values - margin, values + margin
        return result

    def _incomplete(
        self, rows: Rows, dense: np.ndarray, offset: np.ndarray | None
    ) -> dict[int, str]:
        design = self.linear.coding.design
        recipe = design.recipe
        causes = [
            (rows.nulls(name, recipe.types[name].kind), f"{name} is null")
            for name in design.required_inputs
        ]
        causes += [
            (~np.isfinite(dense[row]), f"{design.product_label(row)} is not finite")
            for row in np.flatnonzero(~np.isfinite(dense).all(axis=1)).tolist()
        ]
        if recipe.offset and offset is not None:
            causes.append((~np.isfinite(offset), f"{label(recipe.offset)} is not finite"))
        reasons: dict[int, str] = {}
        for mask, reason in reversed(causes):  # so that a row's first cause stands
            if mask is not None:
                reasons |= dict.fromkeys(np.flatnonzero(mask).tolist(), reason)
        return reasons

    def _resolve_unseen(
        self,
        rows: Rows,
        codes: np.ndarray,
        options: PredictOptions,
        reasons: dict[int, str],
        assumed: dict[int, str],
    ) -> np.ndarray:
        """Add reasons for levels that training did not have; return the rows that have none."""
        design = self.linear.coding.design
        open_rows = np.ones(rows.count, bool)
        open_rows[list(reasons)] = False
        for factor in range(len(design.factors)):
            members = design.members(factor)
            unseen = open_rows & (codes[factor] < 0)
            if options.unseen == "average":  # only an unseen combination of seen levels is left
                unseen &= (codes[members] >= 0).all(axis=0)
            if not len(at := np.flatnonzero(unseen)):
                continue
            name = design.factor_label(factor)
            levels = zip(*(self._level_names(member, rows, at) for member in members), strict=True)
            found = [f"{name} has the unseen level {':'.join(level)!r}" for level in levels]
            if options.unseen == "error":
                raise InvalidArgument(f"In row {at[0]}, {found[0]}.", "UNSEEN_LEVEL", "rows")
            if self.shrunk:
                for row, reason in zip(at.tolist(), found, strict=True):
                    assumed.setdefault(row, f"{reason}, which is given no effect")
            else:
                reasons.update(zip(at.tolist(), found, strict=True))
                open_rows[at] = False
        return np.flatnonzero(open_rows)

    def _level_names(self, factor: int, rows: Rows, at: np.ndarray) -> list[str]:
        design = self.linear.coding.design
        category = design.category(factor)
        with np.errstate(all="ignore"):
            values = category.values(rows, design.evaluator)
        if isinstance(values, Text):
            return category.names(take(values.labels, values.indices[at]))
        unkeyed = values[at] == NO_KEY
        names = category.names(np.where(unkeyed, 0, values[at]))
        numbers = self.linear.encoder.evaluate(category.value, rows)[at]
        return np.where(unkeyed, numbers.astype(str), names).tolist()

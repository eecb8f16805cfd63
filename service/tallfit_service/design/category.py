"""Categorical variables: how their values become labels, and how labels are named and ordered."""

import datetime
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow, kernels
from tallfit_service.design.evaluate import Evaluator
from tallfit_service.design.expression import Call, Column, Expression, Scalar, label, source
from tallfit_service.design.functions import CATEGORY_OPTIONS, options_of
from tallfit_service.design.levels import Labels, sort_order
from tallfit_service.design.rows import Numbers, Rows, Text
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import EPOCH, ColumnType, Kind
from tallfit_service.errors import InvalidArgument, suggestion

NO_KEY = np.iinfo(np.int64).min  # for a null, or a fraction where levels are whole


@dataclass(frozen=True)
class Pair:
    """The combinations of two factors that occur; its keys are `left code << 32 | right code`."""

    left: int
    right: int

    @staticmethod
    def keys(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left.astype(np.int64) << 32) | right  # negative if either code is

    @staticmethod
    def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return keys >> 32, keys & 0xFFFFFFFF


@dataclass(frozen=True)
class Category:
    variable: Expression  # as the formula has it, such as C(hour)
    value: Expression  # what it categorizes
    type: ColumnType
    reference: Scalar | None = None

    @classmethod
    def of(cls, variable: Expression, checker: Checker) -> "Category | None":
        """Return None if the variable is numeric."""
        value, reference = variable, None
        if isinstance(variable, Call) and variable.function == "C":
            reference = options_of(variable, CATEGORY_OPTIONS)["ref"]
            value = variable.arguments[0]
        elif checker.kind(variable) is not Kind.TEXT:
            return None
        if isinstance(value, Column):
            return cls(variable, value, checker.types[value.name], reference)
        return cls(variable, value, ColumnType(checker.kind(value)), reference)

    @property
    def label(self) -> str:
        return label(self.variable)

    @property
    def is_text(self) -> bool:
        return self.type.kind is Kind.TEXT

    @cached_property
    def plain_column(self) -> str | None:
        """The column, if its values are the labels as they stand: text or integers."""
        as_is = self.type.kind in (Kind.TEXT, Kind.INTEGER) and not self.type.unsigned
        return self.value.name if as_is and isinstance(self.value, Column) else None

    def values(self, rows: Rows, evaluator: Evaluator) -> Text | np.ndarray:
        """Return each row's label: text, or an int64 key."""
        if self.is_text:
            return evaluator.text(self.value, rows)
        numbers = evaluator.numbers(self.value, rows)
        keys = self._keys(numbers)
        return keys if numbers.nulls is None else np.where(numbers.nulls, NO_KEY, keys)

    def hashes(self, rows: Rows, evaluator: Evaluator) -> np.ndarray:
        """Return a 64-bit hash of each row's label."""
        values = self.values(rows, evaluator)
        if isinstance(values, Text):
            return kernels.hash_strings(*arrow.strings_of(values.labels))[values.indices]
        return kernels.hash_keys(values, np.uint64(0))

    def _keys(self, numbers: Numbers) -> np.ndarray:
        values, kind = numbers.values, self.type.kind
        if kind is Kind.NUMBER:
            floats = numbers.floats().astype(self._precision).astype(np.float64)
            return (floats + 0.0).view(np.int64)  # adding zero joins -0.0 to 0.0
        if kind is Kind.TIMESTAMP:  # in microseconds
            if values.dtype.kind == "f":
                values = np.round(numbers.floats() * 1e6)
            elif numbers.ticks > 1e6:
                values = values // int(numbers.ticks // 1e6)
            else:
                values = values.astype(np.int64) * round(1e6 / numbers.ticks)
        elif numbers.ticks != 1:
            values = np.floor(numbers.floats())
        keys = values.astype(np.int64, copy=False)
        return np.where(keys == values, keys, NO_KEY) if values.dtype.kind == "f" else keys

    @property
    def _precision(self) -> Any:
        """0.1 is one level whether a file or a request gives it as float32 or as float64."""
        return np.float32 if self.type.single and not self.type.whole else np.float64

    @property
    def _key_type(self) -> Any:
        if self.type.kind is Kind.NUMBER:
            return np.float64
        return np.uint64 if self.type.unsigned else np.int64

    def names(self, labels: Labels) -> list[str]:
        if isinstance(labels, pa.Array):
            return arrow.to_texts(labels)
        values = labels.view(self._key_type).tolist()
        match self.type.kind:
            case Kind.BOOLEAN:
                return [str(bool(value)) for value in values]
            case Kind.DATE:
                return labels.view("M8[D]").astype(str).tolist()
            case Kind.TIMESTAMP:
                start = EPOCH.replace(tzinfo=None)
                return [str(start + datetime.timedelta(microseconds=value)) for value in values]
            case Kind.NUMBER:
                # pandas widens integers to floats in just those files where they have nulls.
                as_integer = self.type.whole
                return [
                    str(int(v) if as_integer and v.is_integer() else self._precision(v))
                    for v in values
                ]
        return list(map(str, values))

    def order(self, labels: Labels) -> np.ndarray:
        """Return the codes sorted by label, with the reference level first."""
        order = sort_order(labels, self._key_type)
        if self.reference is None:
            return order
        names = self.names(labels)
        spellings = [str(self.reference)]
        if isinstance(self.reference, int | float) and not self.is_text:
            spellings += [str(float(self.reference)), str(self.reference).removesuffix(".0")]
        if not (found := [spelling for spelling in spellings if spelling in names]):
            raise InvalidArgument(
                f"In {source(self.variable)}, no row that is used has the level "
                f"{self.reference!r}.{suggestion(spellings[0], names[:10_000])}",
                "UNKNOWN_LEVEL",
                "formula",
            )
        first = names.index(found[0])
        return np.concatenate([[first], order[order != first]])

    def refuse_numbers_as_text(self, labels: Labels) -> None:
        """A bare text column whose labels are all numbers could be meant either way."""
        if not (isinstance(self.variable, Column) and self.is_text and len(labels)):
            return
        for some in (labels[:1], labels):  # the first label nearly always settles it
            if np.isnan(Text(some, np.arange(len(some))).numbers()).any():
                return
        name = source(self.variable)
        raise InvalidArgument(
            f"Column {self.variable.name!r} is text, but all its values are numbers, such as "
            f"{self.names(labels[:1])[0]!r}. Write number({name}) to use them as numbers, or "
            f"C({name}) to use them as categories.",
            "AMBIGUOUS_COLUMN",
            "formula",
        )

"""The value of an expression on rows.

Every result is float64 with NaN for null. Conditions are 1, 0 or NaN, which is SQL's logic.
"""

import datetime
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tallfit_service.design import arrow
from tallfit_service.design.expression import (
    COMPARISONS,
    Call,
    Column,
    Expression,
    Literal,
    Operation,
    Scalar,
    Values,
    required_columns,
    source,
)
from tallfit_service.design.functions import FUNCTIONS, power
from tallfit_service.design.rows import Numbers, Rows, Text
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import SECONDS_PER_DAY, TEMPORAL, ColumnType, Kind, microseconds

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "negate": operator.neg, "**": power,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ARROW_COMPARISONS = {
    "==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal",
    ">": "greater", ">=": "greater_equal",
}  # fmt: skip
_INT64 = np.iinfo(np.int64)
_WIDEST = {"i": np.int64, "u": np.uint64, "O": object}

type State = Mapping[str, Sequence[float]]  # what the survey found, by the source text of each call


@dataclass(frozen=True)
class Evaluator:
    """Takes expressions that passed the Checker. Callers silence NumPy's warnings."""

    types: Mapping[str, ColumnType]
    state: State = field(default_factory=dict)

    def kind(self, node: Expression) -> Kind:
        return Checker(self.types).kind(node)

    def floats(self, node: Expression, rows: Rows) -> np.ndarray:
        match node:
            case Column(name):
                return rows.numbers(name, self.types[name].kind).floats()
            case Literal(value):
                if isinstance(value, datetime.date):
                    value = microseconds(value) / 1e6 / SECONDS_PER_DAY
                return np.full(rows.count, float(value))
            case Call("I" | "number", (argument,)):
                if self.kind(argument) is Kind.TEXT:
                    return self.text(argument, rows).numbers()
                return self.floats(argument, rows)
            case Call(name, (argument,)):
                function = FUNCTIONS[name]
                x = (self._seconds if function.of_time else self.floats)(argument, rows)
                return function.apply(x, *(self.state[source(node)] if function.freeze else ()))
            case Operation("is null", (operand,)):
                if isinstance(operand, Column):
                    nulls = self.nulls(operand, rows)
                    return np.zeros(rows.count) if nulls is None else nulls.astype(float)
                if self.kind(operand) is Kind.TEXT:
                    return (self.text(operand, rows).indices < 0).astype(float)
                return np.isnan(self.floats(operand, rows)).astype(float)
            case Operation("not", (operand,)):
                return 1 - self.floats(operand, rows)
            case Operation("and" | "or" as joint, operands):
                return _join(joint, [self.floats(operand, rows) for operand in operands])
            case Operation("in", (left, Values(items))):
                return self._member(left, items, rows)
            case Operation(relation, (left, right)) if relation in COMPARISONS:
                return self._compare(relation, left, right, rows)
            case Operation("%" | "//"):
                return self.numbers(node, rows).floats()
            case Operation("**", (base, Literal(int(exponent)))) if abs(exponent) < 2**31:
                return power(self.floats(base, rows), exponent)
            case Operation(name, (Literal(int(a) | float(a)), right)) if name != "**":
                return OPERATORS[name](float(a), self.floats(right, rows))
            case Operation(name, (left, Literal(int(b) | float(b)))) if name != "**":
                return OPERATORS[name](self.floats(left, rows), float(b))
            case Operation(name, operands):
                return OPERATORS[name](*[self.floats(operand, rows) for operand in operands])
        raise AssertionError(f"unchecked expression {node}")

    def numbers(self, node: Expression, rows: Rows) -> Numbers:
        """As `floats`, but exact for a column, and for `id % 10` on integers past 2**53."""
        match node:
            case Column(name):
                return rows.numbers(name, self.types[name].kind)
            case Operation("%" | "//" as name, (left, right)):
                numbers = self.numbers(left, rows)
                divisor = right.value if isinstance(right, Literal) else None
                whole = numbers.values.dtype.kind in "iuO" and numbers.ticks == 1
                if whole and type(divisor) is int and 0 < divisor <= _INT64.max:
                    wide = numbers.values.astype(_WIDEST[numbers.values.dtype.kind], copy=False)
                    return Numbers(OPERATORS[name](wide, divisor), numbers.nulls)
                return Numbers(OPERATORS[name](numbers.floats(), self.floats(right, rows)))
        return Numbers(self.floats(node, rows))

    def text(self, node: Expression, rows: Rows) -> Text:
        match node:
            case Column(name):
                return rows.text(name)
            case Literal(str(value)):
                return Text(arrow.from_texts([value]), np.zeros(rows.count, np.int32))
            case Call("I", (argument,)):
                return self.text(argument, rows)
        raise AssertionError(f"unchecked expression {node}")

    def nulls(self, node: Expression, rows: Rows) -> np.ndarray | None:
        """Return the rows with a null in a column that the expression needs, or None."""
        found = (rows.nulls(name, self.types[name].kind) for name in required_columns(node))
        masks = [mask for mask in found if mask is not None]
        return reduce(operator.or_, masks) if masks else None

    def _seconds(self, node: Expression, rows: Rows) -> np.ndarray:
        return self.floats(node, rows) * (SECONDS_PER_DAY if self.kind(node) is Kind.DATE else 1)

    def _compare(
        self, relation: str, left: Expression, right: Expression, rows: Rows
    ) -> np.ndarray:
        if isinstance(left, Literal):
            relation, left, right = MIRRORED[relation], right, left
        kind, other_kind, compare = self.kind(left), self.kind(right), OPERATORS[relation]
        if Kind.NULL in (kind, other_kind):
            return np.full(rows.count, np.nan)
        if kind is Kind.TEXT:
            return self._compare_text(_ARROW_COMPARISONS[relation], left, right, rows)
        if isinstance(right, Literal):
            a = self.numbers(left, rows)
            return _truth(compare(a.values, in_ticks(right.value, kind, a.ticks)), a)
        if kind != other_kind and kind in TEMPORAL:
            a, b = Numbers(self._seconds(left, rows)), Numbers(self._seconds(right, rows))
        else:
            a, b = self.numbers(left, rows), self.numbers(right, rows)
        if a.ticks != b.ticks:
            a, b = Numbers(a.floats()), Numbers(b.floats())
        return _truth(compare(a.values, b.values), a, b)

    def _compare_text(
        self, function: str, left: Expression, right: Expression, rows: Rows
    ) -> np.ndarray:
        a, b = self.text(left, rows), self.text(right, rows)
        if isinstance(right, Literal):
            return a.spread(arrow.values_of(pc.call_function(function, [a.labels, b.labels[0]])))
        labels = [t.labels.take(arrow.from_values(t.indices, t.indices < 0)) for t in (a, b)]
        result = pc.call_function(function, labels)
        return Numbers(arrow.values_of(result), arrow.nulls_of(result)).floats()

    def _member(self, left: Expression, items: Sequence[Any], rows: Rows) -> np.ndarray:
        kind = self.kind(left)
        if kind is Kind.NULL:
            return np.full(rows.count, np.nan)
        if kind is Kind.TEXT:
            text = self.text(left, rows)
            found = pc.is_in(text.labels, value_set=arrow.from_texts(items))
            return text.spread(arrow.values_of(found))
        numbers = self.numbers(left, rows)
        return _truth(np.isin(numbers.values, as_stored(items, kind, numbers)), numbers)


def as_stored(items: Sequence[Scalar], kind: Kind, column: Numbers) -> np.ndarray:
    """Return those of the constants that a column could hold, in its own type and unit."""
    wanted = [in_ticks(item, kind, column.ticks) for item in items]
    if (dtype := column.values.dtype).kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        wanted = [int(value) for value in wanted if value == int(value) and least <= value <= most]
    return np.array(wanted, dtype)


def in_ticks(value: Scalar, kind: Kind, ticks: float) -> int | float:
    """Express a constant in a column's stored unit, so that it compares as the true value does."""
    if kind not in TEMPORAL:
        assert not isinstance(value, str | datetime.date)
        return value if ticks == 1 else value * ticks
    assert isinstance(value, str | datetime.date)
    per_unit = 10**6 * (SECONDS_PER_DAY if kind is Kind.DATE else 1)  # microseconds
    if ticks < 1:
        return microseconds(value) / (per_unit * round(1 / ticks))
    whole, rest = divmod(microseconds(value) * int(ticks), per_unit)
    return whole + rest / per_unit if rest else whole


def _truth(result: np.ndarray, *operands: Numbers) -> np.ndarray:
    nulls = [operand.nulls for operand in operands if operand.nulls is not None]
    nulls += [np.isnan(o.values) for o in operands if o.values.dtype.kind == "f"]
    return Numbers(result, reduce(operator.or_, nulls) if nulls else None).floats()


def _join(joint: str, conditions: list[np.ndarray]) -> np.ndarray:
    """One false decides an `and`, and one true an `or`, even beside a null."""
    strict, lenient = (np.minimum, np.fmin) if joint == "and" else (np.maximum, np.fmax)
    decider = float(joint == "or")
    return np.where(reduce(lenient, conditions) == decider, decider, reduce(strict, conditions))

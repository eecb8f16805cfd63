"""Our expression tree as SQL, with the values that `design/evaluate.py` gives it.

NULL stands for NaN. Where NumPy gives NaN or an infinity the databases raise an error, so those
arguments are kept from them.
"""

import datetime
from dataclasses import dataclass
from math import log

from tallfit_service.design.evaluate import MIRRORED, Evaluator, in_ticks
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
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.types import SECONDS_PER_DAY, TEMPORAL, TEXTUAL, Kind
from tallfit_service.model.sql.text import (
    INFINITY,
    bounded,
    double,
    identifier,
    inexpressible,
    joined,
    real,
    string,
)

TABLE = "t"  # the alias of the user's table
_NUMBER_TEXT = "'^[[:space:]]*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?[[:space:]]*$'"


def exp(x: str) -> str:
    """PostgreSQL refuses to underflow, too."""
    return f"CASE WHEN {x} > 709.78 THEN {INFINITY} WHEN {x} < -708 THEN 0 ELSE exp({x}) END"


def if_finite(x: str, value: str) -> str:
    """Both databases put NaN above infinity."""
    return f"CASE WHEN abs({x}) < {INFINITY} THEN {value} END"


def _logarithm(x: str, function: str = "ln") -> str:
    return f"CASE WHEN {x} > 0 THEN {function}({x}) WHEN {x} = 0 THEN -{INFINITY} END"


def _modulo(x: str, divisor: int) -> str:
    return f"({x} - {divisor} * floor({x} / {divisor}))"


def _shifted(x: str, centre: float, unit: float = 1.0) -> str:
    return f"(({x} - {real(centre)}) / {real(unit)})"


def _days(seconds: str) -> str:
    return f"floor({seconds} / {SECONDS_PER_DAY})"


_FUNCTIONS = {
    "log": _logarithm,
    "log2": lambda x: f"({_logarithm(x)} / {real(log(2))})",
    "log10": lambda x: _logarithm(x, "log10"),
    "log1p": lambda x: _logarithm(f"(1 + {x})"),
    "sqrt": lambda x: f"CASE WHEN {x} >= 0 THEN sqrt({x}) END",
    "exp": exp,
    "abs": lambda x: f"abs({x})",
    "sin": lambda x: if_finite(x, f"sin({x})"),
    "cos": lambda x: if_finite(x, f"cos({x})"),
    "floor": lambda x: f"floor({x})",
    "center": _shifted,
    "scale": _shifted,
    "rescale": _shifted,
    "hour": lambda seconds: _modulo(f"floor({seconds} / 3600)", 24),
    "weekday": lambda seconds: _modulo(f"({_days(seconds)} + 3)", 7),
    "month": lambda seconds: double(
        f"extract(month FROM DATE '1970-01-01' + CAST({_days(seconds)} AS INTEGER))"
    ),
}


@dataclass(frozen=True)
class Translator:
    """Each method returns an operand that needs no further brackets."""

    evaluator: Evaluator

    def number(self, node: Expression) -> str:
        return bounded(self._number(node))

    def _number(self, node: Expression) -> str:
        kind = self.evaluator.kind
        match node:
            case Column():
                return self._column(node)
            case Literal(datetime.date() as day):
                return double(real(in_ticks(day, Kind.DATE, 1)))
            case Literal(value):
                return double(real(float(value)))  # type: ignore[arg-type]
            case Call("I" | "number", (argument,)) if kind(argument) is Kind.TEXT:
                text = self.text(argument)
                return f"CASE WHEN {text} ~ {_NUMBER_TEXT} THEN {double(text)} END"
            case Call("I" | "number", (argument,)):
                return self.number(argument)
            case Call(name, (argument,)) if name in _FUNCTIONS:
                function = FUNCTIONS[name]
                x = self._seconds(argument) if function.of_time else self.number(argument)
                state = self.evaluator.state[source(node)] if function.freeze else ()
                return str(_FUNCTIONS[name](x, *state))  # type: ignore[operator]
            case Operation() if kind(node) is Kind.BOOLEAN:
                return double(f"CAST({self.condition(node)} AS INTEGER)")
            case Operation("negate", (operand,)):
                return f"(-{self.number(operand)})"
            case Operation("%" | "//", (_, Literal(int(divisor)))) if divisor > 0:
                return double(self.exact(node))
            case Operation("+" | "-" | "*" | "/" | "**" as operator, (left, right)):
                return self._arithmetic(operator, self.number(left), right)
        raise inexpressible(source(node))

    def exact(self, node: Expression) -> str:
        """As `number`, but whole numbers keep all their digits."""
        match node:
            case Column() if self.evaluator.kind(node) is Kind.INTEGER:
                return _name(node)
            case Operation("%" | "//" as operator, (left, Literal(int(by)))) if by > 0:
                if isinstance(left, Column) and self.evaluator.kind(left) is Kind.INTEGER:
                    x = f"CAST({_name(left)} AS NUMERIC(38, 0))"
                    rest = f"(({x} % {by:d} + {by:d}) % {by:d})"  # SQL's has the sign of x
                    return rest if operator == "%" else f"round(({x} - {rest}) / {by:d})"
                x = self.number(left)
                return if_finite(
                    x, _modulo(x, int(by)) if operator == "%" else f"floor({x} / {by:d})"
                )
        return self.number(node)

    def text(self, node: Expression) -> str:
        match node:
            case Column():
                return f"CAST({_name(node)} AS TEXT)"
            case Literal(str(value)):
                return string(value)
            case Call("I", (argument,)):
                return self.text(argument)
        raise inexpressible(source(node))

    def condition(self, node: Expression) -> str:
        match node:
            case Operation("is null", (operand,)):
                return self._is_null(operand)
            case Operation("not", (operand,)):
                return f"(NOT {self.condition(operand)})"
            case Operation("and" | "or" as joint, operands):
                return joined(f" {joint.upper()} ", list(map(self.condition, operands)))
            case Operation("in", (left, Values(items))):
                pairs = [self._against(left, item) for item in items]
                if not pairs:
                    return f"CASE WHEN NOT {self._is_null(left)} THEN FALSE END"
                return f"({pairs[0][0]} IN ({', '.join(constant for _, constant in pairs)}))"
            case Operation(relation, (left, right)) if relation in COMPARISONS:
                return self._compare(relation, left, right)
        return f"({self.number(node)} = 1)"

    def has_null(self, node: Expression) -> str:
        """Whether a column that the expression needs is null."""
        tests = [self._is_null(Column(name)) for name in required_columns(node)]
        return joined(" OR ", tests or ["FALSE"])

    def _is_null(self, node: Expression) -> str:
        textual = self.evaluator.kind(node) in TEXTUAL
        return f"({self.text(node) if textual else self.number(node)} IS NULL)"

    def _column(self, column: Column) -> str:
        match self.evaluator.kind(column):
            case Kind.BOOLEAN:
                return double(f"CAST({_name(column)} AS INTEGER)")
            case Kind.TIMESTAMP:
                return double(f"extract(epoch FROM {_name(column)})")
            case Kind.DATE:
                return f"({double(f'extract(epoch FROM {_name(column)})')} / {SECONDS_PER_DAY})"
        return f"NULLIF({double(_name(column))}, 'NaN')"

    def _seconds(self, node: Expression) -> str:
        x = self.number(node)
        return f"({x} * {SECONDS_PER_DAY})" if self.evaluator.kind(node) is Kind.DATE else x

    def _arithmetic(self, operator: str, a: str, right: Expression) -> str:
        b, constant = self.number(right), right.value if isinstance(right, Literal) else None
        if operator == "/" and not constant:
            return f"CASE WHEN {b} = 0 THEN NULLIF({a}, 0) * {INFINITY} ELSE {a} / {b} END"
        if operator != "**":
            return f"({a} {operator} {b})"
        if isinstance(constant, int) and constant >= 0:
            return f"power({a}, {b})"
        return (
            f"CASE WHEN {a} < 0 AND {b} <> floor({b}) THEN NULL "
            f"WHEN {a} = 0 AND {b} < 0 THEN {INFINITY} ELSE power({a}, {b}) END"
        )

    def _compare(self, relation: str, left: Expression, right: Expression) -> str:
        if isinstance(left, Literal):
            relation, left, right = MIRRORED[relation], right, left
        kinds = self.evaluator.kind(left), self.evaluator.kind(right)
        if Kind.NULL in kinds:
            return "CAST(NULL AS BOOLEAN)"
        if isinstance(right, Literal):
            a, b = self._against(left, right.value)
        else:
            textual, mixed = Kind.TEXT in kinds, {*kinds} == {*TEMPORAL}
            a, b = map(
                self.text if textual else self._seconds if mixed else self.exact, (left, right)
            )
        if kinds[0] is Kind.TEXT and relation not in ("==", "!="):
            a += ' COLLATE "C"'  # in the order of the bytes
        return f"({a} {relation.replace('==', '=')} {b})"

    def _against(self, node: Expression, value: Scalar) -> tuple[str, str]:
        """Return an expression and a constant, in a type in which they compare truly."""
        kind = self.evaluator.kind(node)
        if kind is Kind.NULL:
            return "CAST(NULL AS INTEGER)", "0"
        if kind is Kind.TEXT:
            return self.text(node), string(str(value))
        amount = in_ticks(value, kind, 1)
        if isinstance(node, Column) and self.evaluator.types[node.name].single:
            return f"CAST({self.number(node)} AS REAL)", f"CAST({real(amount)} AS REAL)"
        return self.exact(node), f"({amount:d})" if isinstance(amount, int) else real(amount)


def _name(column: Column) -> str:
    return f"{TABLE}.{identifier(column.name)}"

"""The kind of each expression, and a clear refusal for one that has none."""

import datetime
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from tallfit_service.design.bases import BASES
from tallfit_service.design.expression import (
    COMPARISONS,
    Call,
    Column,
    Expression,
    Literal,
    Operation,
    Scalar,
    Values,
    source,
)
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.options import Options
from tallfit_service.design.types import NUMERIC, TEMPORAL, ColumnType, Kind, microseconds
from tallfit_service.errors import InvalidArgument, suggestion

NAMES = (*FUNCTIONS, *BASES, "I", "C", "number", "today", "date")
_LITERAL_KINDS = {
    bool: Kind.BOOLEAN,
    int: Kind.INTEGER,
    float: Kind.NUMBER,
    str: Kind.TEXT,
    datetime.date: Kind.DATE,
}


def fix_dates(node: Expression, today: datetime.date, field: str) -> Expression:
    """Turn `today()`, `date('2024-01-31')` and whole days added to them into constants."""
    try:
        match node:
            case Call("today", (), ()):
                return Literal(today)
            case Call("date", (Literal(str(text)),), ()):
                return Literal(datetime.date.fromisoformat(text))
            case Call():
                arguments = tuple(fix_dates(child, today, field) for child in node.arguments)
                keywords = tuple((k, fix_dates(v, today, field)) for k, v in node.keywords)
                return Call(node.function, arguments, keywords)
            case Operation(operator, operands):
                match operator, tuple(fix_dates(child, today, field) for child in operands):
                    case "+" | "-", (Literal(datetime.date() as day), Literal(int(days))):
                        return Literal(day + datetime.timedelta(days if operator == "+" else -days))
                    case _, fixed:
                        return Operation(operator, fixed)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(
            f"{source(node)} is not a date: {error}.", "BAD_DATE", field
        ) from None
    return node


@dataclass(frozen=True)
class Checker:
    types: Mapping[str, ColumnType]
    field: str = "formula"

    def refuse(self, node: Expression, problem: str) -> NoReturn:
        raise InvalidArgument(f"In {source(node)}, {problem}", "WRONG_TYPE", self.field)

    def kind(self, node: Expression) -> Kind:
        match node:
            case Column(name):
                return self.types[name].kind
            case Literal(value):
                return _LITERAL_KINDS[type(value)]
            case Values():
                self.refuse(node, "a list can only follow 'in'.")
            case Call():
                return self._call(node)
            case Operation("is null", (operand,)):
                self.kind(operand)
            case Operation("and" | "or" | "not", operands):
                for operand in operands:
                    self.condition(operand)
            case Operation("in", (left, Values(items))):
                for item in {type(item): item for item in items}.values():
                    self._comparable(node, left, Literal(item))
                if self.kind(left) in TEMPORAL:
                    for item in items:
                        self._moment(node, item)
            case Operation(operator, (left, right)) if operator in COMPARISONS:
                self._comparable(node, left, right)
            case Operation():
                return self._arithmetic(node)
        return Kind.BOOLEAN

    def condition(self, node: Expression) -> None:
        if (kind := self.kind(node)) not in (Kind.BOOLEAN, Kind.NULL):
            self.refuse(node, f"a true or false condition is needed, but this is {_a(kind)}.")

    def number(self, node: Expression, within: Expression) -> Kind:
        kind = self._single(node, within)
        if kind is Kind.TEXT:
            hint = f" If it holds numbers, write number({source(node)})."
            hint += f" For 1 at a label and else 0, write I({source(node)} == 'label')."
            self.refuse(within, f"{source(node)} is text where a number is needed.{hint}")
        return kind

    def _single(self, node: Expression, within: Expression) -> Kind:
        if (kind := self.kind(node)) is Kind.LIST:
            self.refuse(within, f"{source(node)} is a list, which can only stand as a term.")
        return kind

    def _call(self, node: Call) -> Kind:
        name = node.function
        if name not in NAMES:
            message = f"There is no function {name!r}.{suggestion(name.split('.')[-1], NAMES)}"
            raise InvalidArgument(message, "UNKNOWN_FUNCTION", self.field)
        if name == "C" or name in BASES:
            self.refuse(node, f"{name} can only stand as a term on the right of a formula.")
        if name in ("today", "date"):
            self.refuse(node, "write today() or date('2024-01-31').")
        Options(node, {}, field=self.field)
        (argument,) = node.arguments
        if name in ("I", "number"):
            kind = self._single(argument, node)
            if name == "number" and kind is Kind.TEXT and isinstance(argument, Literal):
                self.refuse(node, "the argument must be a column, without quotes.")
            return kind if name == "I" else Kind.NUMBER
        if not FUNCTIONS[name].of_time:
            self.number(argument, node)
        elif (kind := self.kind(argument)) not in (*TEMPORAL, Kind.NULL):
            self.refuse(node, f"{name} takes a timestamp or a date, not {_a(kind)}.")
        return FUNCTIONS[name].gives

    def _arithmetic(self, node: Operation) -> Kind:
        kinds = [self.number(operand, node) for operand in node.operands]
        times = [kind for kind in kinds if kind in TEMPORAL]
        if len(set(times)) == 2:
            self.refuse(node, "a date counts days and a timestamp seconds, so they do not mix.")
        moved = node.operator == "+" or (node.operator == "-" and kinds[0] in TEMPORAL)
        if len(times) == 1 and moved:
            return times[0]
        whole = set(kinds) <= {Kind.INTEGER, Kind.BOOLEAN} and node.operator not in ("/", "**")
        return Kind.INTEGER if whole or node.operator == "//" else Kind.NUMBER

    def _comparable(self, node: Expression, left: Expression, right: Expression) -> None:
        if isinstance(left, Literal):
            left, right = right, left
        a, b = self._single(left, node), self._single(right, node)
        if isinstance(left, Literal):
            if a not in NUMERIC or b not in NUMERIC:
                self.refuse(node, "both sides are constants. A column's name goes in backticks.")
        elif a in TEMPORAL and isinstance(right, Literal):
            self._moment(node, right.value)
        elif not (Kind.NULL in (a, b) or a == b or {a, b} <= {*NUMERIC} or {a, b} <= {*TEMPORAL}):
            hint = ""
            if a is Kind.TEXT and b in NUMERIC:
                remedy = "" if b is Kind.BOOLEAN else f", or write number({source(left)})"
                hint = f" Put the value in quotes{remedy}."
            elif b is Kind.TEXT and isinstance(right, Literal):
                hint = " Leave out the quotes."
            self.refuse(node, f"{source(left)} is {_a(a)} and {source(right)} is {_a(b)}.{hint}")

    def _moment(self, node: Expression, value: Scalar) -> None:
        if isinstance(value, str | datetime.date):
            with suppress(ValueError):
                microseconds(value)
                return
        self.refuse(node, f"{value!r} is not an ISO date or time, such as '2024-01-31 09:00'.")


def _a(kind: Kind) -> str:
    return "text" if kind is Kind.TEXT else "an integer" if kind is Kind.INTEGER else f"a {kind}"

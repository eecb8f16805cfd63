"""The expression tree that formulas and filters share, and its canonical text."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass

type Scalar = bool | int | float | str | datetime.date

KEYWORDS = frozenset({"and", "or", "not", "in", "is", "null", "none", "between", "true", "false"})
NAME = r"[^\W\d][\w.]*"
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
# Binding strength, as in Python.
PRECEDENCE = {
    "or": 1, "and": 2, "not": 3, **dict.fromkeys([*COMPARISONS, "in", "is null"], 4),
    "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "negate": 7, "**": 8,
}  # fmt: skip
_ATOM = 9


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Literal:
    value: Scalar


@dataclass(frozen=True)
class Values:
    """A bracketed list of constants."""

    items: tuple[Scalar, ...]


@dataclass(frozen=True)
class Operation:
    operator: str  # a key of PRECEDENCE
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()


type Expression = Column | Literal | Values | Operation | Call


def children(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Operation):
        return node.operands
    if isinstance(node, Call):
        return node.arguments + tuple(value for _, value in node.keywords)
    return ()


def walk(node: Expression) -> Iterator[Expression]:
    """Yield every node, children first."""
    for child in children(node):
        yield from walk(child)
    yield node


def columns_in(*nodes: Expression | None) -> list[str]:
    found = (n.name for node in nodes if node for n in walk(node) if isinstance(n, Column))
    return list(dict.fromkeys(found))


def required_columns(*nodes: Expression | None) -> list[str]:
    """Return the columns whose nulls make these expressions null: all but those only tested."""
    found: list[str] = []
    for node in nodes:
        if isinstance(node, Column):
            found.append(node.name)
        elif node and not (isinstance(node, Operation) and node.operator == "is null"):
            found += required_columns(*children(node))
    return list(dict.fromkeys(found))


def label(node: Expression) -> str:
    """Return the text used in coefficient names: Python's spacing, and no backticks."""
    return _text(node, quoted=False)


def source(node: Expression) -> str:
    """Return text that parses back to this expression."""
    return _text(node, quoted=True)


def quote(name: str) -> str:
    plain = re.fullmatch(NAME, name) and name.lower() not in KEYWORDS
    return name if plain else "`" + name.replace("`", "``") + "`"


def _scalar_text(value: Scalar) -> str:
    return f"date('{value}')" if isinstance(value, datetime.date) else repr(value)


def _precedence(node: Expression) -> int:
    if isinstance(node, Literal) and isinstance(node.value, int | float) and node.value < 0:
        return PRECEDENCE["negate"]
    return PRECEDENCE[node.operator] if isinstance(node, Operation) else _ATOM


def _text(node: Expression, quoted: bool, tighter_than: int = 0) -> str:
    level = _precedence(node)
    if level <= tighter_than:
        return f"({_text(node, quoted)})"
    match node:
        case Column(name):
            return quote(name) if quoted else name
        case Literal(value):
            return _scalar_text(value)
        case Values(items):
            return f"[{', '.join(map(_scalar_text, items))}]"
        case Call(function, arguments, keywords):
            parts = [_text(argument, quoted) for argument in arguments]
            parts += [f"{key}={_text(value, quoted)}" for key, value in keywords]
            return f"{function}({', '.join(parts)})"
        case Operation("negate" | "not" as operator, (operand,)):
            return ("not " if operator == "not" else "-") + _text(operand, quoted, level - 1)
        case Operation("is null", (operand,)):
            return f"{_text(operand, quoted, level)} is null"
        case Operation("**", (base, exponent)):
            return f"{_text(base, quoted, level)} ** {_text(exponent, quoted, level - 1)}"
        case _:
            first, *rest = node.operands
            chains = level != PRECEDENCE["=="]
            parts = [_text(first, quoted, level - chains)] + [_text(o, quoted, level) for o in rest]
            return f" {node.operator} ".join(parts)

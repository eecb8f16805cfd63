"""Names and constants as SQL. Every piece of a user's text passes through here."""

import re
from collections.abc import Sequence
from math import isfinite

from tallfit_service.errors import FailedPrecondition

INFINITY = "CAST('Infinity' AS DOUBLE PRECISION)"
MAX_CHARACTERS = 64 << 20
_RUN = 50  # operands in a row; both databases limit how deep an expression may be
# A backslash is an escape under some settings of PostgreSQL, and clients rewrite line ends.
_SPELT_BY_NUMBER = re.compile(r"([\\\x01-\x1f])")


def inexpressible(what: str) -> FailedPrecondition:
    message = f"SQL cannot express {what}. Use score, which serves every model."
    return FailedPrecondition(message, "NO_SQL", "model")


def identifier(name: str) -> str:
    if not name or "\0" in name:
        raise inexpressible(f"the name {name!r}")
    return '"' + name.replace('"', '""') + '"'


def string(text: str) -> str:
    if "\0" in text:
        raise inexpressible(f"the text {text!r}, which holds a null character")
    parts = [
        f"chr({ord(part)})" if position % 2 else "'" + part.replace("'", "''") + "'"
        for position, part in enumerate(_SPELT_BY_NUMBER.split(text))
    ]
    return joined(" || ", parts)


def real(value: float) -> str:
    """With an exponent, DuckDB reads a double and not a decimal."""
    if not isfinite(value):
        return "NULL" if value != value else INFINITY if value > 0 else f"(-{INFINITY})"
    text = repr(float(value))
    if "e" not in text:
        text += "e0"
    return f"({text})" if text.startswith("-") else text


def double(sql: str) -> str:
    return f"CAST({sql} AS DOUBLE PRECISION)"


def joined(operator: str, operands: Sequence[str]) -> str:
    while len(operands) > _RUN:
        operands = [joined(operator, operands[k : k + _RUN]) for k in range(0, len(operands), _RUN)]
    return operands[0] if len(operands) == 1 else bounded(f"({operator.join(operands)})")


def bounded(sql: str) -> str:
    if len(sql) > MAX_CHARACTERS:
        raise inexpressible(f"this model in {MAX_CHARACTERS:,} characters")
    return sql

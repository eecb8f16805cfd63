"""Errors for values that a fit cannot use: which value, in which file, and what avoids it."""

import numpy as np

from tallfit_service.design.design import Design
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    Operation,
    label,
    source,
    walk,
)
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.rows import Rows
from tallfit_service.design.types import TEXTUAL
from tallfit_service.errors import InvalidArgument


def null_value(column: str, rows: Rows) -> InvalidArgument:
    message = f"Column {column!r} has a null or NaN{rows.place}, and missing is 'error'."
    return InvalidArgument(message, "MISSING_VALUE", "missing")


def bad_amount(
    option: str, node: Expression, value: float, problem: str, rows: Rows
) -> InvalidArgument:
    found = f"The {option} {source(node)} has the value {value:g}{rows.place}"
    return InvalidArgument(f"{found}, which is {problem}.", "BAD_WEIGHT", option)


def in_products(design: Design, rows: Rows, dense: np.ndarray) -> InvalidArgument:
    """Explain the first value of the dense block that is not finite."""
    product, row = np.argwhere(~np.isfinite(dense))[0]
    if (response := design.recipe.response) and product == len(design.products):
        return not_finite(design, label(response), [response], rows, row)
    variables = [variable for variable, _ in design.products[product]]
    return not_finite(design, ":".join(map(label, variables)), variables, rows, row)


def not_finite(
    design: Design,
    term: str,
    variables: list[Expression],
    rows: Rows,
    row: int,
    field: str = "formula",
) -> InvalidArgument:
    """Find the innermost expression that is not finite, and a filter that avoids it."""
    evaluator = design.evaluator
    roots = [root for variable in variables for root in design.arguments(variable)]
    cause = "it overflows"
    remedy = " and ".join(f"abs({source(root)}) < 1e10" for root in roots)
    for node in (node for root in roots for node in walk(root)):
        if not isinstance(node, Column | Call | Operation) or evaluator.kind(node) in TEXTUAL:
            continue
        with np.errstate(all="ignore"):
            value, nulls = evaluator.floats(node, rows)[row], evaluator.nulls(node, rows)
        if not np.isfinite(value) and (nulls is None or not nulls[row]):
            cause, remedy = f"{source(node)} is {value}", _remedy(node)
            break
    return InvalidArgument(
        f"The term {term} has no finite value for a row{rows.place}: {cause}. To leave such "
        f'rows out, add where="{remedy}".',
        "NOT_FINITE",
        field,
    )


def _remedy(node: Expression) -> str:
    match node:
        case Call("number"):
            return f"{source(node)} is not null"
        case Call(name, (argument,)) if name in FUNCTIONS and FUNCTIONS[name].domain:
            return FUNCTIONS[name].domain.format(source(argument))
        case Operation("/" | "//" | "%", (_, divisor)):
            return f"{source(divisor)} != 0"
    return f"abs({source(node)}) < 1e308"

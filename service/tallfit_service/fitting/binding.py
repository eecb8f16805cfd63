"""Binding a request's formula and options to the columns of its files."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from tallfit_service.data.dataset import Dataset, File
from tallfit_service.design.design import Recipe
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    columns_in,
    label,
    required_columns,
)
from tallfit_service.design.formula import Term, parse_formula
from tallfit_service.design.parser import parse_expression
from tallfit_service.design.typecheck import fix_dates
from tallfit_service.engine.planning import footers_of
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.methods import METHODS
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.splits import share_of


class Binding(NamedTuple):
    recipe: Recipe  # not yet surveyed
    files: list[File]
    blank: list[str]  # files of no bytes
    variance: tuple[Term, ...]  # of the option `variance`


def bind(spec: FitSpec, context: Context) -> Binding:
    cluster, monitor, today = context.cluster, context.monitor, context.today

    def read(text: str, field: str) -> Expression:
        return fix_dates(parse_expression(text, field), today, field)

    def named(text: str, field: str) -> Expression:
        return Column(text) if text in dataset.names else read(text, field)

    def given(*names: str) -> dict[str, Any]:
        return {name: named(text, name) for name in names if (text := getattr(spec, name))}

    where = read(spec.where, "where") if spec.where else None
    footers = partial(footers_of, cluster=cluster, monitor=monitor)
    dataset = Dataset(spec.data, where, footers, roots=context.roots)
    amounts, keys, hashed = (
        given("weights", "frequency", "offset"),
        given("by", "fold_column"),
        given("fold_by"),
    )
    if spec.exposure:
        amounts["offset"] = Call("log", (named(spec.exposure, "exposure"),))
    hashed |= {f"cluster/{k}": named(text, "cluster") for k, text in enumerate(spec.cluster)}
    texts = {"validation": spec.validation, "test": spec.test}
    marks = {k: read(text, k) for k, text in texts.items() if text and share_of(text, k) is None}
    options = amounts | keys | hashed
    formula = parse_formula(
        spec.formula, lambda taken: dataset.others(columns_in(*taken, *options.values()))
    )

    def fixed(terms: Iterable[Term]) -> tuple[Term, ...]:
        return tuple(tuple(fix_dates(v, today, "formula") for v in term) for term in terms)

    response, terms, absorbed = (
        fix_dates(formula.response, today, "formula"),
        fixed(formula.terms),
        fixed(formula.absorbed),
    )
    if (response,) in terms:
        message = f"The response {label(response)} is also on the right of the formula."
        raise InvalidArgument(message, "BAD_FORMULA", "formula")
    if not terms and not formula.intercept and not absorbed:
        raise InvalidArgument("The formula has no term and no intercept.", "BAD_FORMULA", "formula")
    noise = fixed(_variance_terms(spec.variance, response)) if spec.variance else ()

    dataset.expect(dict.fromkeys(columns_in(*formula.removed), "formula"))
    uses: list[tuple[str, Expression | None]] = [("where", where), *(options | marks).items()]
    uses += [("variance", variable) for term in noise for variable in term]
    uses += [
        ("formula", variable) for term in [(response,), *terms, *absorbed] for variable in term
    ]
    fields = {column: name.split("/")[0] for name, node in uses for column in columns_in(node)}
    types, files = dataset.select(fields, absent_is_null=spec.absent_columns == "null")
    recipe = Recipe(
        types,
        response,
        terms,
        intercept=formula.intercept or bool(absorbed),
        every_level=METHODS[spec.method].every_level,
        where=where,
        missing=spec.missing,
        absorbed=absorbed,
        keys=keys,
        hashed=hashed,
        marks=marks,
        also=() if spec.missing == "impute" else tuple(required_columns(*chain(*noise))),
        **amounts,
    )
    return Binding(recipe, files, dataset.blank, noise)


def _variance_terms(text: str, response: Expression) -> tuple[Term, ...]:
    try:
        formula = parse_formula(f"y ~ {text.removeprefix('~')}", lambda taken: ())
    except InvalidArgument as error:
        raise InvalidArgument(f"variance: {error}", error.reason, "variance") from None
    uses_response = set(columns_in(*chain(*formula.terms))) & set(columns_in(response))
    if formula.absorbed or not (formula.intercept and formula.terms) or uses_response:
        message = "variance must list its terms: no '.', '|' or '- 1', and not the response."
        raise InvalidArgument(message, "BAD_OPTION", "variance")
    return formula.terms

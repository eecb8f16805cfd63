"""A design: what to compute from each row, fixed before any row is read."""

import datetime
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeGuard

import numpy as np

from tallfit_service.design.bases import BASES, Basis
from tallfit_service.design.category import Category, Pair
from tallfit_service.design.contrasts import codings_of
from tallfit_service.design.evaluate import Evaluator, State
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    columns_in,
    label,
    quote,
    required_columns,
    source,
    walk,
)
from tallfit_service.design.formula import MAX_TERMS, Term, term_label
from tallfit_service.design.functions import FUNCTIONS
from tallfit_service.design.parser import parse_expression
from tallfit_service.design.typecheck import Checker, fix_dates
from tallfit_service.design.types import ColumnType, Kind
from tallfit_service.errors import InvalidArgument
from tallfit_service.stats.batch import CONSTANT, Block, Layout

ROW_OPTIONS = ("where", "weights", "frequency", "offset")
_TERM_FIELDS, _CARRIED = ("terms", "absorbed"), ("keys", "hashed", "marks")

type Component = tuple[Expression, int]  # a numeric variable, and which of its columns
type Product = tuple[Component, ...]  # one row of the dense block


@dataclass(frozen=True)
class Recipe:
    """Everything that a design follows from. A model stores this."""

    types: Mapping[str, ColumnType]
    response: Expression | None
    terms: tuple[Term, ...]
    intercept: bool = True
    every_level: bool = False  # no reference levels, as penalized methods want
    where: Expression | None = None
    weights: Expression | None = None
    frequency: Expression | None = None
    offset: Expression | None = None
    missing: str = "drop"
    # What the survey found, and levels chosen by the fit, by the source text of what they are for:
    state: State = field(default_factory=dict)
    fills: Mapping[str, float] = field(default_factory=dict)  # for the nulls of a number
    unpooled: Mapping[str, str] = field(default_factory=dict)  # a category's frequent labels
    references: Mapping[str, str] = field(default_factory=dict)  # overrides `ref=`
    also: tuple[str, ...] = ()  # columns whose nulls drop a row, though nothing encodes them
    absorbed: tuple[Term, ...] = ()  # categories with columns in the layout, but not in the model
    # Carried with the rows for the fit's own use, each under the name of its option:
    keys: Mapping[str, Expression] = field(default_factory=dict)  # coded as factors
    hashed: Mapping[str, Expression] = field(default_factory=dict)  # 64-bit hashes of the labels
    marks: Mapping[str, Expression] = field(default_factory=dict)  # conditions; null is false

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys(variable for term in self.terms for variable in term))

    def to_json(self) -> dict[str, Any]:
        nodes = {name: getattr(self, name) for name in ("response", *ROW_OPTIONS)}
        return {
            **vars(self),
            "also": list(self.also),
            **{name: node and source(node) for name, node in nodes.items()},
            "types": {name: vars(column).copy() for name, column in self.types.items()},
            **{name: [list(map(source, t)) for t in getattr(self, name)] for name in _TERM_FIELDS},
            **{name: {k: source(v) for k, v in getattr(self, name).items()} for name in _CARRIED},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Recipe:
        def read(text: str) -> Expression:  # today() was fixed before it was stored
            return fix_dates(parse_expression(text, "model"), datetime.date.min, "model")

        fields = {**stored, "also": tuple(stored["also"])}
        for name in ("response", *ROW_OPTIONS):
            fields[name] = stored[name] and read(stored[name])
        for name in _TERM_FIELDS:
            fields[name] = tuple(tuple(map(read, term)) for term in stored[name])
        for name in _CARRIED:
            fields[name] = {option: read(text) for option, text in stored[name].items()}
        fields["types"] = {
            name: ColumnType(**{**column, "kind": Kind(column["kind"])})
            for name, column in stored["types"].items()
        }
        return cls(**fields)


@dataclass(frozen=True)
class Part:
    """Level codes times a numeric block. Most terms are one part; `a:b` without `b` is two."""

    term: int
    variables: Term
    reduced: frozenset[Expression]  # categories that leave out their reference level
    factor: int  # into Design.factors, or CONSTANT
    products: tuple[int, ...]  # rows of the dense block, first variable fastest; or (CONSTANT,)


class Design:
    """Lays terms out as a dense block of distinct numeric products, and factors that hold codes."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.evaluator = Evaluator(recipe.types, recipe.state)
        self.categories: dict[Expression, int] = {}  # variable -> factor
        self.suffixes: dict[Expression, list[str]] = {}  # numeric variable -> its columns
        self.bases: dict[Expression, Basis] = {}
        self.factors: list[Category | Pair] = []

        effects = [*recipe.variables, *(v for term in recipe.absorbed for v in term)]
        roles = [recipe.offset, recipe.weights, recipe.frequency]
        roles += [*recipe.keys.values(), *recipe.hashed.values(), *map(Column, recipe.also)]
        self.inputs = columns_in(*effects, recipe.offset)  # what a prediction needs
        self.required_inputs = required_columns(*effects, recipe.offset)
        needed = [recipe.response, *effects, *roles]
        self.columns = columns_in(*needed, recipe.where, *recipe.marks.values())
        imputing = recipe.missing == "impute"
        # A null in a required column drops the row; one in an imputed column does not.
        self.required = required_columns(*([recipe.response, *roles] if imputing else needed))
        optional = required_columns(*effects) if imputing else []
        self.imputed = dict.fromkeys(name for name in optional if name not in self.required)

        self._check_row_options()
        self._check_names()
        for variable in recipe.variables:
            self._classify(variable)

        self.products = self._order_products()
        self.plain = [c.name for ((c, _), *more) in self.products if _is_plain(c) and not more]
        self.plain_kinds = [recipe.types[name].kind for name in self.plain]
        self.parts = list(self._parts())
        blocks = [Block(p.factor, c) for p in self.parts for c in p.products if p.factor >= 0]
        self.absorbed = [self._factor([self._key(v) for v in term]) for term in recipe.absorbed]
        self.keys = {name: self._factor([self._key(v, name)]) for name, v in recipe.keys.items()}
        self.hashed = {name: self._as_category(v, name) for name, v in recipe.hashed.items()}
        blocks += [Block(factor, CONSTANT) for factor in self.absorbed]
        width = len(self.products) + (recipe.response is not None)
        multi = [
            f
            for f in range(len(self.factors))
            if any(self.category(m).is_list for m in self.members(f))
        ]
        self.layout = Layout(width, tuple(dict.fromkeys(blocks)), frozenset(multi))
        # Whether a prediction may rest on an imputed value or a pooled level.
        self.substitutes = bool(self.imputed or recipe.unpooled)

    @cached_property
    def term_labels(self) -> list[str]:
        return [term_label(term) for term in self.recipe.terms]

    @cached_property
    def rounding(self) -> np.ndarray:
        """For each product, the share of its size by which storage may have rounded it."""
        types = self.recipe.types
        single = [any(_is_plain(v) and types[v.name].single for v, _ in p) for p in self.products]
        return np.where(single, np.finfo(np.float32).eps, 4 * np.finfo(float).eps)

    def product_label(self, row: int) -> str:
        return ":".join(label(v) + self.suffixes[v][k] for v, k in self.products[row])

    def members(self, factor: int) -> list[int]:
        """Return the categories that a factor combines."""
        node = self.factors[factor]
        return [*self.members(node.left), node.right] if isinstance(node, Pair) else [factor]

    def category(self, factor: int) -> Category:
        node = self.factors[factor]
        assert isinstance(node, Category)
        return node

    def factor_label(self, factor: int) -> str:
        return ":".join(self.category(member).label for member in self.members(factor))

    def arguments(self, variable: Expression) -> tuple[Expression, ...]:
        """Return the expressions that a numeric variable's columns are computed from."""
        return self.bases[variable].arguments if variable in self.bases else (variable,)

    def is_imputed(self, node: Expression) -> bool:
        return bool(self.imputed) and any(name in self.imputed for name in required_columns(node))

    def _as_category(self, node: Expression, field: str) -> Category:
        is_wrapped = isinstance(node, Call) and node.function == "C"
        category = self._category(node if is_wrapped else Call("C", (node,)), field)
        assert category is not None
        if category.is_list:
            Checker(self.recipe.types, field).refuse(node, "a list cannot be a key or be absorbed.")
        return category

    def _category(self, variable: Expression, field: str) -> Category | None:
        recipe = self.recipe
        if (category := Category.of(variable, Checker(recipe.types, field))) is None:
            return None
        return replace(
            category,
            reference=recipe.references.get(source(variable), category.reference),
            grouping=replace(category.grouping, unpooled=recipe.unpooled.get(source(variable))),
            nullable=self.is_imputed(variable),
        )

    def _key(self, node: Expression, field: str = "formula") -> Expression:
        """Give codes to something that is a category whatever its type."""
        category = self._as_category(node, field)
        if category.variable not in self.categories:
            self.categories[category.variable] = len(self.factors)
            self.factors.append(category)
        return category.variable

    def _check_row_options(self) -> None:
        for name, mark in self.recipe.marks.items():
            Checker(self.recipe.types, name).condition(mark)
        for name in ("response", *ROW_OPTIONS):
            if (node := getattr(self.recipe, name)) is None:
                continue
            checker = Checker(self.recipe.types, "formula" if name == "response" else name)
            if name == "where":
                checker.condition(node)
            else:
                checker.number(node, node)
            if name not in ("response", "offset") and any(map(is_surveyed, walk(node))):
                checker.refuse(node, f"center, scale and rescale cannot be used in {name}.")

    def _check_names(self) -> None:
        """Coefficients are looked up by name, so one would hide the other."""
        names = Counter(["Intercept"] * self.recipe.intercept + self.term_labels)
        for name in (name for name, count in names.items() if count > 1):
            message = (
                f"Two coefficients would be named {name!r}. Write the column of that name as "
                f"I({quote(name)})."
            )
            raise InvalidArgument(message, "BAD_FORMULA", "formula")

    def _classify(self, variable: Expression) -> None:
        checker = Checker(self.recipe.types)
        if isinstance(variable, Call) and variable.function in BASES:
            basis = BASES[variable.function]
            kinds = [checker.number(node, variable) for node in basis.arguments_of(variable)]
            state = self.recipe.state.get(source(variable))
            self.bases[variable] = basis(variable, kinds[0] if kinds else Kind.NUMBER, state)
            self.suffixes[variable] = self.bases[variable].suffixes
        elif category := self._category(variable, "formula"):
            self.categories[variable] = len(self.factors)
            self.factors.append(category)
        else:
            self.suffixes[variable] = [""]

    def _term_products(self, term: Term) -> Iterator[Product]:
        numeric = [variable for variable in term if variable in self.suffixes]
        choices = [[(v, k) for k in range(len(self.suffixes[v]))] for v in reversed(numeric)]
        return (choice[::-1] for choice in product(*choices) if choice)

    def _order_products(self) -> list[Product]:
        """Bare columns come first, as they are copied straight from the rows."""
        found: dict[frozenset[Component], Product] = {}
        for term in self.recipe.terms:
            for components in self._term_products(term):
                found.setdefault(frozenset(components), components)
                if len(found) > MAX_TERMS:
                    message = f"With {term_label(term)} the formula passes {MAX_TERMS:,} columns."
                    raise InvalidArgument(message, "FORMULA_TOO_LARGE", "formula")
        return sorted(found.values(), key=lambda p: len(p) > 1 or not _is_plain(p[0][0]))

    def _parts(self) -> Iterator[Part]:
        row_of = {frozenset(components): row for row, components in enumerate(self.products)}
        spanned: set[frozenset[Expression]] = {frozenset()} if self.recipe.intercept else set()
        for index, term in enumerate(self.recipe.terms):
            rows = tuple(row_of[frozenset(p)] for p in self._term_products(term)) or (CONSTANT,)
            categories = [variable for variable in term if variable in self.categories]
            # A list's columns do not sum to one, so like a number it spans no other term.
            lists = [v for v in categories if self.category(self.categories[v]).is_list]
            categories = [variable for variable in categories if variable not in lists]
            if len(lists) > 1:
                message = f"The term {term_label(term)} crosses two lists; a term may have one."
                raise InvalidArgument(message, "BAD_FORMULA", "formula")
            if self.recipe.every_level:
                codings = [dict.fromkeys(categories, False)]
            else:
                codings = codings_of(categories, frozenset(term) - set(categories), spanned)
            for coding in codings:
                coding.update(dict.fromkeys(lists, False))
                variables = tuple(v for v in term if v in coding or v in self.suffixes)
                reduced = frozenset(v for v, is_reduced in coding.items() if is_reduced)
                yield Part(index, variables, reduced, self._factor(list(coding)), rows)

    def _factor(self, categories: Sequence[Expression]) -> int:
        factor, *others = sorted(self.categories[v] for v in categories) or [CONSTANT]
        for other in others:
            if (pair := Pair(factor, other)) not in self.factors:
                self.factors.append(pair)
            factor = self.factors.index(pair)
        return factor


def _is_plain(node: Expression) -> TypeGuard[Column]:
    return isinstance(node, Column)


def is_surveyed(node: Expression) -> TypeGuard[Call]:
    """Say whether this is a call of a function, such as `scale`, that needs a survey."""
    function = FUNCTIONS.get(node.function) if isinstance(node, Call) else None
    return function is not None and function.freeze is not None

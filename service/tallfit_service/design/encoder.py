"""Rows to arrays. The same code serves a billion-row fit and a one-row prediction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NoReturn

import numpy as np

from tallfit_service.design import kernels
from tallfit_service.design.category import Category, Pair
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
from tallfit_service.design.functions import BASES, FUNCTIONS, options_of
from tallfit_service.design.levels import Levels
from tallfit_service.design.rows import Rows
from tallfit_service.design.types import Kind
from tallfit_service.errors import InvalidArgument
from tallfit_service.stats.batch import Batch, aligned_empty


@dataclass
class RowCounts:
    read: int = 0
    kept: int = 0
    filtered: int = 0  # by `where`
    incomplete: int = 0  # null in at least one used column
    weightless: int = 0
    nulls: Counter[str] = field(default_factory=Counter)  # by column

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*(getattr(self, name) + value for name, value in vars(other).items()))


def empty_levels(design: Design) -> list[Levels]:
    return [Levels.empty(isinstance(f, Category) and f.is_text) for f in design.factors]


class Encoder:
    """Encodes every row it is given, with NaN for a null number and -1 for a null level.

    With `levels` the codes are fixed, and an unseen level is -1 too; without, they grow.
    """

    def __init__(self, design: Design, levels: Sequence[Levels] | None = None) -> None:
        self.design = design
        self.grow = levels is None
        self.levels = empty_levels(design) if levels is None else levels
        self._derived = list(enumerate(design.products))[len(design.plain) :]

    def fill_products(self, rows: Rows, dense: np.ndarray) -> bool:
        """Write the design's products into `dense`. True means that all of them are finite."""
        design = self.design
        finite = rows.fill(design.plain, design.plain_kinds, dense)
        if not self._derived:
            return finite
        values: dict[Expression, Sequence[np.ndarray]] = {
            Column(name): [row] for name, row in zip(design.plain, dense, strict=False)
        }
        with np.errstate(all="ignore"):
            for row, components in self._derived:
                for variable, _ in components:
                    if variable not in values:
                        values[variable] = self._variable(variable, rows)
                product = reduce(np.multiply, [values[v][k] for v, k in components])
                finite &= kernels.copy_finite(product, dense[row])
        return finite

    def _variable(self, variable: Expression, rows: Rows) -> Sequence[np.ndarray]:
        if isinstance(variable, Call) and (basis := BASES.get(variable.function)):
            x = self.design.evaluator.floats(variable.arguments[0], rows)
            return list(basis.apply(x, **options_of(variable, basis.options)))
        return [self.design.evaluator.floats(variable, rows)]

    def evaluate(self, node: Expression, rows: Rows) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.design.evaluator.floats(node, rows)

    def codes(self, rows: Rows) -> np.ndarray:
        """Return (factors, rows) level codes."""
        codes = np.empty((len(self.levels), rows.count), np.int32)
        for i, factor in enumerate(self.design.factors):
            levels = self.levels[i]
            if isinstance(factor, Pair):
                keys = Pair.keys(codes[factor.left], codes[factor.right])
                levels.code(keys, grow=self.grow, out=codes[i])
            elif (
                factor.plain_column
                and (labels := rows.plain_labels(factor.plain_column, factor.type.kind))
                and not self.grow
            ):
                known = levels.by_label
                codes[i] = [known.get(label, -1) for label in labels]
            else:
                with np.errstate(all="ignore"):
                    values = factor.values(rows, self.design.evaluator)
                levels.code(values, grow=self.grow, out=codes[i])
        return codes


class TrainingEncoder(Encoder):
    """Encodes the rows that a fit uses, counts those it does not, and refuses bad values."""

    def __init__(self, design: Design, levels: Sequence[Levels] | None = None) -> None:
        super().__init__(design, levels)
        self.counts = RowCounts()
        self._computed = [
            factor.value
            for factor in design.factors
            if isinstance(factor, Category) and not factor.is_text and not factor.plain_column
        ]

    def encode(self, rows: Rows, file: int = 0, first_row: int = 0) -> Batch:
        design, recipe, counts = self.design, self.design.recipe, self.counts
        counts.read += rows.count
        if recipe.where:
            counts.filtered += self._narrow(rows, self.evaluate(recipe.where, rows) == 1)

        dense = aligned_empty((design.layout.width, rows.count))
        finite = self.fill_products(rows, dense)
        if recipe.response:
            finite &= kernels.copy_finite(self.evaluate(recipe.response, rows), dense[-1])
        if recipe.missing != "keep":
            # Most batches are clean, and a bare column that came out finite holds no null.
            cleared = set(design.plain) if finite else set()
            dense = self._drop_unusable(
                rows, dense, [c for c in design.required if c not in cleared]
            )
            if not finite and not np.isfinite(dense).all():
                self._refuse_products(rows, dense)
            for node in self._computed:
                self._finite(node, rows, "formula")

        frequency = self._amount("frequency", rows)
        weights = self._amount("weights", rows)
        if frequency is not None:
            weights = frequency if weights is None else weights * frequency
        offset = self._finite(recipe.offset, rows, "offset") if recipe.offset else None
        counts.kept += rows.count
        codes = self.codes(rows)
        sizes = tuple(map(len, self.levels))
        extras = {name: self.evaluate(mark, rows) == 1 for name, mark in recipe.marks.items()}
        with np.errstate(all="ignore"):
            extras |= {k: c.hashes(rows, design.evaluator) for k, c in design.hashed.items()}
        place = file, first_row, rows.selection
        return Batch(dense, codes, sizes, weights, frequency, offset, *place, extras)

    @staticmethod
    def _narrow(rows: Rows, keep: np.ndarray) -> int:
        dropped = rows.count - int(np.count_nonzero(keep))
        if dropped:
            rows.keep(keep)
        return dropped

    def _drop_unusable(self, rows: Rows, dense: np.ndarray, columns: list[str]) -> np.ndarray:
        recipe, counts = self.design.recipe, self.counts
        keep = np.ones(rows.count, bool)
        for name in columns:
            if (nulls := rows.nulls(name, recipe.types[name].kind)) is not None:
                if recipe.missing == "error":
                    raise InvalidArgument(
                        f"Column {name!r} has a null or NaN{rows.place}, and missing is 'error'.",
                        "MISSING_VALUE",
                        "missing",
                    )
                counts.nulls[name] += int(np.count_nonzero(nulls))
                keep &= ~nulls
        complete = int(np.count_nonzero(keep))
        counts.incomplete += rows.count - complete
        for node in (recipe.weights, recipe.frequency):
            if node:
                keep &= self.evaluate(node, rows) != 0
        usable = int(np.count_nonzero(keep))
        counts.weightless += complete - usable
        return dense if usable == rows.count else dense.take(rows.keep(keep), axis=1)

    def _amount(self, option: str, rows: Rows) -> np.ndarray | None:
        recipe = self.design.recipe
        if (node := getattr(recipe, option)) is None:
            return None
        if recipe.missing == "keep":
            return self.evaluate(node, rows)
        values = self._finite(node, rows, option)
        if (bad := values < 0).any():
            problem = "negative"
        elif option == "frequency" and (bad := values != np.floor(values)).any():
            problem = "not a whole number; for fractions use weights"
        else:
            return values
        raise InvalidArgument(
            f"The {option} {source(node)} has the value {values[bad][0]:g}{rows.place}, "
            f"which is {problem}.",
            "BAD_WEIGHT",
            option,
        )

    def _finite(self, node: Expression, rows: Rows, field: str) -> np.ndarray:
        values = self.evaluate(node, rows)
        if (bad := ~np.isfinite(values)).any():
            self._refuse(label(node), [node], rows, int(bad.argmax()), field)
        return values

    def _refuse_products(self, rows: Rows, dense: np.ndarray) -> NoReturn:
        design = self.design
        product, row = np.argwhere(~np.isfinite(dense))[0]
        if design.recipe.response and product == len(design.products):
            self._refuse(label(design.recipe.response), [design.recipe.response], rows, row)
        variables = [variable for variable, _ in design.products[product]]
        self._refuse(":".join(map(label, variables)), variables, rows, row)

    def _refuse(
        self, term: str, variables: list[Expression], rows: Rows, row: int, field: str = "formula"
    ) -> NoReturn:
        """Find the innermost expression that is not finite, and a filter that avoids it."""
        evaluator = self.design.evaluator
        roots = [
            v.arguments[0] if isinstance(v, Call) and v.function in BASES else v for v in variables
        ]
        nodes = [
            node
            for root in roots
            for node in walk(root)
            if isinstance(node, Column | Call | Operation)
        ]
        nodes = [node for node in nodes if evaluator.kind(node) is not Kind.TEXT]
        culprits = [node for node in nodes if not np.isfinite(self.evaluate(node, rows)[row])]
        if culprits:
            culprit = culprits[0]
            cause, remedy = (
                f"{source(culprit)} is {self.evaluate(culprit, rows)[row]}",
                _remedy(culprit),
            )
        else:
            cause = "it overflows"
            remedy = " and ".join(f"abs({source(root)}) < 1e10" for root in roots)
        raise InvalidArgument(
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

"""Rows to arrays. The same code serves a billion-row fit and a one-row prediction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from tallfit_service.design import kernels, refusals
from tallfit_service.design.category import Category, Pair
from tallfit_service.design.design import Design
from tallfit_service.design.expression import Column, Expression, label, source
from tallfit_service.design.levels import Levels, first_in_row
from tallfit_service.design.rows import Rows
from tallfit_service.design.types import TEXTUAL
from tallfit_service.stats.batch import Batch, Entries, aligned_empty

_FEW_LEVELS = 10_000  # a Python dict of more is slow to build, and large


@dataclass
class RowCounts:
    read: int = 0
    kept: int = 0
    filtered: int = 0  # by `where`
    incomplete: int = 0  # null in at least one used column
    weightless: int = 0
    nulls: Counter[str] = field(default_factory=Counter)  # by column

    def __add__(self, other: RowCounts) -> RowCounts:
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
        self._multi = sorted(design.layout.multi)
        # A key that is in no term, such as a fold's, takes no part in a prediction.
        in_terms = {
            member for block in design.layout.blocks for member in design.members(block.factor)
        }
        self._skipped = design.layout.multi | (set(design.keys.values()) - in_terms)
        self._fills: dict[Expression, float] = {}
        self._plain_fills = None
        if fills := design.recipe.fills:
            nodes = (node for variable in design.suffixes for node in design.arguments(variable))
            self._fills = {node: fills[source(node)] for node in nodes if source(node) in fills}
            self._plain_fills = np.array([self._fills.get(Column(c), np.nan) for c in design.plain])

    @cached_property
    def pool_codes(self) -> dict[int, int]:
        """The code of each factor's pool, for those that have one. Levels must be fixed."""
        design = self.design
        pooling = [
            factor
            for factor in design.categories.values()
            if design.category(factor).grouping.pools
        ]
        codes = {
            factor: design.category(factor).pool_code(self.levels[factor]) for factor in pooling
        }
        return {factor: code for factor, code in codes.items() if code >= 0}

    def fill_products(self, rows: Rows, dense: np.ndarray) -> list[int]:
        """Write the design's products into `dense`; return its rows that may not be finite."""
        design = self.design
        dirty = self._fill_plain(rows, dense)
        if dirty and self._plain_fills is not None and kernels.fill_nulls(dense, self._plain_fills):
            dirty = []
        if not self._derived:
            return dirty
        values: dict[Expression, Sequence[np.ndarray]] = {
            Column(name): [row] for name, row in zip(design.plain, dense, strict=False)
        }
        with np.errstate(all="ignore"):
            for row, components in self._derived:
                for variable, _ in components:
                    if variable not in values:
                        values[variable] = self._variable(variable, rows)
                product = reduce(np.multiply, [values[v][k] for v, k in components])
                if not kernels.copy_finite(product, dense[row]):
                    dirty.append(row)
        return dirty

    def _fill_plain(self, rows: Rows, dense: np.ndarray) -> list[int]:
        return rows.fill(self.design.plain, self.design.plain_kinds, dense)

    def _variable(self, variable: Expression, rows: Rows) -> Sequence[np.ndarray]:
        if basis := self.design.bases.get(variable):
            return list(basis(*(self._filled(node, rows) for node in basis.arguments)))
        return [self._filled(variable, rows)]

    def _filled(self, node: Expression, rows: Rows) -> np.ndarray:
        """Fill only what a null left without a value: log(-1) is a fault, not a gap."""
        evaluator = self.design.evaluator
        values = evaluator.floats(node, rows)
        if (
            self._fills
            and node in self._fills
            and (nulls := evaluator.nulls(node, rows)) is not None
        ):
            return np.where(nulls & np.isnan(values), self._fills[node], values)
        return values

    def evaluate(self, node: Expression, rows: Rows) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.design.evaluator.floats(node, rows)

    def codes(self, rows: Rows) -> np.ndarray:
        """Return (factors, rows) level codes; 0 for a mere key, and where `lists` has the codes."""
        codes = np.empty((len(self.levels), rows.count), np.int32)
        for i, factor in enumerate(self.design.factors):
            levels = self.levels[i]
            if i in self._skipped:
                codes[i] = 0
            elif isinstance(factor, Pair):
                keys = Pair.keys(codes[factor.left], codes[factor.right])
                levels.code(keys, grow=self.grow, out=codes[i])
            elif known := not self.grow and _known_codes(factor, levels, rows):
                codes[i] = known
            else:
                with np.errstate(all="ignore"):
                    values = factor.values(rows, self.design.evaluator)
                levels.code(values, grow=self.grow, out=codes[i])
        return codes

    def lists(self, rows: Rows, codes: np.ndarray) -> dict[int, Entries]:
        """Return the entries of the multi-hot factors.

        An unseen level's entry is -1. Its row, and one whose list is null, become -1 in `codes`.
        """
        lists: dict[int, Entries] = {}
        for i in self._multi:
            factor = self.design.factors[i]
            if isinstance(factor, Pair):
                listed = lists[factor.left if factor.left in lists else factor.right]
                left, right = (
                    entry_codes(f, listed, codes, lists) for f in (factor.left, factor.right)
                )
                lists[i] = Entries(
                    listed.bounds, self.levels[i].code(Pair.keys(left, right), grow=self.grow)
                )
            else:
                lists[i] = self._entries(factor, self.levels[i], rows)
                nulls = self.design.evaluator.nulls(factor.value, rows)
                if nulls is not None and not factor.nullable:
                    codes[i, nulls] = -1
            if lists[i].codes.min(initial=0) < 0:
                codes[i, lists[i].rows[lists[i].codes < 0]] = -1
        return lists

    def _entries(self, category: Category, levels: Levels, rows: Rows) -> Entries:
        owners, values = category.listed_values(rows, self.design.evaluator)
        codes = levels.code(values, grow=self.grow)
        if codes.min(initial=0) < 0:  # two unseen labels are not a repeat
            first = first_in_row(owners, values)
        else:
            first = kernels.first_occurrences(owners, codes, len(levels))
        bounds = np.zeros(rows.count + 1, np.int64)
        np.cumsum(np.bincount(owners[first], minlength=rows.count), out=bounds[1:])
        return Entries(bounds, codes[first])


def entry_codes(
    factor: int, listed: Entries, codes: np.ndarray, lists: Mapping[int, Entries]
) -> np.ndarray:
    """Return a factor's code at each entry of a list that it is, or is crossed with."""
    return (
        lists[factor].codes if factor in lists else np.repeat(codes[factor], np.diff(listed.bounds))
    )


def _known_codes(category: Category, levels: Levels, rows: Rows) -> list[int] | None:
    """Look up a few Python labels without Arrow, if all of them are levels."""
    column = category.plain_column
    if not column or len(levels) > _FEW_LEVELS:
        return None
    if not (labels := rows.plain_labels(column, category.type.kind)):
        return None
    known = levels.by_label
    codes = [known.get(label, -1) for label in labels]
    return None if -1 in codes else codes


class TrainingEncoder(Encoder):
    """Encodes the rows that a fit uses, counts those it does not, and refuses bad values."""

    def __init__(self, design: Design, levels: Sequence[Levels] | None = None) -> None:
        super().__init__(design, levels)
        self.counts = RowCounts()
        self._skipped = design.layout.multi
        bare = dict(enumerate(design.plain))  # by row of the dense block, where a null is NaN
        self._bare_response = None
        if isinstance(response := design.recipe.response, Column):
            self._bare_response = [response.name], [design.recipe.types[response.name].kind]
            bare[design.layout.width - 1] = response.name
        self._required, in_dense = list(design.required), set(bare.values())
        self._kinds = [design.recipe.types[name].kind for name in self._required]
        required = set(self._required)
        self._bare = {row for row, name in bare.items() if name in required}
        self._others = [name for name in self._required if name not in in_dense]
        self._drops = False  # the last batch had rows that are of no use
        categories = [factor for factor in design.factors if isinstance(factor, Category)]
        self._computed = [
            category
            for category in [*categories, *design.hashed.values()]
            if category.type.kind not in TEXTUAL and not category.plain_column
        ]

    def encode(self, rows: Rows) -> Batch:
        design, recipe, counts = self.design, self.design.recipe, self.counts
        counts.read += rows.count
        if recipe.where:
            counts.filtered += self._narrow(rows, self.evaluate(recipe.where, rows) == 1)

        if recipe.missing == "keep":
            dense, _ = self._dense(rows)
        else:
            dense, dirty = self._usable_dense(rows)
            if dirty and not kernels.are_finite(dense, np.array(dirty)):
                raise refusals.in_products(design, rows, dense)
            for category in self._computed:
                if (np.abs(self._finite(category.value, rows, "formula")) >= 2**53).any():
                    category.refuse_rounded(rows, design.evaluator)

        frequency = self._amount("frequency", rows)
        weights = self._amount("weights", rows)
        if frequency is not None:
            weights = frequency if weights is None else weights * frequency
        offset = self._finite(recipe.offset, rows, "offset") if recipe.offset else None
        counts.kept += rows.count
        codes = self.codes(rows)
        lists = self.lists(rows, codes)
        sizes = tuple(map(len, self.levels))
        extras = {name: self.evaluate(mark, rows) == 1 for name, mark in recipe.marks.items()}
        with np.errstate(all="ignore"):
            extras |= {k: c.hashes(rows, design.evaluator) for k, c in design.hashed.items()}
        place = rows.origins, rows.selection
        return Batch(dense, codes, sizes, weights, frequency, offset, *place, extras, lists)

    def _dense(self, rows: Rows) -> tuple[np.ndarray, list[int]]:
        """Return the dense block, and its rows that may not be finite."""
        dense = aligned_empty((self.design.layout.width, rows.count))
        dirty = self.fill_products(rows, dense)
        if self._bare_response:
            is_finite = not rows.fill(*self._bare_response, dense[-1:])
        elif response := self.design.recipe.response:
            is_finite = kernels.copy_finite(self.evaluate(response, rows), dense[-1])
        else:
            is_finite = True
        return dense, dirty if is_finite else [*dirty, len(dense) - 1]

    def _usable_dense(self, rows: Rows) -> tuple[np.ndarray, list[int]]:
        """Drop the rows with a null or no weight, and return `_dense` of the others.

        Copying proves most data complete. Once it has not, nulls are looked for first.
        """
        count, found = rows.count, None if self._drops else self._dense(rows)
        types = self.design.recipe.types
        is_complete = (
            found is not None
            and self._bare.isdisjoint(found[1])
            and all(rows.nulls(name, types[name].kind) is None for name in self._others)
        )
        if not is_complete:
            self.counts.incomplete += self._narrow(rows, ~self._incomplete(rows))
        for node in filter(None, (self.design.recipe.weights, self.design.recipe.frequency)):
            self.counts.weightless += self._narrow(rows, self.evaluate(node, rows) != 0)
        self._drops = rows.count < count
        return self._dense(rows) if found is None or self._drops else found

    @staticmethod
    def _narrow(rows: Rows, keep: np.ndarray) -> int:
        dropped = rows.count - int(np.count_nonzero(keep))
        if dropped:
            rows.keep(keep)
        return dropped

    def _incomplete(self, rows: Rows) -> np.ndarray:
        """Mark the rows that lack a required value."""
        counts = rows.mark_nulls(self._required, self._kinds, marks := np.zeros(rows.count, bool))
        found = {name: n for name, n in zip(self._required, counts, strict=True) if n}
        if found and self.design.recipe.missing == "error":
            raise refusals.null_value(next(iter(found)), rows)
        self.counts.nulls.update(found)
        return marks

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
        raise refusals.bad_amount(option, node, values[bad][0], problem, rows)

    def _finite(self, node: Expression, rows: Rows, field: str) -> np.ndarray:
        values = self.evaluate(node, rows)
        if (bad := ~np.isfinite(values)).any():
            if (imputed := self.design.evaluator.nulls(node, rows)) is not None:
                bad &= ~imputed  # rows with any other null are gone
            if bad.any():
                row = int(bad.argmax())
                raise refusals.not_finite(self.design, label(node), [node], rows, row, field)
        return values

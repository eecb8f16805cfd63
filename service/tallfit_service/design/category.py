"""Categorical variables: how their values become levels, and how levels are named and ordered."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallfit_service.design import arrow, keys
from tallfit_service.design.evaluate import Evaluator
from tallfit_service.design.expression import Call, Column, Expression, Scalar, label, source
from tallfit_service.design.grouping import (
    NULL,
    POOL,
    SPECIAL_KEYS,
    Grouping,
    RowLabels,
    hashes_of,
    relabel,
    special_level,
    unlabelled,
)
from tallfit_service.design.levels import Labels, Levels, first_in_row, sort_order
from tallfit_service.design.options import Options
from tallfit_service.design.rows import Rows, Text
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import TEXTUAL, ColumnType, Kind
from tallfit_service.errors import InvalidArgument, suggestion

_OPTIONS = {"ref": None, "min_count": None, "top": None, "hash": None}
_NO_NUMBER = r"(?i)^\s*(|na|n/a|nan|null|none)\s*$"  # as gaps are written in a column of numbers


@dataclass(frozen=True)
class Pair:
    """The combinations of two factors that occur; its keys are `left code << 32 | right code`."""

    left: int
    right: int

    @staticmethod
    def keys(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left.astype(np.int64) << 32) | right  # negative if either code is

    @staticmethod
    def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return keys >> 32, keys & 0xFFFFFFFF


@dataclass(frozen=True)
class Category:
    variable: Expression  # as the formula has it, such as C(hour)
    value: Expression  # what it categorizes
    type: ColumnType
    reference: Scalar | None = None
    grouping: Grouping = field(default_factory=Grouping)
    nullable: bool = False  # null is a level

    @classmethod
    def of(cls, variable: Expression, checker: Checker) -> Category | None:
        """Return None if the variable is numeric."""
        value, reference, grouping = variable, None, Grouping()
        if isinstance(variable, Call) and variable.function == "C":
            options = Options(variable, _OPTIONS, field=checker.field)
            value, reference, grouping = (
                variable.arguments[0],
                options.scalar("ref"),
                Grouping.of(options),
            )
        elif checker.kind(variable) not in TEXTUAL:
            return None
        kind = checker.kind(value)
        if kind is Kind.LIST and reference is not None:
            checker.refuse(variable, "a list has no reference level.")
        column = checker.types[value.name] if isinstance(value, Column) else ColumnType(kind)
        return cls(variable, value, column, reference, grouping)

    @property
    def label(self) -> str:
        return label(self.variable)

    @property
    def is_text(self) -> bool:
        """Whether the levels are text, and not 64-bit keys."""
        return self.type.kind in TEXTUAL and not self.grouping.buckets

    @property
    def is_list(self) -> bool:
        return self.type.kind is Kind.LIST

    @cached_property
    def plain_column(self) -> str | None:
        """The column, if it holds text or integers that are looked up as they stand."""
        if self.grouping.buckets or self.type.unsigned or not isinstance(self.value, Column):
            return None
        return self.value.name if self.type.kind in (Kind.TEXT, Kind.INTEGER) else None

    def labels(self, rows: Rows, evaluator: Evaluator) -> RowLabels:
        """Return each row's own label: text, or an int64 key."""
        if self.type.kind is Kind.TEXT:
            return evaluator.text(self.value, rows)
        try:
            return keys.keys_of(evaluator.numbers(self.value, rows), self.type)
        except keys.TooLong as limit:
            raise self._too_long(rows, str(limit)) from None

    def refuse_rounded(self, rows: Rows, evaluator: Evaluator) -> None:
        """For values from 2**53 on. Arithmetic but % and // is in floats, so `id + 1` joins IDs."""
        with np.errstate(all="ignore"):
            values = evaluator.numbers(self.value, rows).values
        if self.type.kind is Kind.INTEGER and values.dtype.kind == "f":
            raise self._too_long(rows, "2**53, from arithmetic in floating point")

    def _too_long(self, rows: Rows, limit: str) -> InvalidArgument:
        message = (
            f"The category {source(self.value)} has an integer{rows.place} past {limit}, and would "
            "confuse it with others. Store such labels as text."
        )
        return InvalidArgument(message, "CONFLICTING_TYPES", rows.field)

    def listed_labels(self, rows: Rows, evaluator: Evaluator) -> tuple[np.ndarray, RowLabels]:
        """Return all labels that the rows hold, and the row of each: for a list, any number."""
        if self.is_list and isinstance(self.value, Column):
            return rows.items(self.value.name)
        return np.arange(rows.count), self.labels(rows, evaluator)

    def values(self, rows: Rows, evaluator: Evaluator) -> RowLabels:
        """Return each row's level: its label, or its bucket, the pool, or the level of nulls."""
        values = self.grouped(self.labels(rows, evaluator))
        if self.nullable and (nulls := self.imputed(rows, evaluator)) is not None:
            values = relabel(values, nulls, NULL)
        return values

    def listed_values(self, rows: Rows, evaluator: Evaluator) -> tuple[np.ndarray, RowLabels]:
        """As `values`, for a list: the row and the level of each item, repeats included."""
        owners, labels = self.listed_labels(rows, evaluator)
        values = self.grouped(labels)
        if not self.nullable or (nulls := self.imputed(rows, evaluator)) is None:
            return owners, values
        empty = np.flatnonzero(nulls)
        at = np.searchsorted(owners, empty)
        if isinstance(values, Text):
            values = Text(values.labels, np.insert(values.indices, at, -1))
        else:
            values = np.insert(values, at, keys.NO_KEY)
        return np.insert(owners, at, empty), relabel(values, unlabelled(values), NULL)

    def grouped(self, labels: RowLabels) -> RowLabels:
        """Put labels in their buckets, or the rare ones in the pool."""
        return self.grouping.apply(labels, self.type.kind)

    def occurrences(self, rows: Rows, evaluator: Evaluator) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the hash of each label, leaving out nulls and repeats in a row."""
        owners, labels = self.listed_labels(rows, evaluator)
        hashes = hashes_of(labels)
        counted = (
            first_in_row(owners, hashes.view(np.int64)) if self.is_list else ~unlabelled(labels)
        )
        return owners[counted], hashes[counted]

    def imputed(self, rows: Rows, evaluator: Evaluator) -> np.ndarray | None:
        """Return the rows that have no label because of a null, or None."""
        nulls = evaluator.nulls(self.value, rows)
        if nulls is None or isinstance(self.value, Column) or self.type.kind is Kind.TEXT:
            return nulls
        return nulls & np.isnan(evaluator.floats(self.value, rows))

    def hashes(self, rows: Rows, evaluator: Evaluator) -> np.ndarray:
        """Return a 64-bit hash of each row's level."""
        return hashes_of(self.values(rows, evaluator))

    def pool_code(self, levels: Levels) -> int:
        """Return the pool's code, or -1 if no row was pooled."""
        return int(levels.code(special_level(POOL, self.is_text), grow=False)[0])

    def names(self, levels: Labels) -> list[str]:
        specials = self._specials_in(levels)
        if isinstance(levels, np.ndarray) and specials:
            levels = np.where(np.isin(levels, list(SPECIAL_KEYS.values())), 0, levels)
        names = (
            list(map(str, levels.tolist())) if self.grouping.buckets else self.label_names(levels)
        )
        if self.is_text and (
            self.nullable or self.grouping.pools
        ):  # a real label may be spelt like one
            names = [repr(name) if name in SPECIAL_KEYS else name for name in names]
        for position, name in specials:
            names[position] = name
        return names

    def _specials_in(self, levels: Labels) -> list[tuple[int, str]]:
        found = []
        for name in [NULL] * self.nullable + [POOL] * self.grouping.pools:
            special = Levels(special_level(name, self.is_text)).code(levels, grow=False) == 0
            found += [(position, name) for position in np.flatnonzero(special).tolist()]
        return found

    def label_names(self, labels: Labels) -> list[str]:
        if isinstance(labels, pa.Array):
            return arrow.to_texts(labels)
        return keys.names_of(labels, self.type)

    def order(self, labels: Labels) -> np.ndarray:
        """Return the codes sorted by label, with the reference level first."""
        order = sort_order(labels, np.int64 if self.grouping.buckets else keys.dtype_of(self.type))
        if last := [position for position, _ in self._specials_in(labels)]:
            order = np.r_[order[~np.isin(order, last)], last]
        if self.reference is None:
            return order
        names = self.names(labels)
        spellings = [str(self.reference)]
        if isinstance(self.reference, int | float) and not self.is_text:
            spellings += [str(float(self.reference)), str(self.reference).removesuffix(".0")]
        if not (found := [spelling for spelling in spellings if spelling in names]):
            raise InvalidArgument(
                f"In {source(self.variable)}, no row that is used has the level "
                f"{self.reference!r}.{suggestion(spellings[0], names[:10_000])}",
                "UNKNOWN_LEVEL",
                "formula",
            )
        first = names.index(found[0])
        return np.concatenate([[first], order[order != first]])

    def refuse_numbers_as_text(self, labels: Labels) -> None:
        """A bare text column whose labels are all numbers could be meant either way."""
        if not (isinstance(self.variable, Column) and self.type.kind is Kind.TEXT):
            return
        for position, _ in self._specials_in(labels):
            labels = pa.concat_arrays([labels[:position], labels[position + 1 :]])
        some: pa.Array
        for some in (labels[:3], labels):  # the first labels nearly always settle it
            labels = some.filter(pc.invert(pc.match_substring_regex(some, _NO_NUMBER)))
            if np.isnan(Text(labels, np.arange(len(labels))).numbers()).any():
                return
        if not len(labels):
            return
        name = source(self.variable)
        raise InvalidArgument(
            f"Column {self.variable.name!r} is text, but its values are numbers, such as "
            f"{self.names(labels[:1])[0]!r}. Write number({name}) to use them as numbers, or "
            f"C({name}) to use them as categories.",
            "AMBIGUOUS_COLUMN",
            "formula",
        )

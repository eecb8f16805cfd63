"""Categorical variables: how their values become labels, and how labels are named and ordered."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow, kernels
from tallfit_service.design.evaluate import Evaluator
from tallfit_service.design.expression import Call, Column, Expression, Scalar, label, source
from tallfit_service.design.levels import Labels, Levels, first_in_row, sort_order
from tallfit_service.design.options import Options
from tallfit_service.design.rows import Numbers, Rows, Text
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import TEXTUAL, ColumnType, Kind
from tallfit_service.errors import InvalidArgument, suggestion

NO_KEY = np.iinfo(np.int64).min  # for a null, or a fraction where levels are whole
MAX_LEVELS = 5_000_000

# Two levels that stand for no label. Their bytes are not UTF-8, so they sort after all text.
NULL, POOL = "<null>", "<other>"
_SPECIAL_KEYS = {NULL: NO_KEY + 1, POOL: NO_KEY + 2}
_SPECIAL_TEXTS = {NULL: b"\xff<null>", POOL: b"\xff<other>"}
_OPTIONS = {"ref": None, "min_count": None, "top": None, "hash": None}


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
    min_count: int = 0  # a level with fewer rows is pooled
    top: int = 0  # all but this many levels are
    buckets: int = 0  # the levels are the labels' hashes modulo this
    unpooled: str | None = None  # what the survey kept, from `pack`
    nullable: bool = False  # null is a level

    @classmethod
    def of(cls, variable: Expression, checker: Checker) -> "Category | None":
        """Return None if the variable is numeric."""
        value, chosen = variable, {}
        if isinstance(variable, Call) and variable.function == "C":
            chosen = _read_options(Options(variable, _OPTIONS, field=checker.field))
            value = variable.arguments[0]
        elif checker.kind(variable) not in TEXTUAL:
            return None
        if isinstance(value, Column):
            if checker.kind(value) is Kind.LIST and chosen.get("reference") is not None:
                checker.refuse(variable, "a list has no reference level.")
            return cls(variable, value, checker.types[value.name], **chosen)
        return cls(variable, value, ColumnType(checker.kind(value)), **chosen)

    @staticmethod
    def pack(hashes: np.ndarray) -> str:
        return base64.b64encode(hashes.astype("<u8").tobytes()).decode()

    @cached_property
    def _unpooled(self) -> Levels:
        return Levels(np.frombuffer(base64.b64decode(self.unpooled or ""), "<i8"))

    @property
    def unpooled_count(self) -> int:
        return len(self._unpooled)

    @property
    def pools(self) -> bool:
        return bool(self.min_count or self.top)

    @property
    def label(self) -> str:
        return label(self.variable)

    @property
    def is_text(self) -> bool:
        """Whether the levels are text, and not 64-bit keys."""
        return self.type.kind in TEXTUAL and not self.buckets

    @property
    def is_list(self) -> bool:
        return self.type.kind is Kind.LIST

    @cached_property
    def plain_column(self) -> str | None:
        """The column, if its text or integers, when they are levels, are so as they stand."""
        as_is = self.type.kind in (Kind.TEXT, Kind.INTEGER) and not self.type.unsigned
        return (
            self.value.name
            if as_is and not self.buckets and isinstance(self.value, Column)
            else None
        )

    def labels(self, rows: Rows, evaluator: Evaluator) -> Text | np.ndarray:
        """Return each row's own label: text, or an int64 key."""
        if self.type.kind is Kind.TEXT:
            return evaluator.text(self.value, rows)
        numbers = evaluator.numbers(self.value, rows)
        keys = self._keys(numbers)
        return keys if numbers.nulls is None else np.where(numbers.nulls, NO_KEY, keys)

    def listed_labels(
        self, rows: Rows, evaluator: Evaluator
    ) -> tuple[np.ndarray, Text | np.ndarray]:
        """Return all labels that the rows hold, and the row of each: for a list, any number."""
        if self.is_list and isinstance(self.value, Column):
            return rows.items(self.value.name)
        return np.arange(rows.count), self.labels(rows, evaluator)

    def values(self, rows: Rows, evaluator: Evaluator) -> Text | np.ndarray:
        """Return each row's level: its label, or its bucket, the pool, or the level of nulls."""
        values = self.grouped(self.labels(rows, evaluator))
        if self.nullable and (nulls := self.imputed(rows, evaluator)) is not None:
            values = _relabel(values, nulls, NULL)
        return values

    def listed_values(
        self, rows: Rows, evaluator: Evaluator
    ) -> tuple[np.ndarray, Text | np.ndarray]:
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
            values = np.insert(values, at, NO_KEY)
        return np.insert(owners, at, empty), _relabel(values, _unlabelled(values), NULL)

    def grouped(self, labels: Text | np.ndarray) -> Text | np.ndarray:
        """Put labels in their buckets, or the rare ones in the pool."""
        if self.buckets:
            keys = _as_integers(labels) if self.type.kind is Kind.NUMBER else labels
            buckets = (_hashes(keys) % np.uint64(self.buckets)).view(np.int64)
            return np.where(_unlabelled(labels), NO_KEY, buckets)
        if self.unpooled is None:
            return labels
        rare = self._unpooled.code(_hashes(labels).view(np.int64), grow=False) < 0
        return _relabel(labels, rare & ~_unlabelled(labels), POOL)

    def occurrences(self, rows: Rows, evaluator: Evaluator) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the hash of each label, leaving out nulls and repeats in a row."""
        owners, labels = self.listed_labels(rows, evaluator)
        hashes = _hashes(labels)
        counted = (
            first_in_row(owners, hashes.view(np.int64)) if self.is_list else ~_unlabelled(labels)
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
        return _hashes(self.values(rows, evaluator))

    def pool_code(self, levels: Levels) -> int:
        """Return the pool's code, or -1 if no row was pooled."""
        return int(levels.code(self._special(POOL), grow=False)[0])

    def _special(self, name: str) -> Labels:
        if self.is_text:
            return arrow.from_texts([_SPECIAL_TEXTS[name]])
        return np.array([_SPECIAL_KEYS[name]])

    def _keys(self, numbers: Numbers) -> np.ndarray:
        values, kind = numbers.values, self.type.kind
        if kind is Kind.NUMBER:
            floats = numbers.floats().astype(self._precision).astype(np.float64)
            # Adding zero joins -0.0, whose bits are NO_KEY, to 0.0.
            return np.where(np.isnan(floats), NO_KEY, (floats + 0.0).view(np.int64))
        if kind is Kind.TIMESTAMP:  # in microseconds
            if values.dtype.kind == "f":
                values = np.round(numbers.floats() * 1e6)
            elif numbers.ticks > 1e6:
                values = values // int(numbers.ticks // 1e6)
            else:
                values = values.astype(np.int64) * round(1e6 / numbers.ticks)
        elif numbers.ticks != 1:
            values = np.floor(numbers.floats())
        keys = values.astype(np.int64, copy=False)
        return np.where(keys == values, keys, NO_KEY) if values.dtype.kind == "f" else keys

    @property
    def _precision(self) -> Any:
        """0.1 is one level whether a file or a request gives it as float32 or as float64."""
        return np.float32 if self.type.single and not self.type.whole else np.float64

    @property
    def _key_type(self) -> Any:
        if self.type.kind is Kind.NUMBER and not self.buckets:
            return np.float64
        return np.uint64 if self.type.unsigned else np.int64

    def names(self, levels: Labels) -> list[str]:
        specials = self._specials_in(levels)
        if isinstance(levels, np.ndarray) and specials:
            levels = np.where(np.isin(levels, list(_SPECIAL_KEYS.values())), 0, levels)
        names = list(map(str, levels.tolist())) if self.buckets else self.label_names(levels)
        if self.is_text and (self.nullable or self.pools):  # a real label may be spelt like one
            names = [repr(name) if name in _SPECIAL_KEYS else name for name in names]
        for position, name in specials:
            names[position] = name
        return names

    def _specials_in(self, levels: Labels) -> list[tuple[int, str]]:
        found = []
        for name in [NULL] * self.nullable + [POOL] * self.pools:
            special = Levels(self._special(name)).code(levels, grow=False) == 0
            found += [(position, name) for position in np.flatnonzero(special).tolist()]
        return found

    def label_names(self, labels: Labels) -> list[str]:
        if isinstance(labels, pa.Array):
            return arrow.to_texts(labels)
        values = labels.view(self._key_type).tolist()
        match self.type.kind:
            case Kind.BOOLEAN:
                return [str(bool(value)) for value in values]
            case Kind.DATE:
                return labels.view("M8[D]").astype(str).tolist()
            case Kind.TIMESTAMP:
                moments = labels.view("M8[us]").astype(str).tolist()
                return [text.replace("T", " ").removesuffix(".000000") for text in moments]
            case Kind.NUMBER:
                # pandas widens integers to floats in just those files where they have nulls.
                as_integer = self.type.whole
                return [
                    str(int(v) if as_integer and v.is_integer() else self._precision(v))
                    for v in values
                ]
        return list(map(str, values))

    def order(self, labels: Labels) -> np.ndarray:
        """Return the codes sorted by label, with the reference level first."""
        order = sort_order(labels, self._key_type)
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
        if not len(labels):
            return
        for some in (labels[:1], labels):  # the first label nearly always settles it
            if np.isnan(Text(some, np.arange(len(some))).numbers()).any():
                return
        name = source(self.variable)
        raise InvalidArgument(
            f"Column {self.variable.name!r} is text, but all its values are numbers, such as "
            f"{self.names(labels[:1])[0]!r}. Write number({name}) to use them as numbers, or "
            f"C({name}) to use them as categories.",
            "AMBIGUOUS_COLUMN",
            "formula",
        )


def _read_options(options: Options) -> dict[str, Any]:
    limits = {"min_count": 2**53, "top": MAX_LEVELS, "hash": MAX_LEVELS}
    min_count, top, buckets = (
        options.whole(name, 1, most) if options.given(name) else 0 for name, most in limits.items()
    )
    if buckets and (min_count or top):
        options.refuse("hash does not go with min_count or top.")
    return {
        "reference": options.scalar("ref"),
        "min_count": min_count,
        "top": top,
        "buckets": buckets,
    }


def _hashes(values: Text | np.ndarray) -> np.ndarray:
    if isinstance(values, Text):
        by_label = kernels.hash_strings(*arrow.strings_of(values.labels))
        return np.append(by_label, np.uint64(0))[values.indices]
    return kernels.hash_keys(values, np.uint64(0))


def _as_integers(keys: Any) -> np.ndarray:
    """Give whole floats the keys of integers, so that a bucket does not depend on the type."""
    floats = keys.view(np.float64)
    whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
    return np.where(whole, np.where(whole, floats, 0).astype(np.int64), keys)


def _unlabelled(values: Text | np.ndarray) -> np.ndarray:
    return values.indices < 0 if isinstance(values, Text) else values == NO_KEY


def _relabel(values: Text | np.ndarray, chosen: np.ndarray, special: str) -> Text | np.ndarray:
    if not isinstance(values, Text):
        return np.where(chosen, _SPECIAL_KEYS[special], values)
    labels = pa.concat_arrays([values.labels, arrow.from_texts([_SPECIAL_TEXTS[special]])])
    return Text(labels, np.where(chosen, np.int32(len(values.labels)), values.indices))

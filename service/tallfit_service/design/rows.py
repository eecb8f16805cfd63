"""Rows to encode, from a file or a request. Each column is converted when and as it is used."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallfit_service.design import arrow, decimals, kernels
from tallfit_service.design.types import (
    NUMERIC,
    SECONDS_PER_DAY,
    TEMPORAL,
    TICKS_PER_SECOND,
    ColumnType,
    Kind,
    is_list,
    microseconds,
)
from tallfit_service.errors import InvalidArgument, suggestion
from tallfit_service.stats.batch import Origin

NUMBER_TEXT = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_TIMES = frozenset(TEMPORAL)


class Numbers(NamedTuple):
    """A numeric column at its stored width, so that 64-bit IDs and times compare exactly."""

    values: np.ndarray  # Python's integers, for a decimal that no other type holds
    nulls: np.ndarray | None = None  # NaN in `values` is null too
    ticks: float = 1  # values per unit of the column's kind

    def floats(self) -> np.ndarray:
        values = self.values.astype(np.float64, copy=False)
        if self.ticks != 1:
            values = values / self.ticks if self.ticks > 1 else values * round(1 / self.ticks)
        return values if self.nulls is None else kernels.blank(values, self.nulls)


class Text(NamedTuple):
    """A text column: row i holds `labels[indices[i]]`."""

    labels: pa.Array  # large_binary; may list labels that no row holds
    indices: np.ndarray  # int32; -1 for null

    def spread(self, per_label: np.ndarray) -> np.ndarray:
        """Give each row its label's number, and NaN for null."""
        return np.append(per_label, np.nan)[self.indices]

    def numbers(self) -> np.ndarray:
        """Read each label as a number; NaN where it is not one."""
        is_number = pc.match_substring_regex(self.labels, NUMBER_TEXT)
        valid = arrow.values_of(is_number).astype(bool)
        if (nulls := arrow.nulls_of(is_number)) is not None:
            valid &= ~nulls
        parsed = np.full(len(valid), np.nan)
        texts = pc.ascii_trim_whitespace(self.labels.filter(is_number).view(pa.large_string()))
        parsed[valid] = arrow.values_of(texts.cast(pa.float64()))
        return self.spread(parsed)


class Rows:
    """Named columns of equal length. Subclasses say where the Arrow arrays come from."""

    count: int
    names: Sequence[str]
    field = "rows"  # the request field to blame
    first_row = 0  # of these, in their file or stream
    place = ""  # " in FILE", for messages
    origins: Sequence[Origin] = (Origin(),)
    selection: np.ndarray | None = None  # which entries of the arrays are the rows

    def array(self, name: str, kind: Kind) -> pa.Array:
        raise NotImplementedError

    def keep(self, mask: np.ndarray) -> None:
        """Narrow to the rows where `mask` is true."""
        kept = np.flatnonzero(mask)
        self.selection = kept if self.selection is None else self.selection[kept]
        self.count = len(kept)

    def resolve(self, name: str) -> str:
        """Return the column's spelling here, which may differ from the model's in letter case."""
        spellings = [other for other in self.names if other.casefold() == name.casefold()]
        if name in spellings:
            spellings = [other for other in spellings if other == name]
        if len(spellings) != 1:
            problem = f"Column {name!r} is {'given twice' if spellings else 'missing'}."
            hint = "" if spellings else suggestion(name, self.names)
            hint = hint or f" The columns are {list(self.names)[:20]}."
            raise InvalidArgument(problem + hint, "MISSING_COLUMN", self.field)
        return spellings[0]

    def fill(self, names: Sequence[str], kinds: Sequence[Kind], out: np.ndarray) -> list[int]:
        """Write numeric columns into the rows of `out`; return those that may not be finite."""
        return [
            j
            for j, (name, kind) in enumerate(zip(names, kinds, strict=True))
            if not kernels.copy_finite(self.numbers(name, kind).floats(), out[j])
        ]

    def mark_nulls(
        self, names: Sequence[str], kinds: Sequence[Kind], marks: np.ndarray
    ) -> list[int]:
        """Mark the rows where any of these columns is null or NaN, and count each column's."""
        counts = [0] * len(names)
        for j, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            if (nulls := self.nulls(name, kind)) is not None:
                counts[j] = int(np.count_nonzero(nulls))
                marks |= nulls
        return counts

    def numbers(self, name: str, kind: Kind) -> Numbers:
        array = self.array(name, kind)
        if array.type == pa.float64() and kind not in TEMPORAL:
            numbers = Numbers(arrow.values_of(array), arrow.nulls_of(array))
        else:
            numbers = self._convert(name, kind, array)
        if self.selection is None:
            return numbers
        nulls = None if numbers.nulls is None else numbers.nulls[self.selection]
        return Numbers(numbers.values[self.selection], nulls, numbers.ticks)

    def text(self, name: str) -> Text:
        labels, indices = self._as_text(name, self.array(name, Kind.TEXT))
        return Text(labels, indices if self.selection is None else indices[self.selection])

    def items(self, name: str) -> tuple[np.ndarray, Text]:
        """Return a list column's items that are not null, and the row of each, in order."""
        array = _plain(self.array(name, Kind.LIST))
        if not is_list(array.type):
            if self._has_values(array):
                self._refuse(name, "a list", f"holds {array.type}")
            return np.empty(0, np.int64), Text(arrow.from_texts([]), np.empty(0, np.int32))
        counted = pc.list_value_length(array)
        lengths = arrow.values_of(counted)
        if (nulls := arrow.nulls_of(counted)) is not None:
            lengths = np.where(nulls, 0, lengths)
        positions = np.arange(self.count)
        if self.selection is not None:
            positions = np.full(len(array), -1)
            positions[self.selection] = np.arange(self.count)
        owners = np.repeat(positions, lengths)
        labels, indices = self._as_text(name, array.flatten())
        if not (kept := (owners >= 0) & (indices >= 0)).all():
            owners, indices = owners[kept], indices[kept]
        return owners, Text(labels, indices)

    def _as_text(self, name: str, array: pa.Array) -> Text:
        coded = pa.types.is_dictionary(array.type)
        labels = array.dictionary if coded else array
        labels = (
            arrow.uuid_texts(labels) if isinstance(labels.type, pa.UuidType) else _plain(labels)
        )
        kind = ColumnType.of(labels.type).kind
        if kind is Kind.INTEGER:
            labels = labels.cast(pa.string())
        elif kind not in (Kind.TEXT, Kind.NULL) and self._has_values(array):
            self._refuse(name, "text", f"holds {labels.type}")
        elif kind is not Kind.TEXT:  # pandas gives a column of nulls a float type
            labels = pa.nulls(len(labels))
        if coded:
            indices = arrow.values_of(array.indices).astype(np.int32, copy=False)
        else:
            indices = np.arange(len(array), dtype=np.int32)
        labels = arrow.as_large_binary(labels)
        if (nulls := arrow.nulls_of(array.indices if coded else labels)) is not None:
            indices = np.where(nulls, np.int32(-1), indices)
        if coded and (nulls := arrow.nulls_of(labels)) is not None:
            indices = np.where(np.append(nulls, True)[indices], np.int32(-1), indices)
        return Text(labels, indices)

    def plain_labels(self, name: str, kind: Kind) -> Sequence[str | int] | None:
        """Return the column as Python labels if it is already held that way."""
        return None

    def nulls(self, name: str, kind: Kind) -> np.ndarray | None:
        """Return which rows are null or NaN, or None if none is."""
        array = self.array(name, kind)
        if self.count and array.null_count == len(array):
            return np.ones(self.count, bool)
        coded = pa.types.is_dictionary(array.type)
        values = array.dictionary if coded else array
        if not (array.null_count or values.null_count or pa.types.is_floating(values.type)):
            return None
        if kind is Kind.TEXT:
            nulls = self.text(name).indices < 0
        elif kind is Kind.LIST:
            nulls = arrow.values_of(pc.is_null(array, nan_is_null=True)).astype(bool)
            nulls = nulls if self.selection is None else nulls[self.selection]
        else:
            nulls = np.isnan(self.numbers(name, kind).floats())
        return nulls if nulls.any() else None

    def _convert(self, name: str, kind: Kind, array: pa.Array) -> Numbers:
        array = _plain(array)
        held, types = ColumnType.of(array.type).kind, pa.types
        if held is Kind.NULL or array.null_count == len(array):
            return Numbers(np.zeros(len(array), np.int64), np.ones(len(array), bool))
        if held is Kind.TEXT:
            return self._convert(name, kind, self._parse(name, kind, array))
        # A number is no time: it could count days, seconds or milliseconds, or be 20240131.
        if held not in (TEMPORAL if kind in TEMPORAL else NUMERIC):
            if not self._has_values(array):
                return self._convert(name, kind, pa.nulls(len(array)))
            self._refuse(name, f"a {kind}", f"holds {array.type}")
        if types.is_decimal(array.type):
            return Numbers(decimals.values_of(array), arrow.nulls_of(array))
        ticks: float = TICKS_PER_SECOND[array.type.unit] if hasattr(array.type, "unit") else 1
        if held is Kind.DATE:
            array, ticks = array.cast(pa.date32()), 1 if kind is held else 1 / SECONDS_PER_DAY
        elif held is Kind.TIMESTAMP and kind is Kind.DATE:
            ticks *= SECONDS_PER_DAY
        return Numbers(arrow.values_of(array), arrow.nulls_of(array), ticks)

    def _parse(self, name: str, kind: Kind, array: pa.Array) -> pa.Array:
        """Read a request's text as the numbers or times that the model was fitted to."""
        try:
            texts = array.cast(pa.large_string())
            if kind not in TEMPORAL:
                wanted = {Kind.BOOLEAN: pa.bool_(), Kind.INTEGER: pa.int64()}
                return texts.cast(wanted.get(kind, pa.float64()))
            return _timestamps(texts.to_pylist())
        except ValueError as error:
            self._refuse(name, f"a {kind}", f"holds text ({error})")

    @staticmethod
    def _has_values(array: pa.Array) -> bool:
        return not pc.all(pc.is_null(array, nan_is_null=True), min_count=0).as_py()

    def _refuse(self, name: str, wanted: str, found: str) -> NoReturn:
        message = f"Column {name!r}{self.place} should be {wanted}, but {found}."
        raise InvalidArgument(message, "WRONG_TYPE", self.field)


class ArrowRows(Rows):
    def __init__(self, table: pa.RecordBatch | pa.Table) -> None:
        self._table, self.count, self.names = table, table.num_rows, table.schema.names

    def array(self, name: str, kind: Kind) -> pa.Array:
        position = self._table.schema.get_field_index(name)
        array = self._table.column(position if position >= 0 else self.resolve(name))
        if isinstance(array, pa.ChunkedArray):
            return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        return array


class PlainRows(Rows):
    """Python values. A few rows of numbers and labels are encoded without touching Arrow."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], count: int) -> None:
        self._columns, self.count = columns, count

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self._columns)

    def _values(self, name: str) -> Sequence[Any]:
        values = self._columns.get(name)
        return self._columns[self.resolve(name)] if values is None else values

    def fill(self, names: Sequence[str], kinds: Sequence[Kind], out: np.ndarray) -> list[int]:
        if not _TIMES.isdisjoint(kinds):
            return super().fill(names, kinds, out)
        try:
            out[: len(names)] = [self._columns[name] for name in names]
        except KeyError, TypeError, ValueError:  # faults need their message
            return super().fill(names, kinds, out)
        return list(range(len(names)))  # not checked

    def plain_labels(self, name: str, kind: Kind) -> Sequence[str | int] | None:
        values, wanted = self._values(name), str if kind is Kind.TEXT else int
        for value in values:
            if type(value) is not wanted:
                return None
        return values

    def nulls(self, name: str, kind: Kind) -> np.ndarray | None:
        nulls = [value is None or value != value for value in self._values(name)]
        return np.array(nulls) if any(nulls) else None

    def array(self, name: str, kind: Kind) -> pa.Array:
        values = self._values(name)
        held = {type(value) for value in values if value is not None and value == value}
        nulls = np.array([value is None or value != value for value in values], bool)
        present = [None if null else value for value, null in zip(values, nulls, strict=True)]
        if held <= {str, bytes}:
            return arrow.from_texts(present)
        if held <= {int, bool, float}:
            numbers = np.array([value or 0 for value in present], float if float in held else None)
            return arrow.from_values(numbers, nulls)
        if held <= {datetime.date, datetime.datetime}:
            return _timestamps(present)
        if held == {list}:
            return arrow.from_lists(present)
        found = " and ".join(sorted(t.__name__ for t in held))
        self._refuse(name, "text" if kind is Kind.TEXT else f"a {kind}", f"holds {found} values")


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _timestamps(moments: Sequence[str | datetime.date | None]) -> pa.Array:
    ticks = np.array([0 if moment is None else microseconds(moment) for moment in moments], "i8")
    nulls = np.array([moment is None for moment in moments], bool)
    return arrow.from_values(ticks, nulls).view(pa.timestamp("us"))

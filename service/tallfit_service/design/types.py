"""What a column means to a model, whatever width or encoding a file gave it."""

import datetime
from dataclasses import dataclass
from enum import StrEnum

import pyarrow as pa

SECONDS_PER_DAY = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Kind(StrEnum):
    NUMBER = "number"
    INTEGER = "integer"
    BOOLEAN = "boolean"
    TIMESTAMP = "timestamp"  # as a number: seconds since 1970 in UTC
    DATE = "date"  # as a number: days since 1970
    TEXT = "text"
    LIST = "list"  # of text, or of integers taken as text
    NULL = "null"  # no file holds a value
    OTHER = "nested"


NUMERIC = (Kind.BOOLEAN, Kind.INTEGER, Kind.NUMBER)  # each holds those before it
TEMPORAL = (Kind.DATE, Kind.TIMESTAMP)
TEXTUAL = (Kind.TEXT, Kind.LIST)


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    single: bool = False  # some file rounded it to float32 or less
    whole: bool = False  # some file holds it as integers
    unsigned: bool = False  # every file does so without a sign

    @classmethod
    def of(cls, arrow: pa.DataType) -> ColumnType:
        types = pa.types
        if types.is_dictionary(arrow):
            return cls.of(arrow.value_type)
        if types.is_integer(arrow) or (types.is_decimal(arrow) and arrow.scale == 0):
            return cls(Kind.INTEGER, whole=True, unsigned=types.is_unsigned_integer(arrow))
        if types.is_floating(arrow):
            return cls(Kind.NUMBER, single=arrow.bit_width < 64)
        if types.is_decimal(arrow) or types.is_duration(arrow) or types.is_time(arrow):
            return cls(Kind.NUMBER)
        if isinstance(arrow, pa.OpaqueType):  # its bytes mean something only to their writer
            return cls(Kind.OTHER)
        if isinstance(arrow, pa.BaseExtensionType):
            return cls.of(arrow.storage_type)
        if is_list(arrow):
            labels = cls.of(arrow.value_type).kind in (Kind.TEXT, Kind.INTEGER, Kind.NULL)
            return cls(Kind.LIST if labels else Kind.OTHER)
        for kind, test in _KIND_TESTS:
            if test(arrow):
                return cls(kind)
        return cls(Kind.OTHER)

    def unify(self, other: ColumnType) -> ColumnType | None:
        """Return the type that holds both, or None if they mean different things."""
        if Kind.NULL in (self.kind, other.kind):
            return other if self.kind is Kind.NULL else self
        for family in (NUMERIC, TEMPORAL, (self.kind,)):
            if self.kind in family and other.kind in family:
                return ColumnType(
                    max(self.kind, other.kind, key=family.index),
                    self.single or other.single,
                    self.whole or other.whole,
                    self.unsigned and other.unsigned,
                )
        return None


def is_list(arrow: pa.DataType) -> bool:
    lists = (
        pa.ListType,
        pa.LargeListType,
        pa.FixedSizeListType,
        pa.ListViewType,
        pa.LargeListViewType,
    )
    return isinstance(arrow, lists) and not pa.types.is_map(arrow)


_KIND_TESTS = [
    (Kind.TEXT, pa.types.is_string),
    (Kind.BOOLEAN, pa.types.is_boolean),
    (Kind.TIMESTAMP, pa.types.is_timestamp),
    (Kind.DATE, pa.types.is_date),
    (Kind.NULL, pa.types.is_null),
    (Kind.TEXT, pa.types.is_large_string),
    (Kind.TEXT, pa.types.is_string_view),
    (Kind.TEXT, pa.types.is_binary),
    (Kind.TEXT, pa.types.is_large_binary),
    (Kind.TEXT, pa.types.is_binary_view),
    (Kind.TEXT, pa.types.is_fixed_size_binary),
]


def microseconds(moment: str | datetime.date) -> int:
    """Return the time since 1970 of a date, a datetime or their ISO text; no zone means UTC."""
    if isinstance(moment, str):
        moment = datetime.datetime.fromisoformat(moment)
    elif not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=datetime.UTC)
    return (moment - EPOCH) // datetime.timedelta(microseconds=1)

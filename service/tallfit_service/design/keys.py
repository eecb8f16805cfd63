"""Numbers and times as the labels of a category: a 64-bit key for each, and its name."""

from typing import Any

import numpy as np

from tallfit_service.design.rows import Numbers
from tallfit_service.design.types import ColumnType, Kind

NO_KEY = np.iinfo(np.int64).min  # for a null, or a fraction where levels are whole


class TooLong(Exception):
    """Some value has no key of its own. The message gives the largest that would."""


def keys_of(numbers: Numbers, column: ColumnType) -> np.ndarray:
    if numbers.nulls is None:
        return _keys(numbers, column)
    known = numbers._replace(values=np.where(numbers.nulls, 0, numbers.values))
    return np.where(numbers.nulls, NO_KEY, _keys(known, column))


def _keys(numbers: Numbers, column: ColumnType) -> np.ndarray:
    values, kind = numbers.values, column.kind
    if kind is Kind.NUMBER:
        if numbers.ticks == 1 and _outside(values, -(2**53), 2**53):
            raise TooLong("2**53, in a column that may also hold fractions")
        floats = numbers.floats().astype(_precision(column)).astype(np.float64)
        # Adding zero joins -0.0, whose bits are NO_KEY, to 0.0.
        return np.where(np.isnan(floats), NO_KEY, (floats + 0.0).view(np.int64))
    always_fits = values.dtype.kind in ("iu" if column.unsigned else "i")
    if not always_fits and _outside(values, -(2**63), 2**63 - 1):
        raise TooLong("2**63, in a column that may also be negative")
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


def _outside(values: np.ndarray, low: int, high: int) -> bool:
    """Say whether these are integers, and some is outside these bounds."""
    if values.dtype.kind == "f":
        return False
    return int(values.max(initial=0)) > high or int(values.min(initial=0)) < low


def names_of(keys: np.ndarray, column: ColumnType) -> list[str]:
    values = keys.view(dtype_of(column)).tolist()
    match column.kind:
        case Kind.BOOLEAN:
            return [str(bool(value)) for value in values]
        case Kind.DATE:
            return keys.view("M8[D]").astype(str).tolist()
        case Kind.TIMESTAMP:
            moments = keys.view("M8[us]").astype(str).tolist()
            return [text.replace("T", " ").removesuffix(".000000") for text in moments]
        case Kind.NUMBER:
            # pandas widens integers to floats in just those files where they have nulls.
            as_integer = column.whole
            return [
                str(int(v) if as_integer and v.is_integer() else _precision(column)(v))
                for v in values
            ]
    return list(map(str, values))


def dtype_of(column: ColumnType) -> type:
    """Return the type as which keys sort by value."""
    if column.kind is Kind.NUMBER:
        return np.float64
    return np.uint64 if column.unsigned else np.int64


def as_integers(keys: np.ndarray) -> np.ndarray:
    """Give whole floats the keys of integers, so that a bucket does not depend on the type."""
    floats = keys.view(np.float64)
    whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
    return np.where(whole, np.where(whole, floats, 0).astype(np.int64), keys)


def _precision(column: ColumnType) -> Any:
    """0.1 is one level whether a file or a request gives it as float32 or as float64."""
    return np.float32 if column.single and not column.whole else np.float64

"""Arrow's decoded columns, copied to rows of float64 in one call."""

import numpy as np
import pyarrow as pa
from numba import carray

from tallfit_service.jit import kernel
from tallfit_service.stats.intrinsics import pointer_to

_TYPES = [pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int16(), pa.int8()]
_CODES = {kind.id: code for code, kind in enumerate(_TYPES, 1)}
NO_COLUMN, ALL_NULL = (0, 0, 0, 0), (-1, 0, 0, 0)
EVERY_ROW = np.empty(0, np.int64)
# For each byte of validity bits, what to multiply its rows by: a branch would be mispredicted.
_NULL_OR_SAME = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 1.0, np.nan)


def locate(array: pa.Array) -> tuple[int, int, int, int]:
    """Return its type's code, its offset, and the addresses of its values and any validity bits."""
    if not (code := _CODES.get(array.type.id)):
        return NO_COLUMN
    validity, values = array.buffers()
    return code, array.offset, values.address, validity.address if array.null_count else 0


@kernel(inline="always")
def _copy(address: int, first: int, kind: type, picks: np.ndarray, target: np.ndarray) -> bool:
    source, finite = carray(pointer_to(address), first + len(target), kind)[first:], True
    if len(picks):
        for i in range(len(target)):
            target[i] = value = source[np.uint64(picks[i])]
            finite &= abs(value) < np.inf
    else:
        for i in range(len(target)):
            target[i] = value = source[i]
            finite &= abs(value) < np.inf
    return finite


@kernel
def _blank(address: int, first: int, picks: np.ndarray, target: np.ndarray) -> None:
    """Put NaN where the validity bits at this address are 0."""
    n = len(target)
    bits, done = carray(pointer_to(address), first + n, np.uint8), 0
    if not len(picks) and first % 8 == 0:
        done, flags = n - n % 8, bits[first // 8 :]
        for byte in range(n // 8):
            scales = _NULL_OR_SAME[flags[byte]]
            for k in range(8):
                target[np.uint64(8 * byte + k)] *= scales[k]
    for i in range(done, n):
        at = np.uint64(first + (picks[i] if len(picks) else i))
        target[i] *= _NULL_OR_SAME[bits[at >> np.uint64(3)], at & np.uint64(7)]


@kernel
def copy_columns(columns: np.ndarray, start: int, picks: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill the row of `out` of each column that `locate` knew, with NaN for null.

    `picks` counts rows from `start`. Return the rows of `out` that may not be finite.
    """
    finite = np.ones(len(columns), np.bool_)
    for j in range(len(columns)):
        code, first, values, target = columns[j, 0], columns[j, 1] + start, columns[j, 2], out[j]
        if code == 1:
            finite[j] = _copy(values, first, np.float64, picks, target)
        elif code == 2:
            finite[j] = _copy(values, first, np.float32, picks, target)
        elif code == 3:
            _copy(values, first, np.int64, picks, target)
        elif code == 4:
            _copy(values, first, np.int32, picks, target)
        elif code == 5:
            _copy(values, first, np.int16, picks, target)
        elif code == 6:
            _copy(values, first, np.int8, picks, target)
        elif code < 0:
            target.fill(np.nan)
            finite[j] = False
        if columns[j, 3]:
            _blank(columns[j, 3], first, picks, target)
            finite[j] = False
    return np.flatnonzero(~finite)


@kernel
def mark_nulls(columns: np.ndarray, start: int, picks: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Mark the rows where a column that `locate` knew is null or NaN, and count each column's."""
    counts, values = np.zeros(len(columns), np.int64), np.empty((1, len(marks)))
    for j in range(len(columns)):
        if len(copy_columns(columns[j : j + 1], start, picks, values)):
            count, row = 0, values[0]
            for i in range(len(row)):
                is_nan = row[i] != row[i]
                marks[i] |= is_nan
                count += is_nan
            counts[j] = count
    return counts

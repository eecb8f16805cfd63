"""Numba kernels of the encoder. They share one file because Numba's cache is checked per file."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from tallfit_service.jit import kernel
from tallfit_service.stats.intrinsics import prefetch

_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_AHEAD = 6  # labels between one prefetch and the next


@kernel
def copy_finite(source: np.ndarray, target: np.ndarray) -> bool:
    """Copy, and say whether every value is finite."""
    finite = True
    for i in range(len(source)):
        value = source[i]
        target[i] = value
        finite &= abs(value) < np.inf
    return finite


@kernel
def are_finite(dense: np.ndarray, rows: np.ndarray) -> bool:
    finite = True
    for j in rows:
        row = dense[j]
        for i in range(len(row)):
            finite &= abs(row[i]) < np.inf
    return finite


@kernel
def fill_nulls(dense: np.ndarray, fills: np.ndarray) -> bool:
    """Put fills[j] for each NaN in row j, and say whether those rows are then finite."""
    finite = True
    for j in range(len(fills)):
        row, fill = dense[j], fills[j]
        for i in range(len(row)):
            value = row[i] if row[i] == row[i] else fill
            row[i] = value
            finite &= abs(value) < np.inf
    return finite


@kernel
def blank(values: np.ndarray, nulls: np.ndarray) -> np.ndarray:
    """Return a copy with NaN in the null slots."""
    out = np.empty(len(values))
    for i in range(len(values)):
        out[i] = np.nan if nulls[i] else values[i]
    return out


@intrinsic
def _word(typing: Any, data: Any, start: Any) -> Any:
    """Load the eight bytes at data[start], which need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        word = context.get_value_type(types.uint64).as_pointer()
        return builder.load(builder.bitcast(builder.gep(array.data, [arguments[1]]), word), align=1)

    return types.uint64(data, types.intp), generate


@kernel(inline="always")
def _mix(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(32))) * _MIX
    return state ^ (state >> np.uint64(29))


@kernel(inline="always")
def _hash(data: np.ndarray, start: int, stop: int) -> np.uint64:
    state = np.uint64(stop - start)
    if stop - start < 8:
        for k in range(start, stop):
            state = (state << np.uint64(8)) | np.uint64(data[k])
        return _mix(_mix(state))
    for k in range(start, stop - 8, 8):
        state = _mix(state ^ _word(data, k))
    return _mix(_mix(state ^ _word(data, stop - 8)))


@kernel(inline="always")
def _same(a: np.ndarray, a_start: int, b: np.ndarray, b_start: int, length: int) -> bool:
    differences = np.uint64(0)
    if length < 8:
        for k in range(length):
            differences |= np.uint64(a[a_start + k] ^ b[b_start + k])
    else:
        for k in range(0, length - 8, 8):
            differences |= _word(a, a_start + k) ^ _word(b, b_start + k)
        differences |= _word(a, a_start + length - 8) ^ _word(b, b_start + length - 8)
    return differences == 0


@kernel
def hash_strings(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Folds and stored models depend on these hashes, so they must never change."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        hashes[i] = _hash(data, offsets[i], offsets[i + 1])
    return hashes


@kernel
def hash_keys(keys: np.ndarray, seed: np.uint64) -> np.ndarray:
    """Scramble 64-bit keys; no two share a hash."""
    hashes, salt = np.empty(len(keys), np.uint64), _mix(_mix(seed + _MIX))
    for i in range(len(keys)):
        hashes[i] = _mix(_mix(_mix(np.uint64(keys[i]) + salt)))
    return hashes


@kernel
def code_strings(
    indices: np.ndarray,  # (n,) into the strings; negative for null
    offsets: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,  # open addressing; holds codes, or -1
    known_offsets: np.ndarray,
    known_data: np.ndarray,
    count: int,
    grow: bool,
    codes: np.ndarray,  # (n,) out; -1 for null, and for an unknown label if not `grow`
) -> int:
    """Look up only the strings that rows hold, each once. Return the new count of labels."""
    resolved = np.full(len(offsets), -1, np.int32)  # by index + 1, so that null is entry 0
    head = indices[: 16 * len(offsets) + 1024]
    for index in head:
        resolved[np.uint32(index + 1)] = 0
    if resolved[1:].any():  # with few labels, the first rows mostly hold them all
        for index in indices[len(head) :]:
            resolved[np.uint32(index + 1)] = 0
    held, total = np.empty(len(offsets), np.uint32), 0
    for index in range(len(offsets) - 1):
        held[total] = index
        total += resolved[index + 1] == 0
    resolved[0] = -1
    mask, homes = np.uint64(len(slots) - 1), np.zeros(total + 3 * _AHEAD, np.uint64)
    for k in range(total):
        homes[k] = _hash(data, offsets[held[k]], offsets[held[k] + np.uint32(1)]) & mask

    for k in range(total):
        # A lookup is three loads, each waiting on the last, so those of later labels start now.
        prefetch(slots, homes[k + 3 * _AHEAD])
        prefetch(known_offsets, max(slots[homes[k + 2 * _AHEAD]], 0))
        prefetch(known_data, known_offsets[np.uint32(max(slots[homes[k + _AHEAD]], 0))])
        start, stop, slot = offsets[held[k]], offsets[held[k] + np.uint32(1)], homes[k]
        code = slots[slot]
        while code >= 0:
            at = known_offsets[np.uint32(code)]
            length = known_offsets[np.uint32(code + 1)] - at
            if length == stop - start and _same(data, start, known_data, at, length):
                break
            slot = (slot + np.uint64(1)) & mask
            code = slots[slot]
        if code < 0 and grow:
            at = known_offsets[count]
            for j in range(stop - start):
                known_data[np.uint64(at + j)] = data[np.uint64(start + j)]
            known_offsets[count + 1] = at + stop - start
            slots[slot] = code = count
            count += 1
        resolved[held[k] + np.uint32(1)] = code
    for i in range(len(indices)):
        codes[i] = resolved[np.uint32(indices[i] + 1)]
    return count


@kernel
def code_keys(
    keys: np.ndarray,  # (n,) int64
    slots: np.ndarray,
    known: np.ndarray,
    count: int,
    grow: bool,
    codes: np.ndarray,
) -> int:
    """As `code_strings`, for integers."""
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        key = keys[i]
        slot = _mix(np.uint64(key)) & mask
        code = slots[slot]
        while code >= 0 and known[np.uint32(code)] != key:
            slot = (slot + np.uint64(1)) & mask
            code = slots[slot]
        if code < 0 and grow:
            known[count] = key
            slots[slot] = code = count
            count += 1
        codes[i] = code
    return count


@kernel
def first_occurrences(owners: np.ndarray, codes: np.ndarray, size: int) -> np.ndarray:
    """Mark the items that their row has not had before. Rows are in order; codes are below size."""
    last_owner = np.zeros(size, np.int32)  # plus one
    first = np.empty(len(codes), np.bool_)
    for i in range(len(codes)):
        first[i] = last_owner[codes[i]] != owners[i] + 1
        last_owner[codes[i]] = owners[i] + 1
    return first

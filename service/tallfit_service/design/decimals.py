"""Decimal columns as the floats that spell them, so that a price of 0.07 equals 0.07."""

from math import prod

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow

_POWERS_OF_TEN = np.array([float(10**k) for k in range(23)])  # those that a float holds exactly


def values_of(array: pa.Array) -> np.ndarray:
    """Divide the unscaled integers ourselves, which rounds once.

    Whole numbers too long for a float may be IDs, so they stay exact: past int64, as Python's.
    """
    kind, words = array.type, _words(array)
    low = words[:, 0]
    fits = kind.precision <= 18 or (words[:, 1:] == words[:, :1] >> 63).all()
    if not kind.scale:
        return low.astype(np.int64) if fits else _integers(words)
    values = (low if fits else _floats(words)) / 10.0**kind.scale
    rounded_once = fits and kind.scale < len(_POWERS_OF_TEN)
    if rounded_once and (kind.precision <= 15 or np.abs(low).max(initial=0) <= 2**53):
        return values
    if kind.scale > 0 and np.abs(values).max(initial=0) >= 1e15:
        unscaled, unit = _integers(words), 10**kind.scale
        if not (unscaled % unit).any():
            return unscaled // unit
    return _shortened(values)


def _words(array: pa.Array) -> np.ndarray:
    """Return the (rows, words) two's complement of the unscaled values, low word first."""
    size = min(array.type.byte_width, 8)
    shape = len(array), array.type.byte_width // size
    start = array.offset * array.type.byte_width
    words = np.frombuffer(array.buffers()[1], f"i{size}", prod(shape), start).reshape(shape)
    nulls = arrow.nulls_of(array)
    return words if nulls is None else np.where(nulls[:, None], 0, words)


def _integers(words: np.ndarray) -> np.ndarray:
    total = words[:, -1].astype(object)
    for word in words.T[-2::-1]:
        total = (total << 64) + word.astype(np.uint64).astype(object)
    return total


def _floats(words: np.ndarray) -> np.ndarray:
    """Each word is taken as signed and borrows from the next, so that no two terms cancel."""
    total = words[:, 0].astype(np.float64)
    for k in range(1, words.shape[1]):
        total += (words[:, k].astype(np.float64) + (words[:, k - 1] < 0)) * 2.0 ** (64 * k)
    return total


def _shortened(values: np.ndarray) -> np.ndarray:
    """Move each value that is within rounding of a decimal of 15 digits onto that decimal."""
    sizes = np.abs(values)
    digits = (14 - np.floor(np.log10(np.fmax(sizes, 1e-8)))).clip(0, 22).astype(np.intp)
    short = np.rint(values * _POWERS_OF_TEN[digits]) / _POWERS_OF_TEN[digits]
    return np.where(np.abs(short - values) <= 3 * np.finfo(float).eps * sizes, short, values)

"""Statistics as bytes: a JSON outline, plain arrays, and a checksum. Reading them runs no code."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow
from tallfit_service.design.encoder import RowCounts
from tallfit_service.design.signature import Signature
from tallfit_service.model.packing import framed, padded, unframed
from tallfit_service.stats.batch import Block, Layout
from tallfit_service.stats.census import Census
from tallfit_service.stats.margins import Margins
from tallfit_service.stats.moments import Moments
from tallfit_service.stats.stacked import Stacked
from tallfit_service.stats.tables import Cells

_RECORDS = {
    kind.__name__: kind
    for kind in (Block, Cells, Census, Layout, Margins, Moments, RowCounts, Signature, Stacked)
}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}
_CHECKSUM_BYTES = 32


class Damaged(Exception):
    """The bytes are not those that were written under this name."""


class Packed:
    """A value ready to be written. It shares its arrays' memory."""

    def __init__(self, value: Any) -> None:
        self.arrays: list[np.ndarray] = []
        self._layouts: dict[Layout, int] = {}  # every fold and group has the same
        self._array_bytes = 0
        self._text = json.dumps(self._outline(value), separators=(",", ":")).encode()
        self.nbytes = 8 + padded(len(self._text)) + self._array_bytes + _CHECKSUM_BYTES

    def pieces(self, name: str) -> Iterator[bytes | memoryview]:
        """The checksum covers the name too, so that no entry can pass for another."""
        checksum = hashlib.sha256(name.encode())
        for piece in framed(self._text, self.arrays):
            checksum.update(piece)
            yield piece
        yield checksum.digest()

    def _outline(self, value: Any) -> Any:
        """Return a scalar as it is, and all else as a list that starts with its kind."""
        kind = type(value).__name__
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray):
            start = self._array_bytes
            self.arrays.append(value)
            self._array_bytes += padded(value.nbytes)
            return ["array", value.dtype.str, value.shape, start]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, pa.Array):
            return ["texts", *map(self._outline, arrow.strings_of(value))]
        if isinstance(value, Layout):
            if value in self._layouts:
                return ["layout", self._layouts[value]]
            self._layouts[value] = len(self._layouts)
        if kind in _MAPPINGS:
            return [kind, *(self._outline(part) for item in value.items() for part in item)]
        if kind not in _RECORDS and kind not in _SEQUENCES:
            raise TypeError(f"{kind} cannot be packed")
        if dataclasses.is_dataclass(value):
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return [kind, *map(self._outline, value)]


def unpack(data: bytes, name: str) -> Any:
    body, checksum = memoryview(data)[:-_CHECKSUM_BYTES], hashlib.sha256(name.encode())
    checksum.update(body)
    if checksum.digest() != data[-_CHECKSUM_BYTES:]:
        raise Damaged
    # A copy, as Numba would compile each kernel again for arrays that are read-only.
    text, memory = unframed(np.frombuffer(body, np.uint8).copy())
    layouts: list[Layout] = []

    def build(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, *parts = outline
        if kind == "array":
            dtype, shape, start = parts
            return np.frombuffer(memory, dtype, prod(shape), start).reshape(shape)
        if kind == "layout":
            return layouts[parts[0]]
        parts = list(map(build, parts))
        if kind == "texts":
            return arrow.from_strings(*parts)
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](parts)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(zip(parts[::2], parts[1::2], strict=True)))
        record = _RECORDS[kind](*parts)
        if isinstance(record, Layout):
            layouts.append(record)
        return record

    return build(json.loads(text))

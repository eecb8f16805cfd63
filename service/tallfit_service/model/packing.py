"""Named arrays end to end in one run of bytes, each padded to a multiple of eight."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tallfit_service.model.artifact import Artifact

MAX_JSON_VALUES = 2_000_000  # each becomes a Python object of up to a hundred bytes
_DTYPES = {dtype: np.dtype(dtype) for dtype in ("<f8", "<i8", "<i4", "|u1")}

type Layout = Sequence[tuple[str, str, Sequence[int]]]  # the name, dtype and shape of each array


def padding(size: int) -> bytes:
    return bytes(-size % 8)


def padded(size: int) -> int:
    return size + -size % 8


def layout_of(arrays: Mapping[str, np.ndarray]) -> Layout:
    return [(name, array.dtype.str, array.shape) for name, array in arrays.items()]


def arrays_in(data: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    """Return views of bytes that hold just these arrays."""
    arrays, at = {}, 0
    for name, dtype, shape in layout:
        if dtype not in _DTYPES or len(shape) > 2 or not all(0 <= n < 2**32 for n in shape):
            raise ValueError(f"the array {name!r} has a type or a shape that no model has")
        size = prod(shape) * _DTYPES[dtype].itemsize
        if name in arrays or at + size > len(data):
            raise ValueError(f"the array {name!r} is repeated or cut short")
        arrays[name] = data[at : at + size].view(_DTYPES[dtype]).reshape(shape)
        at += padded(size)
    if at != len(data):
        raise ValueError("some bytes belong to no array")
    return arrays


def parse_json(text: bytes) -> Any:
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise ValueError(f"its header has over {MAX_JSON_VALUES:,} values")
    return json.loads(text.decode())


def framed(text: bytes, arrays: Iterable[np.ndarray]) -> Iterator[bytes | memoryview]:
    """Yield the length of a header, that header, and the arrays' own memory."""
    yield len(text).to_bytes(8, "little") + text + padding(len(text))
    yield from bytes_of(arrays)


def bytes_of(arrays: Iterable[np.ndarray]) -> Iterator[bytes | memoryview]:
    """Yield what `arrays_in` reads."""
    for array in arrays:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield padding(array.nbytes)


def unframed(data: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Return the header, and the bytes of the arrays."""
    end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return data[8:end].tobytes(), data[padded(end) :]


def pack(model: Artifact) -> bytes:
    text = json.dumps([model.header, layout_of(model.arrays)]).encode()
    return b"".join(framed(text, model.arrays.values()))


def unpack(data: np.ndarray) -> Artifact:
    text, arrays = unframed(data)
    header, layout = parse_json(text)
    return Artifact(header, arrays_in(arrays, layout))

"""Reading an Arrow IPC stream that a stranger may have written.

A few bytes can claim to be any size: by compression, by buffers, fields or views that overlap, or
by dictionaries. pyarrow allocates whatever is claimed, so the claims are added up first, from the
flatbuffers of arrow/format/Message.fbs and Schema.fbs.
"""

import functools
import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallfit_service.design import arrow
from tallfit_service.errors import InvalidArgument, ResourceExhausted

MAX_ROWS = 1 << 22
MAX_DECODED_BYTES = 256 << 20
OBJECT_BYTES = 1024  # charged for each field and array, which take time as well as memory
_REMEMBERED_SCHEMA_BYTES = 1 << 16
_TIMESTAMP = 10  # in Schema.fbs's union of types
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_OPTIONS = pa.ipc.IpcReadOptions(
    use_threads=False, ensure_alignment=pa.ipc.Alignment.DataTypeSpecific
)


def read_table(data: bytes, field: str) -> pa.Table:
    try:
        budget = _Budget(field)
        for message in pa.ipc.MessageReader.open_stream(data):
            budget.spend(_claimed_bytes(message))
        stream, batches, rows = pa.ipc.open_stream(data, options=_OPTIONS), [], 0
        _ = stream.schema.names  # which must be UTF-8
        indirect = [index for index, kind in enumerate(stream.schema.types) if _is_indirect(kind)]
        for batch in stream:
            check_rows(rows := rows + batch.num_rows, field)
            batch.validate()
            for index in indirect:
                budget.spend(_spelt_bytes(batch.column(index)))
            batch.validate(full=True)  # kernels trust offsets and dictionary codes
            batches.append(batch)
        return pa.Table.from_batches(batches, stream.schema)
    except (pa.ArrowException, OSError, ValueError, KeyError, struct.error) as error:
        text = f"The rows are not a valid Arrow IPC stream: {error}"
        raise InvalidArgument(text, "BAD_ROWS", field) from None


def check_rows(count: int, field: str) -> None:
    if count > MAX_ROWS:
        message = f"One message may hold {MAX_ROWS:,} rows. Send more as a stream of messages."
        raise ResourceExhausted(message, "TOO_MANY_ROWS", field)


class _Budget:
    def __init__(self, field: str) -> None:
        self._field, self._left = field, MAX_DECODED_BYTES

    def spend(self, size: float) -> None:
        self._left -= int(size)
        if self._left < 0:
            message = (
                f"The rows would decode to more than {MAX_DECODED_BYTES >> 20} MiB. Send them as a "
                "stream of smaller messages."
            )
            raise ResourceExhausted(message, "ROWS_TOO_LARGE", self._field)


class _Flat:
    """A table in a flatbuffer that pyarrow has verified. Its fields go by their position."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._index = self._start - self._unpack("<i", self._start)

    def byte(self, slot: int) -> int:
        return self._data[at] if (at := self._find(slot)) else 0

    def table(self, slot: int) -> _Flat | None:
        return _Flat(self._data, at) if (at := self._find(slot)) else None

    def vector(self, slot: int) -> tuple[int, int]:
        """Return the start and the length of a vector or a string."""
        if not (at := self._find(slot)):
            return 0, 0
        return (start := self._follow(at)) + 4, self._unpack("<I", start)

    def tables(self, slot: int) -> Iterator[_Flat]:
        start, count = self.vector(slot)
        return (_Flat(self._data, start + 4 * index) for index in range(count))

    def pairs(self, slot: int) -> np.ndarray:
        """Return a vector of structs of two 64-bit sizes. A negative one reads as huge."""
        start, count = self.vector(slot)
        return np.frombuffer(self._data, "<u8", 2 * count, start).reshape(count, 2)

    def _find(self, slot: int) -> int:
        known = 4 + 2 * slot < self._unpack("<H", self._index)
        offset = self._unpack("<H", self._index + 4 + 2 * slot) if known else 0
        return offset and self._start + offset

    def _follow(self, pointer: int) -> int:
        return pointer + self._unpack("<I", pointer)

    def _unpack(self, layout: str, at: int) -> int:
        return struct.unpack_from(layout, self._data, at)[0]


def _claimed_bytes(message: pa.ipc.Message) -> float:
    metadata = message.metadata.to_pybytes()
    if message.type == "schema":
        small = len(metadata) <= _REMEMBERED_SCHEMA_BYTES
        return (_schema_bytes if small else _schema_bytes.__wrapped__)(metadata)
    root = _Flat(metadata)
    batch = root.table(2)
    if batch and message.type == "dictionary":
        batch = batch.table(1)
    if not batch or message.type not in ("dictionary", "record batch"):
        raise ValueError(f"a {message.type} message is out of place")
    if b"ARROW:experimental_compression" in metadata:
        raise ValueError("its compression is older than Arrow 1.0")
    arrays, buffers = batch.pairs(1), batch.pairs(2)
    size = 8 * OBJECT_BYTES + OBJECT_BYTES * len(arrays) + 64 * len(buffers)
    size += _bounded_sum(_notes_bytes(root, 4))
    stored = buffers[:, 1].sum(dtype=float)
    if batch.table(3) and size <= MAX_DECODED_BYTES:  # each buffer starts with its length, or -1
        body = memoryview(message.body or b"")
        stored = sum(
            max(length, struct.unpack_from("<q", body, min(start, len(body)))[0])
            for start, length in buffers.tolist()
            if length
        )
    return size + max(stored, 4 * arrays[:, 0].sum(dtype=float))  # nulls and runs store nothing


@functools.lru_cache(maxsize=64)
def _schema_bytes(metadata: bytes) -> int:
    root = _Flat(metadata)
    if not (schema := root.table(2)) or schema.byte(0):
        raise ValueError("it has no little-endian schema")
    notes = _bounded_sum(_notes_bytes(root, 4)) + _bounded_sum(_notes_bytes(schema, 2))
    return notes + _bounded_sum(_fields_bytes(schema, 1))


def _fields_bytes(parent: _Flat, slot: int) -> Iterator[int]:
    pending = [parent.tables(slot)]
    while pending:
        if not (field := next(pending[-1], None)):
            pending.pop()
            continue
        yield 2 * OBJECT_BYTES + field.vector(0)[1]
        if field.byte(2) == _TIMESTAMP and (kind := field.table(3)):
            yield kind.vector(1)[1]  # the time zone
        yield from _notes_bytes(field, 6)
        pending.append(field.tables(5))


def _notes_bytes(owner: _Flat, slot: int) -> Iterator[int]:
    return (OBJECT_BYTES + note.vector(0)[1] + note.vector(1)[1] for note in owner.tables(slot))


def _bounded_sum(sizes: Iterator[int]) -> int:
    """Stop once past the limit, as shared fields can make the list endless."""
    total = 0
    for size in sizes:
        if (total := total + size) > MAX_DECODED_BYTES:
            break
    return total


def _is_indirect(kind: pa.DataType) -> bool:
    """Whether several rows may share a value."""
    return (
        isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)
        or kind.num_fields > 0
        or _is_view(kind)
    )


def _is_view(kind: pa.DataType) -> bool:
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def _spelt_bytes(array: pa.Array) -> float:
    """Bound an array's size once each row has its own copy of its value."""
    kind, stored = array.type, array.get_total_buffer_size()
    if isinstance(kind, pa.BaseExtensionType):
        return _spelt_bytes(array.storage)
    if _is_view(kind):
        return _lengths(array).sum(dtype=float)
    if isinstance(kind, pa.DictionaryType):
        labels = array.dictionary
        if pa.types.is_primitive(labels.type) or pa.types.is_decimal(labels.type):
            return stored + 32 * len(array)
        if not (_is_view(labels.type) or labels.type in _TEXTS):
            return stored + len(array) * _spelt_bytes(labels)
        lengths = _lengths(labels)
        used = pc.sum(arrow.from_values(lengths).take(array.indices), min_count=0).as_py()
        return stored + used + lengths.sum(dtype=float)
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return len(array) * _spelt_bytes(array.values)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType):
        return _spelt_bytes(array.values)
    if isinstance(kind, pa.RunEndEncodedType):  # no model reads these, but they are validated
        return _spelt_bytes(array.values)
    return sum(_spelt_bytes(array.field(index)) for index in range(kind.num_fields)) or stored


def _lengths(texts: pa.Array) -> np.ndarray:
    if not len(texts):
        return np.empty(0, np.int64)
    if _is_view(texts.type):  # 16 bytes a row, the length first
        lengths = np.frombuffer(texts.buffers()[1], "<u4", 4 * len(texts), 16 * texts.offset)[::4]
    else:
        lengths = arrow.values_of(pc.binary_length(texts))
    return np.maximum(lengths.astype(np.int64), 0)

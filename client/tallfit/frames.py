"""A user's rows, in whatever form, as an Arrow table that can be sent in pieces."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tallfit.errors import InvalidArgument

DICTIONARY_BYTES = 1 << 20
_PLAIN = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def to_arrow(rows: Any, inputs: Collection[str], field: str = "rows") -> pa.Table:
    try:
        return pa.table(_select(rows, inputs)).replace_schema_metadata()
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(
            "Rows must be a dict of equally long columns, an Arrow table, or a pandas or polars "
            f"frame: {error}",
            "BAD_ROWS",
            field,
        ) from None


def _select(rows: Any, inputs: Collection[str]) -> Any:
    """Keep only the model's columns; but if one is missing, let the server see what there is."""
    wanted = list(inputs)
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        rows = {name: [row.get(name) for row in rows] for name in names}
    if isinstance(rows, pa.Table | pa.RecordBatch):
        if wanted and set(wanted) <= set(rows.column_names):  # by position, as names may repeat
            return rows.select([at for at, name in enumerate(rows.column_names) if name in inputs])
        return rows
    if isinstance(rows, Mapping):
        complete = wanted and set(wanted) <= set(rows)
        return {name: _column(name, rows[name]) for name in (wanted if complete else rows)}
    if hasattr(type(rows), "collect"):
        raise TypeError("this one is lazy, so collect it first")
    if wanted and set(wanted) <= set(getattr(rows, "columns", ())):
        with suppress(TypeError):  # a DuckDB relation is sent whole
            return rows[wanted]
    return rows


def _column(name: str, values: Any) -> Any:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name!r} is one value; put it in a list")
    if isinstance(values, Mapping | set | frozenset):  # pyarrow would read keys, in any order
        raise TypeError(f"{name!r} is a {type(values).__name__}; give its values as a list")
    try:
        return pa.array(values, from_pandas=True) if isinstance(values, list | tuple) else values
    except OverflowError:  # hashes used as levels fill all 64 bits
        return pa.array(values, pa.uint64())
    except pa.ArrowException as error:
        raise TypeError(f"in {name!r}, {error}") from None


def serialized_slices(table: pa.Table, max_bytes: int, max_rows: int) -> Iterator[bytes]:
    """Cut a table into one Arrow IPC stream or more, each of about `max_bytes` at most."""
    table = _sliceable(table)
    step = max(1, min(max_rows, max_bytes * len(table) // max(table.nbytes, 1)))
    # Only the slicing is lazy: gRPC would hide any error that its iterator of requests raised.
    return (serialize(table.slice(start, step)) for start in range(0, max(len(table), 1), step))


def _sliceable(table: pa.Table) -> pa.Table:
    """Spell out large dictionaries and string views, which every slice would carry whole."""
    for index, column in enumerate(table.columns):
        kind = _without_views(column.type)
        if pa.types.is_dictionary(kind) and any(
            chunk.dictionary.nbytes > DICTIONARY_BYTES for chunk in column.chunks
        ):
            kind = kind.value_type
            chunks = [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks]
            table = table.set_column(index, table.field(index).name, pa.chunked_array(chunks, kind))
        elif kind != column.type:
            table = table.set_column(index, table.field(index).name, column.cast(kind))
    return table


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if pa.types.is_large_list(kind):  # as polars has them
        return pa.large_list(kind.value_field.with_type(_without_views(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    return _PLAIN.get(kind.id, kind)


def serialize(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()

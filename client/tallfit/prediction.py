"""Sends rows to be predicted: a few as plain values, more as Arrow, many as a stream."""

import datetime
import functools
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from tallfit.connection import Connection
from tallfit.frames import serialize, serialized_slices, to_arrow
from tallfit.messages import build
from tallfit.v1 import predictions_pb2 as pb

PLAIN_ROWS = 16
UNARY_ROWS = 4096
MESSAGE_BYTES = 2 << 20
MESSAGE_ROWS = 65_536

_KINDS = {float: "number", int: "integer", str: "text", bool: "boolean", bytes: "binary"}
_SEQUENCES = (list, tuple)
_FLOAT, _TEXT = pa.float64(), pa.string()
_COLUMNS: dict[bool, list[tuple[Any, pa.DataType]]] = {  # without and with an interval
    False: [("prediction", _FLOAT), ("reason", _TEXT)],
    True: [("prediction", _FLOAT), ("lower", _FLOAT), ("upper", _FLOAT), ("reason", _TEXT)],
}


def predict(
    connection: Connection,
    model: str,
    rows: Any,
    options: Mapping[str, Any],
    inputs: Collection[str] = (),
) -> pa.Table:
    """The result's schema metadata names the revision that answered, under "model"."""
    try:
        request = pb.PredictRequest(model=model)  # quicker than `build`, which explains a refusal
    except TypeError, ValueError:
        request = build(pb.PredictRequest, {"model": model})
    if options:
        request.options.CopyFrom(build(pb.PredictOptions, options))
    if type(rows) is dict and _add_plain(request, rows):
        reply = connection.call(connection.predictions.Predict, request)
        return _from_plain(reply, options.get("interval") is not None)

    del request.rows[:]
    table = to_arrow(rows, inputs)
    if table.num_rows <= UNARY_ROWS and table.nbytes <= MESSAGE_BYTES:
        request.arrow = serialize(table)
        replies = [connection.call(connection.predictions.Predict, request)]
    else:
        replies = connection.repeat(lambda: _stream(connection, request, table))
    parts = [pa.ipc.open_stream(reply.arrow).read_all() for reply in replies]
    return pa.concat_tables(parts).replace_schema_metadata({"model": replies[0].model})


def _add_plain(request: pb.PredictRequest, columns: dict[str, Any]) -> bool:
    """Add short, equal lists of plain Python values as rows. False leaves the rest to Arrow."""
    first = next(iter(columns.values()), None)
    count = len(first) if isinstance(first, _SEQUENCES) else 0
    if not 0 < count <= PLAIN_ROWS:
        return False
    try:
        for index in range(count):
            cells = request.rows.add().values
            for name, column in columns.items():
                if type(column) not in _SEQUENCES or len(column) != count:
                    return False
                value, cell = column[index], cells[name]
                if kind := _KINDS.get(type(value)):
                    setattr(cell, kind, value)
                elif type(value) is datetime.datetime:
                    cell.timestamp.FromDatetime(value)
                elif type(value) is datetime.date:
                    cell.date = value.isoformat()
                elif value is not None:
                    return False
    except TypeError, ValueError:
        return False
    return True


def _from_plain(reply: pb.PredictResponse, interval: bool) -> pa.Table:
    schema, rows = _schema(reply.model, interval), list(reply.predictions)
    columns = [
        pa.array([getattr(row, name) if row.HasField(name) else None for row in rows], kind)
        for name, kind in _COLUMNS[interval]
    ]
    return pa.Table.from_arrays(columns, schema=schema)


@functools.lru_cache(maxsize=256)
def _schema(model: str, interval: bool) -> pa.Schema:
    return pa.schema(_COLUMNS[interval], metadata={"model": model})


def _stream(connection: Connection, head: pb.PredictRequest, table: pa.Table) -> list[Any]:
    requests = (
        pb.StreamPredictRequest(model=head.model, options=head.options, arrow=arrow)
        for arrow in serialized_slices(table, MESSAGE_BYTES, MESSAGE_ROWS)
    )
    return list(connection.stream(connection.predictions.StreamPredict, requests))

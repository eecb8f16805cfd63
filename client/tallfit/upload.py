"""Sending a table from memory to where the server's jobs can read it."""

from itertools import chain
from typing import Any

from tallfit.connection import Connection
from tallfit.frames import serialized_slices, to_arrow
from tallfit.v1 import data_pb2 as pb

MESSAGE_BYTES, MESSAGE_ROWS = 4 << 20, 1 << 20


def upload(connection: Connection, rows: Any) -> str:
    """Return the table's location on the server."""
    table = to_arrow(rows, (), "data")

    def send() -> pb.UploadDataResponse:
        slices = serialized_slices(table, MESSAGE_BYTES, MESSAGE_ROWS)
        requests = (pb.UploadDataRequest(arrow=arrow) for arrow in slices)
        last = pb.UploadDataRequest(last=True)
        return connection.call(connection.data.UploadData, chain(requests, [last]))

    return connection.repeat(send).location

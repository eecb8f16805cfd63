"""What a dataset holds: its columns, with their types, nulls and sizes."""

from typing import Any

from tallfit.connection import Connection
from tallfit.messages import to_dict
from tallfit.record import Record
from tallfit.submission import Data, with_data
from tallfit.text import align, clipped, counted, printable
from tallfit.v1 import data_pb2 as pb


class DataColumn(Record):
    name: str
    kind: str
    types: list[str]
    partition: bool
    nulls: int | None  # None if some footer does not tell
    absent_files: int
    bytes: int
    uncompressed_bytes: int


class Description(Record):
    files: int
    rows: int
    row_groups: int
    bytes: int
    table_version: int | None  # of a Delta table
    columns: dict[str, DataColumn]

    def to_dict(self) -> dict[str, Any]:
        return {**self, "columns": [dict(column) for column in self.columns.values()]}

    def __repr__(self) -> str:
        totals = (
            f"{counted(self.rows, 'row')} in {counted(self.files, 'file')} and "
            f"{counted(self.row_groups, 'row group')}, {_size(self.bytes)}"
        )
        if self.table_version is not None:
            totals += f"; version {self.table_version} of a Delta table"
        heading = ["column", "kind", "stored as", "nulls", "size", "uncompressed", ""]
        return f"{totals}\n\n{align([heading, *map(_line, self.columns.values())], (0, 1, 2, 6))}"


def describe(connection: Connection, data: Data) -> Description:
    request = with_data(connection, pb.DescribeDataRequest, {"data": data})
    replies = list(connection.stream(connection.data.DescribeData, request))
    columns = [
        DataColumn(_fields(column) | {"types": list(column.types)})
        for reply in replies
        for column in reply.columns
    ]
    return Description(_fields(replies[0]) | {"columns": {c.name: c for c in columns}})


def _fields(message: Any) -> dict[str, Any]:
    return dict.fromkeys(message.DESCRIPTOR.fields_by_name) | to_dict(message)


def _line(column: DataColumn) -> list[str]:
    sizes = [_size(size) if size else "" for size in (column.bytes, column.uncompressed_bytes)]
    return [
        printable(column.name),
        column.kind,
        clipped(", ".join(["partition", *column.types] if column.partition else column.types)),
        "unknown" if column.nulls is None else f"{column.nulls:,}",
        *sizes,
        f"absent from {counted(column.absent_files, 'file')}" if column.absent_files else "",
    ]


def _size(count: int) -> str:
    from rich.filesize import decimal  # slow to import

    return decimal(count)

"""Opening a Parquet file, and what planning needs from its footer."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from tallfit_service.design.types import ColumnType
from tallfit_service.errors import Aborted, InvalidArgument

Stamp = tuple[int, ...]  # changes whenever the file does
Schema = tuple[tuple[str, ColumnType], ...]


@dataclass(frozen=True)
class Footer:
    stamp: Stamp
    digest: int  # of the footer's bytes: the same wherever the file is copied
    schema: Schema
    group_rows: tuple[int, ...]


def stamp_of(path: str) -> Stamp:
    status = os.stat(path)
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def open_file(path: str) -> pa.NativeFile:
    return pa.OSFile(path)


@contextmanager
def reading(path: str, stamp: Stamp | None = None) -> Iterator[None]:
    """Name the file in any failure, and make sure that it is still the file that was planned."""
    try:
        _expect(path, stamp)
        yield
        _expect(path, stamp)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        _expect(path, stamp)
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        if "encrypt" in cause.lower() or "decrypt" in cause.lower():
            cause = "it is encrypted"
        elif "magic bytes" in cause or "minimum file footer" in cause:
            cause = "it is cut short or is not Parquet. To skip other files, use a glob: *.parquet"
        raise InvalidArgument(f"Cannot read {path}: {cause}.", "UNREADABLE_FILE", "data") from None


def _expect(path: str, stamp: Stamp | None) -> None:
    try:
        if stamp is None or stamp_of(path) == stamp:
            return
        event = "changed"
    except FileNotFoundError:
        event = "was deleted"
    raise Aborted(f"{path} {event} while the fit was reading it.", "FILE_CHANGED", "data")


def leaves_of(metadata: pq.FileMetaData) -> dict[str, int]:
    """Return the position of each flat column among the stored ones, and of each list's items."""
    leaves = {}
    for position in range(metadata.num_columns):
        leaf = metadata.schema.column(position)
        if not leaf.max_repetition_level:
            leaves[leaf.path] = position
        else:  # name.list.element, or from older writers name.array or name
            for depth in (2, 1, 0):
                leaves.setdefault(leaf.path.rsplit(".", depth)[0], position)
    return leaves


def is_all_null(path: str, column: str) -> bool:
    """Say whether the footer shows that a column holds no value."""
    with reading(path), open_file(path) as file:
        metadata = pq.read_metadata(file)
    leaf = leaves_of(metadata)[column]
    if metadata.schema.column(leaf).max_repetition_level:  # an empty list counts as a null too
        return False
    chunks = (metadata.row_group(i).column(leaf) for i in range(metadata.num_row_groups))
    return all(c.statistics and c.statistics.null_count == c.num_values for c in chunks)


def read_footers(paths: Sequence[str]) -> list[Footer | None]:
    """None stands for a file of no bytes. Files of one schema share one copy of it."""
    footers: list[Footer | None] = []
    parquet_schema, schema = None, Schema()
    for path in paths:
        with reading(path):
            if not os.path.isfile(path):
                raise OSError("it is not a file")
            if (stamp := stamp_of(path))[0] == 0:
                footers.append(None)
                continue
            with open_file(path) as file:
                metadata = pq.read_metadata(file)
                length = metadata.serialized_size
                raw = file.read_at(length, stamp[0] - 8 - length)
            if parquet_schema is None or not metadata.schema.equals(parquet_schema):
                parquet_schema = metadata.schema
                schema = tuple(
                    (f.name, ColumnType.of(f.type)) for f in parquet_schema.to_arrow_schema()
                )
            digest = int.from_bytes(hashlib.sha256(raw).digest()[:8])
            rows = tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        footers.append(Footer(stamp, digest, schema, rows))
    return footers

"""Tables that clients send, kept as Parquet for a time.

Each is a folder of parts, with a marker that is renewed when the same table is sent again. A file
named for the table's digest points to the folder, so that variants tried on one table share their
space and their cached statistics.
"""

import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from tallfit_service.data import storage
from tallfit_service.data.roots import normal
from tallfit_service.design.types import TEXTUAL, ColumnType
from tallfit_service.errors import (
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    TallfitError,
)

PART_BYTES = 32 << 20
GRACE_SECONDS = 600  # for its job to be submitted; space is never taken from a newer upload
_ARRAY_BYTES = 1024  # what an array costs in memory, however short
_NAME = re.compile(r"upload-[0-9a-f]{32}")  # nothing else under the root is ours to delete
_MARKER = "_UPLOADED"

log = logging.getLogger(__name__)


class Upload(NamedTuple):
    location: str
    rows: int
    expire_time: float  # seconds since 1970


class Uploads:
    """Together they take about twice `max_bytes` at most. `in_use` names what jobs still need."""

    def __init__(
        self, root: str, max_bytes: int, retention: float, in_use: Callable[[], Iterable[str]]
    ) -> None:
        self._root, self._max_bytes = normal(root, "upload_root"), max_bytes
        self._retention, self._in_use = retention, in_use

    def add(self, tables: Iterable[pa.Table], digest: Callable[[], str]) -> Upload:
        """`digest` gives 32 hexadecimal digits for the tables, once they have all been read."""
        files, folder = storage.at(self._root), f"{self._root}/upload-{uuid.uuid4().hex}"
        rows, location = 0, None
        try:
            room = min(self._max_bytes, 2 * self._max_bytes - self.sweep())
            for number, part in enumerate(self._parts(tables, room)):
                files.write(f"{folder}/part-{number:06}.parquet", _parquet(part))
                rows += len(part)
            if not rows:
                raise InvalidArgument("The table has no rows or no columns.", "NO_ROWS", "data")
            location = self._publish(folder, f"{self._root}/upload-{digest()}")
        except OSError as error:
            message = f"Cannot store the upload under {self._root}: {error.strerror or error}."
            raise FailedPrecondition(message, "UPLOAD_NOT_STORED") from None
        finally:
            if location != folder:
                with suppress(OSError, TallfitError):  # or a sweep will
                    files.delete(folder)
        return Upload(location, rows, time.time() + self._retention)

    def sweep(self) -> int:
        """Delete what has expired, and the oldest while space is short. Return the bytes left."""
        files = storage.at(self._root)
        uploads: dict[str, tuple[float, int]] = {}  # when last written, and size
        for entry in files.walk(self._root, lambda at, name: at != self._root or _is_ours(name)):
            name = entry.path[len(self._root) + 1 :].partition("/")[0]
            written, size = uploads.get(name, (0, 0))
            uploads[name] = max(written, entry.modified), size + entry.stamp.size
        total = sum(size for _, size in uploads.values())
        needed = set(_NAME.findall(" ".join(self._in_use()))) if uploads else set()
        for name, (written, size) in sorted(uploads.items(), key=lambda item: item[1]):
            age = time.time() - written
            crowded = total > self._max_bytes and age > GRACE_SECONDS
            if name not in needed and (crowded or age > self._retention):
                files.delete(f"{self._root}/{name}")
                total -= size
        return total

    def keep_tidy(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            try:
                self.sweep()
            except (OSError, TallfitError) as error:
                log.warning("Cannot delete old uploads: %s", error)
            time.sleep(min(max(self._retention / 4, 1), 300))

    def _parts(self, tables: Iterable[pa.Table], room: int) -> Iterator[pa.Table]:
        held: list[pa.Table] = []
        held_bytes = total = 0
        for table in tables:
            arrays = sum(column.num_chunks for column in table.columns)
            size = table.get_total_buffer_size() + len(table) + _ARRAY_BYTES * (arrays + 1)
            if (total := total + size) > room:
                raise self._too_large(room)
            if held and (held_bytes + size > PART_BYTES or table.schema != held[0].schema):
                yield pa.concat_tables(held)
                held, held_bytes = [], 0
            if len(table) and table.num_columns:
                held.append(table)
                held_bytes += size
        if held:
            yield pa.concat_tables(held)

    def _too_large(self, room: int) -> ResourceExhausted:
        if room < self._max_bytes:
            message = (
                "Other uploads fill the server's space for them. Try again when they are done."
            )
            return ResourceExhausted(message, "UPLOADS_FULL", "data")
        message = (
            f"The table is over the server's max_upload_size of {self._max_bytes:,} bytes. Send "
            "only the columns that you use, or write it as Parquet where the server can read it."
        )
        return ResourceExhausted(message, "UPLOAD_TOO_LARGE", "data")

    def _publish(self, folder: str, pointer: str) -> str:
        """Return the folder of an earlier upload of the same table, or else this one."""
        files = storage.at(self._root)
        with suppress(FileNotFoundError):
            name = files.read(pointer).decode(errors="replace")
            marker = files.stat(f"{self._root}/{name}/{_MARKER}") if _is_ours(name) else None
            if marker and time.time() - marker.modified < self._retention / 2:  # safe from sweeps
                folder = f"{self._root}/{name}"
        files.write(f"{folder}/{_MARKER}", b"")
        files.write(pointer, folder.rpartition("/")[2].encode())
        return folder


def _is_ours(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def _parquet(table: pa.Table) -> pa.Buffer:
    import pyarrow.parquet as pq  # only a server that is sent a table needs it

    texts = [column.name for column in table.schema if ColumnType.of(column.type).kind in TEXTUAL]
    sink = pa.BufferOutputStream()
    try:
        table = table.replace_schema_metadata()
        pq.write_table(table, sink, compression="none", use_dictionary=texts)
    except (pa.ArrowException, OSError) as error:
        for position in range(table.num_columns) if table.num_columns > 1 else ():
            _parquet(table.select([position]))  # the one at fault fails alone
        names = ", ".join(map(repr, table.column_names))
        message = f"Parquet cannot hold {names}; convert it or leave it out. {error}"
        raise InvalidArgument(message, "BAD_ROWS", "data") from None
    return sink.getvalue()

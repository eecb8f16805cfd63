"""What planning needs from a file's footer, remembered for as long as the file is unchanged."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import FIFOCache

from tallfit_service.data.source import Listed, each_file, open_footer, parse
from tallfit_service.data.storage import Entry, Stamp
from tallfit_service.design.types import ColumnType

_INTERVAL_BYTES = pa.binary(12)
_MEMO_BYTES = 96 << 20
_FILE_BYTES, _GROUP_BYTES, _PARSED_GROWTH = 700, 40, 5  # what the memo holds, roughly


@dataclass(frozen=True)
class Schema:
    """Quick to send, hash and compare, however many its columns."""

    serialized: bytes

    @classmethod
    def of(cls, arrow: pa.Schema, metadata: pq.FileMetaData) -> Schema:
        """Arrow reads Parquet's INTERVAL as twelve bytes, which would pass for a label."""
        for position, field in enumerate(arrow):
            if field.type == _INTERVAL_BYTES:
                leaf = metadata.schema.column(leaves_of(metadata)[field.name])
                if leaf.converted_type == "INTERVAL":
                    arrow = arrow.set(position, field.with_type(pa.month_day_nano_interval()))
        return cls(arrow.remove_metadata().serialize().to_pybytes())

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.serialized))

    @cached_property
    def columns(self) -> list[tuple[str, ColumnType]]:
        return [(field.name, ColumnType.of(field.type)) for field in self.arrow]


class Footer(NamedTuple):
    stamp: Stamp
    digest: int  # of the footer's bytes: the same wherever the file is copied
    nbytes: int
    schema: Schema
    group_rows: tuple[int, ...]


type ReadFooters = Callable[[list[Entry]], Iterable[Footer]]


def read_footers(entries: Sequence[Entry]) -> list[Footer]:
    last = pa.schema([]), Schema(pa.schema([]).serialize().to_pybytes())

    def read(entry: Entry) -> Footer:
        nonlocal last
        with open_footer(entry) as footer:
            parsed = parse(footer)
            metadata, arrow = parsed.metadata, parsed.schema_arrow
            if not (known := last)[0].equals(arrow):
                last = known = arrow, Schema.of(arrow, metadata)
            rows = tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
            if min(rows, default=0) < 0:
                raise OSError("its footer is damaged")
        digest = int.from_bytes(hashlib.sha256(footer[:-8]).digest()[:8])
        return Footer(entry.stamp, digest, len(footer), known[1], rows)

    return each_file(read, entries)


_memo: FIFOCache[str, tuple[Footer, int]] = FIFOCache(_MEMO_BYTES, getsizeof=lambda kept: kept[1])
_lock = threading.Lock()


def footers_for(entries: Sequence[Entry], read: ReadFooters) -> list[Footer]:
    """Call `read` for the files that are new to this process, or changed."""
    with _lock:
        kept = [_memo.get(entry.path) for entry in entries]
    found = {
        entry.path: known[0]
        for entry, known in zip(entries, kept, strict=True)
        if known and known[0].stamp == entry.stamp
    }
    if missing := [entry for entry in entries if entry.path not in found]:
        footers = [footer._replace(schema=_shared(footer.schema)) for footer in read(missing)]
        sharers = Counter(footer.schema for footer in footers)
        with _lock:
            for entry, footer in zip(missing, footers, strict=True):
                found[entry.path] = footer
                size = _FILE_BYTES + _GROUP_BYTES * len(footer.group_rows)
                size += _PARSED_GROWTH * len(footer.schema.serialized) // sharers[footer.schema]
                _memo[entry.path] = footer, min(size, _MEMO_BYTES)
    return [found[entry.path] for entry in entries]


@lru_cache(maxsize=32)
def _shared(schema: Schema) -> Schema:
    """Return one copy for all that are equal."""
    return schema


_last_leaves: tuple[pq.ParquetSchema, dict[str, int]] | None = None


def leaves_of(metadata: pq.FileMetaData) -> Mapping[str, int]:
    """Return the position of each flat column among the stored ones, and of each list's items."""
    global _last_leaves  # files mostly share a schema, which may have thousands of columns
    leaves: dict[str, int] = {}
    schema = metadata.schema
    if (last := _last_leaves) and schema.equals(last[0]):
        return last[1]
    for position in range(metadata.num_columns):
        leaf = schema.column(position)
        if leaf.max_repetition_level:  # name.list.element, or from older writers name.array or name
            for depth in (2, 1, 0):
                leaves.setdefault(leaf.path.rsplit(".", depth)[0], position)
        if leaf.name == leaf.path:  # and not a field of a struct, which has the same dots
            leaves[leaf.path] = position
    _last_leaves = schema, leaves
    return leaves


def is_all_null(file: Listed, column: str) -> bool:
    """Say whether the footer shows that a column holds no value."""
    with open_footer(file) as footer:
        metadata = parse(footer).metadata
    leaf = leaves_of(metadata)[column]
    if metadata.schema.column(leaf).max_repetition_level:  # an empty list counts as a null too
        return False
    chunks = (metadata.row_group(i).column(leaf) for i in range(metadata.num_row_groups))
    return all(map(_holds_nothing, chunks))


def _holds_nothing(chunk: pq.ColumnChunkMetaData) -> bool:
    """Statistics ignore NaN, so floats with no range have no number. Reading them checks that."""
    if (statistics := chunk.statistics) is None:
        return False
    only_nans = chunk.physical_type in ("FLOAT", "DOUBLE") and not statistics.has_min_max
    return only_nans or statistics.null_count == chunk.num_values

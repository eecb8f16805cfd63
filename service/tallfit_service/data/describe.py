"""What a dataset holds, told from its footers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from tallfit_service.data.dataset import Dataset
from tallfit_service.data.footers import Footer, read_footers
from tallfit_service.data.roots import Roots
from tallfit_service.data.source import each_file, open_footer, parse
from tallfit_service.data.storage import Entry
from tallfit_service.design.types import Kind
from tallfit_service.errors import InvalidArgument

_FILES_PER_STEP = 128  # between checks for cancellation


@dataclass
class _Size:
    nulls: int | None = 0
    bytes: int = 0
    uncompressed_bytes: int = 0

    def add(self, nulls: int | None, stored: int = 0, uncompressed: int = 0) -> None:
        self.nulls = None if nulls is None or self.nulls is None else self.nulls + nulls
        self.bytes += stored
        self.uncompressed_bytes += uncompressed


@dataclass
class _Column:
    name: str
    partition: bool = False
    files: int = 0
    rows: int = 0
    size: _Size = field(default_factory=_Size)


def describe(sources: Sequence[str], roots: Roots, check: Callable[[], None]) -> dict[str, Any]:
    """Return the fields of a DescribeDataResponse. `check` raises to stop the work."""
    dataset = Dataset(sources, None, partial(_footers, check=check), roots)
    columns = {dataset.identity(name): _Column(name) for name in dataset.others(())}
    members = dataset.members
    for start in range(0, len(members), _FILES_PER_STEP):
        check()
        some = members[start : start + _FILES_PER_STEP]
        measured = each_file(_sizes, [member.entry for member in some])
        for (_, footer, values), sizes in zip(some, measured, strict=True):
            rows = sum(footer.group_rows)
            found = {dataset.identity(name): (False, size) for name, size in sizes.items()}
            for key, value in values.items():
                found[dataset.identity(key)] = True, _Size(rows * (value is None))
            for identity, (partition, size) in found.items():
                if column := columns.get(identity):
                    column.partition |= partition
                    column.files, column.rows = column.files + 1, column.rows + rows
                    column.size.add(size.nulls, size.bytes, size.uncompressed_bytes)
    rows = sum(sum(member.footer.group_rows) for member in members)
    for column in columns.values():
        column.size.add(rows - column.rows)
    return {
        "files": len(members),
        "rows": rows,
        "row_groups": sum(len(member.footer.group_rows) for member in members),
        "bytes": sum(member.entry.stamp.size for member in members),
        "table_version": dataset.table.version if dataset.table else None,
        "columns": [
            {
                "name": column.name,
                "kind": _kind(dataset, column.name),
                "types": _types(dataset, column.name),
                "partition": column.partition,
                "absent_files": len(members) - column.files,
                **asdict(column.size),
            }
            for column in columns.values()
        ],
    }


def _footers(entries: list[Entry], check: Callable[[], None]) -> list[Footer]:
    footers: list[Footer] = []
    for start in range(0, len(entries), _FILES_PER_STEP):
        check()
        footers += read_footers(entries[start : start + _FILES_PER_STEP])
    return footers


def _sizes(entry: Entry) -> dict[str, _Size]:
    """A nested column is the sum of its leaves, whose nulls are not those of its rows."""
    sizes: dict[str, _Size] = {}
    with open_footer(entry) as footer:
        parsed = parse(footer)
        metadata, schema = parsed.metadata, parsed.schema_arrow
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        void = {column.name for column in schema if pa.types.is_null(column.type)}
        for leaf, (name, *inner) in enumerate(parsed.column_paths):
            size = sizes.setdefault(name, _Size())
            required = not metadata.schema.column(leaf).max_definition_level
            for chunk in (group.column(leaf) for group in groups):
                if required or name in void:
                    nulls = 0 if required else chunk.num_values
                else:
                    nulls = None if inner else getattr(chunk.statistics, "null_count", None)
                size.add(nulls, chunk.total_compressed_size, chunk.total_uncompressed_size)
    return sizes


def _kind(dataset: Dataset, name: str) -> str:
    try:
        return dataset.type_of(name, "data", absent_is_null=True).kind
    except InvalidArgument as error:
        return Kind.OTHER if error.reason == "WRONG_TYPE" else "conflicting"


def _types(dataset: Dataset, name: str) -> list[str]:
    types = [dataset.table.columns[name]] if dataset.table else dataset.stored_types(name)
    return sorted(map(str, types))

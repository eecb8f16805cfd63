"""The current snapshot of a Delta table: its files, its columns and its partition values."""

import decimal
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import pyarrow as pa

from tallfit_service.data.partitions import Partitions, Value
from tallfit_service.data.roots import is_s3, normal
from tallfit_service.data.storage import Entry, Storage
from tallfit_service.design.types import ColumnType
from tallfit_service.errors import Aborted, InvalidArgument

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG = "_delta_log"
# Reader features that leave a data file meaning what it would as plain Parquet. Column mapping
# does so while its mode is "none". https://github.com/delta-io/delta/blob/master/PROTOCOL.md
_HONOURED = {"timestampNtz", "vacuumProtocolCheck", "variantType", "columnMapping"}


@dataclass(frozen=True)
class Snapshot:
    version: int
    entries: list[Entry]  # sorted
    columns: dict[str, pa.DataType]  # a file from before a column was added holds it as null
    partitions: Partitions  # for each entry


def snapshot(files: Storage, folder: str, max_files: int) -> Snapshot:
    from deltalake.exceptions import DeltaError

    def list_log() -> None:  # deltalake follows links, so none in the log may leave the roots
        for _ in files.walk(f"{folder}/{LOG}"):
            pass

    list_log()
    failure = None
    try:
        table = _open(folder)
        _refuse_features(table, folder)
        actions = pa.table(table.get_add_actions(flatten=False))
        columns = {field.name: field.type for field in pa.schema(table.schema().to_arrow())}
    except (DeltaError, OSError, ValueError) as error:
        failure = _failure(files, folder, str(error))
    list_log()  # a link may have been put in since
    if failure:
        raise failure
    if len(actions) > max_files:
        raise _refusal(f"The data has more than {max_files:,} files.", "TOO_MANY_FILES")

    keys = table.metadata().partition_columns
    values = actions["partition"].to_pylist() if keys and len(actions) else [{}] * len(actions)
    paths = [_location(folder, path) for path in actions["path"].to_pylist()]
    logged = dict(sorted(zip(paths, values, strict=True), key=lambda pair: pair[0]))
    partitions = Partitions(
        [{key: _value(found[key]) for key in keys} for found in logged.values()],
        {key: ColumnType.of(columns[key]) for key in keys},
    )
    return Snapshot(table.version(), _entries(files, folder, list(logged)), columns, partitions)


def _open(folder: str) -> DeltaTable:
    from deltalake import DeltaTable

    if not is_s3(folder):
        return DeltaTable(Path(folder).as_uri())
    from tallfit_service.data import s3

    options = {f"aws_{name}": value for name, value in s3.settings().items()}
    options |= {"aws_allow_http": "true", "retry_timeout": f"{s3.RETRY_SECONDS}s"}
    return DeltaTable(quote(folder, safe=":/"), storage_options=options)


def _refuse_features(table: DeltaTable, folder: str) -> None:
    protocol = table.protocol()
    features = set(protocol.reader_features or ()) - _HONOURED
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        features.add("columnMapping")
    if protocol.min_reader_version > 3:
        features.add(f"reader version {protocol.min_reader_version}")
    if features:
        words = (re.sub("(?<=[a-z])[A-Z]", r" \g<0>", name).lower() for name in sorted(features))
        raise _refusal(
            f"The Delta table {folder} uses {' and '.join(words)}, which tallfit cannot honour. "
            "Drop the feature from the table, or export its current rows.",
            "TABLE_FEATURE",
        )


def _failure(files: Storage, folder: str, text: str) -> Exception:
    """deltalake's own words may quote S3's, or tell of a file that the log names outside."""
    if is_s3(folder) and "S3 error" in text:
        from tallfit_service.data import s3

        return s3.failure_of(folder, text)
    if is_s3(folder) or files.area.folders is not None:
        text = "it is damaged, or needs a feature that tallfit cannot honour"
    cause = text.strip().partition("\n")[0].rstrip(".")
    return _refusal(f"Cannot read the log of the Delta table {folder}: {cause}.", "UNREADABLE_FILE")


def _location(folder: str, uri: str) -> str:
    """A log names each file by a URI, relative to the table or absolute."""
    uri = re.sub("^s3[an]://", "s3://", re.sub("^file:/+", "/", uri))
    return normal(unquote(uri) if "://" in uri else os.path.join(folder, unquote(uri)))


def _entries(files: Storage, folder: str, paths: list[str]) -> list[Entry]:
    listed = {entry.path: entry for entry in files.walk(folder, lambda _, name: name != LOG)}
    entries = []
    for path in paths:
        if is_s3(path) != is_s3(folder):
            message = f"The Delta table {folder} has files both on disk and on S3."
            raise _refusal(message, "TABLE_FEATURE")
        entry = listed.get(path) or files.stat(path)
        if entry is None or not entry.stamp.size:
            message = f"The log of the Delta table {folder} names {path}, which is gone or empty."
            raise Aborted(message, "FILE_CHANGED", "data")
        entries.append(entry)
    return entries


def _value(value: Any) -> Value:
    if isinstance(value, decimal.Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _refusal(message: str, reason: str) -> InvalidArgument:
    return InvalidArgument(message, reason, "data")

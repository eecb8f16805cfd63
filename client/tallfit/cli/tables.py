"""Reads the rows that `tallfit predict` is given, and writes its results."""

import datetime
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from tallfit.errors import InvalidArgument, suggestion

_READ_AS_TEXT = ("text", "list", "date", "timestamp")  # else 007 and 20240131 become integers
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "number": float,
    "integer": lambda text: int(text) if text.lstrip("+-").isdecimal() else float(text),
    "boolean": lambda text: _BOOLEANS[text.lower()],
    "timestamp": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "text": str,
    "list": lambda text: text.split(","),
}


def read(
    words: list[str], needed: Mapping[str, str], unused: Mapping[str, str]
) -> pa.Table | dict[str, list[Any]]:
    """The mappings give each column's kind, so that a label such as 007 stays text."""
    inputs = {**needed, **unused}
    if len(words) > 1 or ("=" in words[0] and not os.path.exists(words[0])):
        return _values(words, inputs)
    path = Path(words[0])
    if not path.exists():
        raise InvalidArgument(f"There is no file {path}.", "BAD_ROWS", "rows")
    try:
        if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
            return _read_csv(path, inputs)
        names, read_columns = _open_folder(path, inputs) if path.is_dir() else _open_file(path)
        used = [name for name in names if _spelling(name, inputs) in inputs]
        complete = used and set(needed) <= {_spelling(name, inputs) for name in used}
        return read_columns(used if complete else None)  # the server suggests what was meant
    except UnicodeDecodeError:
        message = f"Cannot read {path}: its columns' names are not UTF-8. Save it as UTF-8."
        raise InvalidArgument(message, "BAD_ROWS", "rows") from None
    except pa.ArrowException as error:
        raise InvalidArgument(f"Cannot read {path}: {error}", "BAD_ROWS", "rows") from None


def _open_file(path: Path) -> tuple[list[str], Callable[..., pa.Table]]:
    file = parquet.ParquetFile(pa.OSFile(str(path)))
    return file.schema_arrow.names, file.read


def _open_folder(
    path: Path, inputs: Mapping[str, str]
) -> tuple[list[str], Callable[..., pa.Table]]:
    from pyarrow import dataset, fs  # which imports pandas, if that is installed

    data = parquet.ParquetDataset(path, filesystem=fs.LocalFileSystem())
    if keys := data.partitioning and data.partitioning.schema:
        fields = [f.with_type(pa.string()) if inputs.get(f.name) == "text" else f for f in keys]
        hive = dataset.partitioning(pa.schema(fields), flavor="hive")
        data = parquet.ParquetDataset(path, filesystem=fs.LocalFileSystem(), partitioning=hive)
    return data.schema.names, data.read


def _read_csv(path: Path, inputs: Mapping[str, str]) -> pa.Table:
    from pyarrow import compute  # slow to import

    def kind(name: str) -> str | None:
        return inputs.get(_spelling(name if name in inputs else name.strip(), inputs))

    def header(delimiter: str) -> list[str]:
        options = csv.ParseOptions(delimiter=delimiter, invalid_row_handler=lambda row: "skip")
        with csv.open_csv(path, parse_options=options) as reader:
            return reader.schema.names

    # The delimiter is the one that finds the most of the model's columns.
    headers = {delimiter: header(delimiter) for delimiter in ",;\t|"}
    delimiter = max(headers, key=lambda each: sum(map(bool, map(kind, headers[each]))))
    labels = {name: pa.string() for name in headers[delimiter] if kind(name) in _READ_AS_TEXT}
    parsing = csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )
    table = csv.read_csv(path, None, parsing, csv.ConvertOptions(column_types=labels))
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if column.type == pa.string():  # NA is null in a column of numbers, but may be a label
            if kind(name) not in ("text", "list"):
                column = compute.utf8_trim_whitespace(column)
            column = compute.if_else(compute.equal(column, ""), None, column)
            column = compute.split_pattern(column, ",") if kind(name) == "list" else column
        table = table.set_column(index, name if name in inputs else name.strip(), column)
    return table


def _spelling(name: str, inputs: Mapping[str, str]) -> str:
    """Return the model's name for a column, which may differ in letter case."""
    if name in inputs:
        return name
    return next((known for known in inputs if known.casefold() == name.casefold()), name)


def check_output(path: Path, sources: list[str]) -> None:
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in sources):
        raise InvalidArgument(f"{path} holds the rows to predict.", "BAD_OPTION", "output")
    if path.suffix.lower() not in (".csv", ".parquet", ".pq"):
        raise InvalidArgument(f"{path} must end in .parquet or .csv.", "BAD_OPTION", "output")
    if not path.parent.is_dir():
        raise InvalidArgument(f"There is no folder {path.parent}.", "BAD_OPTION", "output")


def write(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        (csv.write_csv if path.suffix.lower() == ".csv" else parquet.write_table)(table, file)


def _values(words: list[str], inputs: Mapping[str, str]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise InvalidArgument(f"Give one file, or COLUMN=VALUE; not {word!r}.", "BAD_ROWS")
        if inputs and (name := _spelling(name, inputs)) not in inputs:
            hint = suggestion(name, inputs) or f" It needs {', '.join(inputs)}."
            raise InvalidArgument(f"The model has no column {name!r}.{hint}", "BAD_ROWS", "rows")
        kind = inputs.get(name, "text")
        try:
            columns.setdefault(name, []).append(_PARSERS[kind](text) if text else None)
        except KeyError, ValueError:
            message = f"{text!r} is not a valid {kind} for {name}."
            raise InvalidArgument(message, "BAD_ROWS", "rows") from None
    return columns

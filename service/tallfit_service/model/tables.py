"""Named tables that a model keeps beside its coefficients, such as loadings or absorbed effects."""

from collections.abc import Mapping, Sequence

import numpy as np

from tallfit_service.design import arrow
from tallfit_service.model.artifact import Artifact

type Table = Mapping[str, np.ndarray | Sequence[str]]  # columns of equal length; NaN is null


def save_tables(tables: Mapping[str, Table]) -> Artifact | None:
    header, arrays = {}, {}
    for position, (name, table) in enumerate(tables.items()):
        header[name] = {"position": position, "columns": list(table)}
        for number, column in enumerate(table.values()):
            key = f"{position}/{number}"
            if isinstance(column, np.ndarray):
                arrays[key] = column.astype(np.float64 if column.dtype.kind == "f" else np.int64)
            else:
                arrays[key], arrays[f"{key}/text"] = arrow.strings_of(arrow.from_texts(column))
    return Artifact(header, arrays) if tables else None


def load_table(stored: Artifact, name: str) -> Table:
    table: dict[str, np.ndarray | Sequence[str]] = {}
    keys, entry = set(stored.arrays), stored.header[name]
    for number, column in enumerate(entry["columns"]):
        key = f"{entry['position']}/{number}"
        table[column] = values = stored.arrays[key]
        if f"{key}/text" in keys:
            table[column] = arrow.to_texts(arrow.from_strings(values, stored.arrays[f"{key}/text"]))
    return table

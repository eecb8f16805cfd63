"""Decoded columns of files, as rows to encode."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tallfit_service.data.dataset import File
from tallfit_service.data.kernels import (
    ALL_NULL,
    EVERY_ROW,
    NO_COLUMN,
    copy_columns,
    locate,
    mark_nulls,
)
from tallfit_service.design import arrow
from tallfit_service.design.rows import PlainRows, Rows
from tallfit_service.design.types import TEMPORAL, Kind
from tallfit_service.stats.batch import Origin


class Decoded:
    """Columns that are decoded together, of one file or of several that are stored alike."""

    def __init__(self, columns: pa.RecordBatch, files: Sequence[File]) -> None:
        self.columns, self.files, self.stored = columns, files, files[0].stored
        self._located: dict[int, tuple[Sequence[str], np.ndarray, list[int]]] = {}  # by id of names

    def located(self, names: Sequence[str], kinds: Sequence[Kind]) -> tuple[np.ndarray, list[int]]:
        """Return these columns as `copy_columns` takes them, and those that it cannot copy."""
        if id(names) not in self._located:
            found = [self._place(name, kind) for name, kind in zip(names, kinds, strict=True)]
            others = [j for j, place in enumerate(found) if place is NO_COLUMN]
            self._located[id(names)] = names, np.array(found, np.int64).reshape(-1, 4), others
        return self._located[id(names)][1:]

    def lacks(self, name: str) -> bool:
        return name not in self.stored and all(f.constants[name] is None for f in self.files)

    def _place(self, name: str, kind: Kind) -> tuple[int, int, int, int]:
        if name not in self.stored:
            return ALL_NULL if self.lacks(name) else NO_COLUMN
        # A number where a time is wanted must be refused, not copied.
        return NO_COLUMN if kind in TEMPORAL else locate(self.columns.column(self.stored[name]))


class FileRows(Rows):
    """Decoded rows from `start` on, with one origin for each of their files."""

    field = "data"

    def __init__(
        self,
        decoded: Decoded,
        start: int,
        origins: Sequence[Origin],
        parts: Iterable[FileRows] = (),
    ) -> None:
        """`parts` are the same rows file by file, if they are of several."""
        self._decoded, self._start, self.origins, self.parts = decoded, start, origins, parts
        self._arrays: dict[str, pa.Array] = {}
        self.count = self._length = sum(origin.rows for origin in origins)
        self.first_row, self.place = origins[0].first_row, f" in {origins[0].path}"

    def fill(self, names: Sequence[str], kinds: Sequence[Kind], out: np.ndarray) -> list[int]:
        columns, others = self._decoded.located(names, kinds)
        dirty = copy_columns(columns, self._start, self._picks, out).tolist()
        for j in others:
            if super().fill(names[j : j + 1], kinds[j : j + 1], out[j:]):
                dirty.append(j)
        return dirty

    def mark_nulls(
        self, names: Sequence[str], kinds: Sequence[Kind], marks: np.ndarray
    ) -> list[int]:
        columns, others = self._decoded.located(names, kinds)
        counts = mark_nulls(columns, self._start, self._picks, marks).tolist()
        for j in others:
            (counts[j],) = super().mark_nulls(names[j : j + 1], kinds[j : j + 1], marks)
        return counts

    @property
    def _picks(self) -> np.ndarray:
        return EVERY_ROW if self.selection is None else self.selection

    def array(self, name: str, kind: Kind) -> pa.Array:
        if (array := self._arrays.get(name)) is None:
            decoded = self._decoded
            if name in decoded.stored:
                array = decoded.columns.column(decoded.stored[name])
                array = array.slice(self._start, self._length)
            elif decoded.lacks(name):
                array = pa.nulls(self._length)
            else:
                values = [file.constants[name] for file in decoded.files]
                labels = PlainRows({name: values}, len(values)).array(name, kind)
                counts = [origin.rows for origin in self.origins]
                codes = arrow.from_values(np.arange(len(values), dtype=np.int32).repeat(counts))
                array = pa.DictionaryArray.from_arrays(codes, labels, safe=False)
            self._arrays[name] = array
        return array

"""The labels of one category, numbered in order of arrival."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallfit_service.design import arrow, kernels
from tallfit_service.design.rows import Text

type Labels = pa.Array | np.ndarray  # large_binary for text, else int64 keys


class Levels:
    """A hash table from label to code. Lookups without `grow` are safe from any thread."""

    def __init__(self, labels: Labels) -> None:
        """Give code i to labels[i]."""
        self.count = 0
        self._data: np.ndarray
        self._is_text = isinstance(labels, pa.Array)
        self._allocate(labels, len(labels))

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.labels,)

    def __len__(self) -> int:
        return self.count

    @classmethod
    def empty(cls, is_text: bool) -> Levels:
        return cls(arrow.from_texts([]) if is_text else np.empty(0, np.int64))

    @property
    def labels(self) -> Labels:
        if not self._is_text:
            return self._known[: self.count]
        offsets = self._known[: self.count + 1]
        return arrow.from_strings(offsets, self._data[: offsets[-1]])

    @cached_property
    def by_label(self) -> dict[str | int, int]:
        """The codes of levels that no longer grow, for looking up a few Python values."""
        labels = arrow.to_texts(self.labels) if self._is_text else self.labels.tolist()
        return {label: code for code, label in enumerate(labels)}

    def code(
        self, values: Text | Labels, *, grow: bool, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each value's code: new labels get new codes if `grow`, else -1, as null does."""
        if isinstance(values, pa.Array):
            values = Text(values, np.arange(len(values), dtype=np.int32))
        rows = len(values.indices) if isinstance(values, Text) else len(values)
        codes = np.empty(rows, np.int32) if out is None else out
        if isinstance(values, Text):
            offsets, data = arrow.strings_of(values.labels)
            if grow:
                self._reserve(min(rows, len(values.labels)), offsets[-1] - offsets[0])
            table = self._slots, self._known, self._data, self.count
            self.count = kernels.code_strings(
                _frozen(values.indices), _frozen(offsets), _frozen(data), *table, grow, codes
            )
        else:
            if grow:
                self._reserve(rows, 0)
            self.count = kernels.code_keys(
                _frozen(values), self._slots, self._known, self.count, grow, codes
            )
        return codes

    def _reserve(self, labels: int, size: int) -> None:
        if self.count + labels >= len(self._known):
            self._allocate(self.labels, max(2 * self.count, self.count + labels))
        if self._is_text and (needed := self._known[self.count] + size) > len(self._data):
            self._data = np.concatenate([self._data, np.empty(needed, np.uint8)])

    def _allocate(self, labels: Labels, capacity: int) -> None:
        self._slots = np.full(4 << int(capacity).bit_length() - (capacity > 0), -1, np.int32)
        self._known = np.zeros(len(self._slots) // 2 + 1, np.int64)  # keys, or offsets into _data
        self._data = np.empty(0, np.uint8)
        self.count = 0
        if len(labels):
            self.code(labels, grow=True)


def first_in_row(owners: np.ndarray, values: Text | np.ndarray) -> np.ndarray:
    """Mark the items, none of them null, that their row has not had before."""
    seen = Levels.empty(isinstance(values, Text))
    codes = seen.code(values, grow=True)
    return kernels.first_occurrences(owners, codes, len(seen))


def sort_order(labels: Labels, dtype: type) -> np.ndarray:
    """Return the codes in order of code point, or of the keys' value when viewed as `dtype`."""
    if isinstance(labels, pa.Array):
        return arrow.values_of(pc.array_sort_indices(labels)).astype(np.int64)
    return np.argsort(labels.view(dtype))


def take(labels: Labels, codes: np.ndarray) -> Labels:
    return labels.take(arrow.from_values(codes)) if isinstance(labels, pa.Array) else labels[codes]


def _frozen(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for read-only ones; use only the second."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view

"""Levels that stand for several labels, or for none: buckets, the pool, and null."""

import base64
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow, kernels
from tallfit_service.design.keys import NO_KEY, as_integers
from tallfit_service.design.levels import Labels, Levels
from tallfit_service.design.options import Options
from tallfit_service.design.rows import Text
from tallfit_service.design.types import Kind

MAX_LEVELS = 5_000_000
NULL, POOL = "<null>", "<other>"
SPECIAL_KEYS = {NULL: NO_KEY + 1, POOL: NO_KEY + 2}

type RowLabels = Text | np.ndarray  # one for each row or item: text, or int64 keys


@dataclass(frozen=True)
class Grouping:
    """What `C()` does to labels. Zero means that an option is not given."""

    min_count: int = 0  # a level with fewer rows is pooled
    top: int = 0  # all but this many levels are
    buckets: int = 0  # the levels are the labels' hashes modulo this
    unpooled: str | None = None  # the hashes that the survey kept, from `pack`

    @classmethod
    def of(cls, options: Options) -> Grouping:
        limits = {"min_count": 2**53, "top": MAX_LEVELS, "hash": MAX_LEVELS}
        min_count, top, buckets = (
            options.whole(name, 1, most) if options.given(name) else 0
            for name, most in limits.items()
        )
        if buckets and (min_count or top):
            options.refuse("hash does not go with min_count or top.")
        return cls(min_count, top, buckets)

    @property
    def pools(self) -> bool:
        return bool(self.min_count or self.top)

    @cached_property
    def kept(self) -> Levels:
        return Levels(np.frombuffer(base64.b64decode(self.unpooled or ""), "<i8"))

    def apply(self, labels: RowLabels, kind: Kind) -> RowLabels:
        if self.buckets:
            are_floats = kind is Kind.NUMBER
            hashes = hashes_of(as_integers(np.asarray(labels)) if are_floats else labels)
            buckets = (hashes % np.uint64(self.buckets)).view(np.int64)
            return np.where(unlabelled(labels), NO_KEY, buckets)
        if self.unpooled is None:
            return labels
        rare = self.kept.code(hashes_of(labels).view(np.int64), grow=False) < 0
        return relabel(labels, rare & ~unlabelled(labels), POOL)


def pack(hashes: np.ndarray) -> str:
    return base64.b64encode(hashes.astype("<u8").tobytes()).decode()


def hashes_of(labels: RowLabels) -> np.ndarray:
    if isinstance(labels, Text):
        by_label = kernels.hash_strings(*arrow.strings_of(labels.labels))
        return np.append(by_label, np.uint64(0))[labels.indices]
    return kernels.hash_keys(labels, np.uint64(0))


def unlabelled(labels: RowLabels) -> np.ndarray:
    return labels.indices < 0 if isinstance(labels, Text) else labels == NO_KEY


def special_level(name: str, is_text: bool) -> Labels:
    """Return NULL or POOL as one label. As text it is not UTF-8, so no real text is the same."""
    return (
        arrow.from_texts([b"\xff" + name.encode()]) if is_text else np.array([SPECIAL_KEYS[name]])
    )


def relabel(labels: RowLabels, chosen: np.ndarray, special: str) -> RowLabels:
    if not isinstance(labels, Text):
        return np.where(chosen, SPECIAL_KEYS[special], labels)
    extended = pa.concat_arrays([labels.labels, special_level(special, is_text=True)])
    return Text(extended, np.where(chosen, np.int32(len(labels.labels)), labels.indices))

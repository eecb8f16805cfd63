"""Exact counts of a category's labels in bounded memory, by their 64-bit hashes."""

from dataclasses import dataclass

import numpy as np

MAX_LABELS = 1 << 20  # in one pass; 16 bytes each
LAST_HASH = 2**64 - 1

_Run = tuple[np.ndarray, np.ndarray]  # distinct hashes in order, and their counts


@dataclass(frozen=True, eq=False)
class LabelCounts:
    """Counts of every hash up to `last`. When they outgrow the memory, `last` falls.

    Another pass can go on from there.
    """

    runs: tuple[_Run, ...]  # joined only when they have doubled, so that a merge is cheap
    last: int = LAST_HASH

    @classmethod
    def of(cls, hashes: np.ndarray, counts: np.ndarray | None = None) -> LabelCounts:
        return cls(
            (np.unique(hashes, return_counts=True) if counts is None else _add(hashes, counts),)
        )

    def merge(self, other: LabelCounts) -> LabelCounts:
        both = LabelCounts(self.runs + other.runs, min(self.last, other.last))
        sizes = [len(hashes) for hashes, _ in both.runs]
        return both.joined() if sum(sizes) >= 2 * sizes[0] else both

    def joined(self) -> LabelCounts:
        """Return the same counts as one run."""
        ends = [np.searchsorted(hashes, np.uint64(self.last), "right") for hashes, _ in self.runs]
        runs = [
            (hashes[:end], counts[:end])
            for (hashes, counts), end in zip(self.runs, ends, strict=True)
        ]
        hashes, counts = _add(*map(np.concatenate, zip(*runs, strict=True)))
        if len(hashes) <= MAX_LABELS:
            return LabelCounts(((hashes, counts),), self.last)
        hashes, counts = hashes[:MAX_LABELS].copy(), counts[:MAX_LABELS].copy()
        return LabelCounts(((hashes, counts),), int(hashes[-1]))


def _add(hashes: np.ndarray, counts: np.ndarray) -> _Run:
    if len(hashes) == 0:
        return hashes, counts
    order = np.argsort(hashes, kind="stable")  # quick on sorted runs
    hashes = hashes[order]
    starts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
    return hashes[starts], np.add.reduceat(counts[order], starts)

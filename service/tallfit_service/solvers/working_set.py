"""Which columns to descend on, and how to cut them into blocks whose Hessians fit in memory.

`units` numbers the sets of columns that a penalty treats as one; they are never parted.
"""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

_NEAR = 0.6  # of the pull that a column needs to enter: a lenient strong rule
_LEAST_GROWTH, _COMMONEST = 4_000, 1_000  # columns


def working_set(demand: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that must be in the set, and those with the others that soon may be.

    `demand` is infinite for an active column, and above 1 for one that should become so. Far from
    the optimum many do that will not stay, so only the strongest join, as many as are active.
    """
    waiting = demand[(demand > _NEAR) & np.isfinite(demand)]
    room = max(int(np.isinf(demand).sum()), _LEAST_GROWTH)
    least = np.partition(waiting, -room)[-room] if len(waiting) > room else _NEAR

    def reaching(bar: float) -> np.ndarray:
        chosen = np.zeros(len(units), bool)
        chosen[units[demand >= bar]] = True
        return np.flatnonzero(chosen[units] & (demand > 0))

    return reaching(max(least, 1)), reaching(least)


def with_commonest(columns: np.ndarray, demand: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Add the levels that have the most rows: their pulls move most when other columns enter."""
    counts = np.where((demand > 0) & np.isfinite(rows), rows, 0)
    if np.count_nonzero(counts) <= _LEAST_GROWTH:
        return columns
    return np.union1d(columns, np.argpartition(counts, -_COMMONEST)[-_COMMONEST:])


def blocks_of(
    columns: np.ndarray,
    units: np.ndarray,
    rows: np.ndarray,
    cells: Callable[[np.ndarray], int],
    limit: float,
) -> list[np.ndarray]:
    """Cut columns into blocks of at most `limit` cells, or else of one unit.

    Those with the most `rows` go together, as they are the ones that depend on each other.
    """
    fullest = np.zeros(len(units))
    np.maximum.at(fullest, units[columns], rows[columns])
    columns, blocks = columns[np.lexsort([units[columns], -fullest[units[columns]]])], []
    while len(columns):
        ends = np.r_[np.flatnonzero(np.diff(units[columns])) + 1, len(columns)]
        fitting = bisect_right(ends, limit, key=lambda end: cells(np.sort(columns[:end])))
        block, columns = np.split(columns, [ends[max(fitting - 1, 0)]])
        blocks.append(np.sort(block))
    return blocks

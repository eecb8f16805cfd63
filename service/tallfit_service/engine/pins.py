"""Encoded rows that a worker keeps between the passes of an iterative fit.

The fragments that come first and fit are kept, and the rest are read again each time: evicting the
least recently used would never hit on a cyclic scan. Losing them costs time, never the job.
"""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tallfit_service.data.fragments import Fragment
from tallfit_service.design.encoder import RowCounts, TrainingEncoder
from tallfit_service.stats.batch import Batch

_IDLE_SECONDS = 600  # after which a fit's server is taken to have died


@dataclass
class _Store:
    nbytes: int = 0
    full: bool = False
    used: float = 0
    fragments: dict[tuple[int, int], tuple[list[Batch], RowCounts]] = field(default_factory=dict)


_stores: dict[str, _Store] = {}
_lock = threading.Lock()


def through(
    key: tuple[str, int, int],
    batches: Iterator[Batch],
    encoder: TrainingEncoder,
    fragment: Fragment,
    limit: int,
) -> Iterator[Batch]:
    """Yield a fragment's batches from memory if they are there, and else keep them if they fit."""
    with _lock:
        now = time.monotonic()
        for name in [name for name, store in _stores.items() if store.used < now - _IDLE_SECONDS]:
            del _stores[name]
        store = _stores.setdefault(key[0], _Store())
        store.used = now
    if found := store.fragments.get(key[1:]):
        encoder.counts += found[1]
        yield from found[0]
        return
    kept: list[Batch] | None = None if store.full else []
    before = encoder.counts.kept
    for batch in batches:
        if kept is not None:
            kept.append(batch)
            with _lock:
                store.nbytes += batch.nbytes
                if store.nbytes > limit:
                    store.nbytes -= sum(held.nbytes for held in kept)
                    store.full, kept = True, None
        yield batch
    if kept is not None:
        counts = RowCounts(read=fragment.rows, kept=encoder.counts.kept - before)
        store.fragments[key[1:]] = kept, counts


def release(name: str) -> None:
    with _lock:
        _stores.pop(name, None)

"""One statistic for each part of the rows: each fold, and each group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tallfit_service.stats.accumulator import Accumulator, Relabel
from tallfit_service.stats.batch import Batch

type Key = tuple[int, int]  # group, part
LOWEST_PART = -3  # parts below 0 are holdouts
PART = "part"  # the extra that holds each row's part
_MANY_GROUPS, _WAITING_BYTES = 20, 48 << 20


@dataclass(frozen=True)
class Keying:
    parts: Callable[[Batch], np.ndarray] | None = None  # None: every row is in part -1
    part_factor: int | None = None  # if parts from 0 up are this factor's codes
    group_factor: int | None = None  # None: every row is in group 0

    def split(self, batch: Batch) -> Iterator[tuple[Key, Batch]]:
        if not self.parts and self.group_factor is None:
            yield (0, -1), batch
            return
        parts = batch.extras[PART] if self.parts else np.full(len(batch), -1, np.int32)
        keys, span = parts - LOWEST_PART, int(parts.max()) - LOWEST_PART + 1
        if self.group_factor is not None:
            keys += batch.codes[self.group_factor] * np.int32(span)
        for key, rows in [(int(keys[0]), batch)] if keys.min() == keys.max() else batch.split(keys):
            yield (key // span, key % span + LOWEST_PART), rows

    def moved(self, key: Key, relabel: Relabel | None) -> Key:
        group, part = key
        if relabel and self.group_factor is not None:
            group = int(relabel[self.group_factor][group])
        if relabel and self.part_factor is not None and part >= 0:
            part = int(relabel[self.part_factor][part])
        return group, part


class Parts[S]:
    def __init__(self, keying: Keying, start: Callable[[], Accumulator[S]]) -> None:
        self._keying, self._start = keying, start
        self._parts: dict[Key, Accumulator[S]] = {}
        self._waiting: list[Batch] = []
        self.nbytes = 0

    def _part(self, key: Key) -> Accumulator[S] | None:
        if key not in self._parts:
            self._parts[key] = self._start()
        return self._parts[key]

    def add(self, batch: Batch) -> None:
        keying = self._keying
        if keying.parts:  # while the rows still know their numbers
            batch = replace(batch, extras={**batch.extras, PART: keying.parts(batch)})
        self._waiting.append(batch)
        # With many groups, each has too few rows in one batch to be worth a call.
        groups = 0 if keying.group_factor is None else batch.sizes[keying.group_factor]
        if groups < _MANY_GROUPS or len(self._waiting) * batch.nbytes > _WAITING_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not (waiting := self._waiting):
            return
        batch, self._waiting = waiting[0] if len(waiting) == 1 else Batch.joined(waiting), []
        del waiting
        for key, rows in self._keying.split(batch):
            if part := self._part(key):
                part.add(rows)
        self._measure()

    def absorb(self, other: dict[Key, S], relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        for key, value in other.items():
            if part := self._part(self._keying.moved(key, relabel)):
                part.absorb(value, relabel, sizes)
        self._measure()

    def _measure(self) -> None:
        self.nbytes = sum(part.nbytes for part in self._parts.values())

    def finish(self) -> dict[Key, S]:
        """A part's statistic may lack the levels that came after its last row."""
        self._flush()
        return {key: part.finish() for key, part in sorted(self._parts.items())}

"""What runs on the workers in a pass with a cache: recall each unit's statistic, or make it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from tallfit_service.design.limits import TOO_WIDE, WidthLimit
from tallfit_service.engine.cache import BLOCK_BYTES, Cache
from tallfit_service.engine.packing import Damaged, Packed, unpack
from tallfit_service.engine.schedule import Tree
from tallfit_service.engine.tasks import Heartbeat, Reduction, Tally, Work, merge_tallies
from tallfit_service.engine.units import Unit
from tallfit_service.errors import InvalidArgument
from tallfit_service.stats.accumulator import Accumulator


class Derivation(Protocol):
    """Makes the statistic that is wanted from another of the same file."""

    @property
    def is_certain(self) -> bool: ...

    def __call__(self, tally: Tally[Any]) -> Tally[Any] | None:
        """Return None unless the two are sure to be of the same rows."""


@dataclass(frozen=True)
class Shelf:
    """The entries that answer one question."""

    family: str
    name: str
    derive: Derivation | None = None  # if that is not the pass's own question

    @property
    def question(self) -> str:
        return f"questions/{self.family}/{self.name}"

    @property
    def folder(self) -> str:
        return f"answers/{self.name}"

    def entry(self, unit: Unit) -> str:
        return f"{self.folder}/{unit.name}"


@dataclass(frozen=True)
class Allowance:
    """An entry is worth keeping if it is much smaller than its rows, or small in any case."""

    least: float
    per_row: float
    most: float
    quota_per_row: float  # of a task, for all its entries, so that a pass cannot evict its own

    def of(self, unit: Unit) -> float:
        return min(max(self.least, self.per_row * unit.rows), self.most)


@dataclass(frozen=True)
class Keeping[S]:
    cache: Cache
    shelves: Sequence[Shelf]  # the pass's own first
    columns: frozenset[str]  # that the statistic is of; the filter's are in the units' names
    allowance: Allowance
    # A statistic to compute in place of the pass's own, while it stays within the limit.
    richer: tuple[Shelf, Callable[[], Accumulator[S]], WidthLimit] | None


def reduce_units[S](
    work: Work[S],
    name: str,
    first: int,
    tasks: Sequence[Sequence[Unit]],
    keeping: Keeping[S],
) -> Tally[S]:
    """Do several tasks, and merge them just as the cluster would: the cache changes no bit."""
    tree = Tree(partial(merge_tallies, work), work.fan_in)  # type: ignore[arg-type]
    for number, units in enumerate(tasks, first):
        tree.push(_Task(work, keeping, Heartbeat(name, number), units).run())  # type: ignore[arg-type]
    return tree.root()  # type: ignore[return-value]


class _Task[S]:
    def __init__(
        self, work: Work[S], keeping: Keeping[S], heartbeat: Heartbeat, units: Sequence[Unit]
    ) -> None:
        self._work, self._keeping, self._heartbeat, self._units = work, keeping, heartbeat, units
        self._richer, self._written = keeping.richer, 0
        self._quota = keeping.allowance.quota_per_row * sum(unit.rows for unit in units)
        self._too_large = 0  # the size of the last statistic that was not worth keeping
        self._can_write: bool | None = None

    def run(self) -> Tally[S]:
        total, plain, reread, rows = None, [], [], 0
        for unit in self._units:
            self._heartbeat(rows)
            if (tally := self._recalled(unit)) is None:
                reread += [unit.name] * (unit.source is not None)
                if self._too_large > self._keeping.allowance.of(unit):
                    plain += unit.fragments
                    continue
                tally = self._computed(unit, rows)
            rows += unit.rows
            if len(self._units) > 1:
                total = total or Reduction(self._work)
                total.absorb(tally)
                tally = None
        if total:
            total.read(plain, self._heartbeat)
            tally = total.finish()
        assert tally is not None
        return replace(tally, reread=tuple(reread), written=self._written)

    def _recalled(self, unit: Unit) -> Tally[S] | None:
        if unit.source is None:
            return None
        shelf = self._keeping.shelves[unit.source]
        if (data := self._keeping.cache.read(shelf.entry(unit))) is None:
            return None
        try:
            value, labels, counts, constants = unpack(data, shelf.entry(unit))
        except Damaged:
            return None
        if {c: constants[c] for c in self._keeping.columns & constants.keys()} != self._fixed(unit):
            return None
        self._quota -= max(len(data), BLOCK_BYTES)
        tally = Tally(value, labels, counts, len(data))
        return shelf.derive(tally) if shelf.derive else tally

    def _fixed(self, unit: Unit) -> dict[str, str]:
        """Which columns come from a file's path, and as what, depends on the folder named."""
        files = [fragment.file for fragment in unit.fragments]
        names = self._keeping.columns & {name for file in files for name in file.constants}
        return {name: repr([file.constants.get(name, ()) for file in files]) for name in names}

    def _computed(self, unit: Unit, rows_before: int) -> Tally[S]:
        """The pass's own statistic is kept beside any richer one, being quicker to recall."""
        work, tally = self._work, None
        if self._richer:
            shelf, start, most = self._richer
            limit = WidthLimit(
                min(work.limit.columns, most.columns), min(work.limit.nbytes, most.nbytes)
            )
            try:
                richer = self._read(replace(work, start=start, limit=limit), unit, rows_before)
                tally = shelf.derive and shelf.derive(richer)
            except InvalidArgument as error:
                if error.reason != TOO_WIDE:
                    raise
            if not (tally and self._offer(shelf, unit, richer)):
                self._richer, self._too_large = None, 0
        tally = tally or self._read(work, unit, rows_before)
        self._offer(self._keeping.shelves[0], unit, tally)
        return tally

    def _read(self, work: Work[S], unit: Unit, rows_before: int) -> Tally[S]:
        reduction = Reduction(work)
        reduction.read(unit.fragments, lambda rows: self._heartbeat(rows_before + rows))
        return reduction.finish()

    def _offer(self, shelf: Shelf, unit: Unit, tally: Tally[S]) -> bool:
        """Write a statistic if there is room for it. Return whether it is worth keeping."""
        cache = self._keeping.cache
        packed = Packed((tally.value, tally.labels, tally.counts, self._fixed(unit)))
        cost = packed.nbytes + BLOCK_BYTES * len(packed.arrays)  # merging each takes its time
        if cost > self._keeping.allowance.of(unit):
            self._too_large = cost
            return False
        if self._can_write is None:  # a folder that the server does not share is never trimmed
            self._can_write = cache.holds(shelf.question)
        if self._can_write and (size := max(packed.nbytes, BLOCK_BYTES)) <= self._quota:
            self._can_write = cache.write(shelf.entry(unit), packed.pieces(shelf.entry(unit)))
            self._quota, self._written = self._quota - size, self._written + size
        return True

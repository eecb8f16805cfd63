"""Planning a pass around the cache: which files' statistics are there, and on which shelf."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from math import inf
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tallfit_service.data.dataset import File
from tallfit_service.design.design import Design
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.signature import digest
from tallfit_service.engine.cache import BLOCK_BYTES, FILL, Cache
from tallfit_service.engine.keeping import Allowance, Derivation, Keeping, Shelf
from tallfit_service.engine.packing import Damaged, Packed, unpack
from tallfit_service.engine.schedule import FAN_IN
from tallfit_service.engine.tasks import Tally
from tallfit_service.engine.units import Unit, units_of
from tallfit_service.stats.accumulator import Accumulator
from tallfit_service.version import source_digest

# Any change to the code may change a statistic. Found now, as an upgrade may replace its files.
CODE_VERSION = digest(source_digest(), pa.__version__)

_SHARE = 1 / 4  # of its decoded rows, that an entry may take
_FREE_BYTES = 128 << 20  # that the entries of a pass may take, however few their rows
_ENTRY_BYTES = 64 << 20
_RECENT, _SOURCES = 64, 8  # other questions that are considered, and whose shelves are listed
_LONGEST_RUN = FAN_IN**3  # of tasks that one call does, when they have nothing to read


class Question(Protocol):
    """What a pass computes from a file's rows, with all that it depends on but the filter."""

    @property
    def family(self) -> str:
        """Equal for any two questions of which one may answer the other."""

    @property
    def columns(self) -> frozenset[str]: ...

    @property
    def least_bytes(self) -> int: ...

    def described(self) -> Any:
        """Return it as values that can be packed."""

    def derivation(self, described: Any) -> Derivation | None:
        """Return how to answer this question from the answer to that one, if there is a way."""

    def richer(self, design: Design, units: Sequence[Unit]) -> Richer | None:
        """Return a question that costs little more and that the next fit is likely to ask."""


class Richer(NamedTuple):
    question: Question
    start: Callable[[], Accumulator[Any]]
    limit: WidthLimit  # past which it is given up


def recall(store: Cache, name: str) -> Any:
    with suppress(Damaged):
        return None if (data := store.read(name)) is None else unpack(data, name)
    return None


def keep(store: Cache, name: str, value: Any) -> bool:
    return store.write(name, Packed(value).pieces(name))


class Reuse[S]:
    """Making one only looks at the cache. What it lists is a hint: tasks check what they read."""

    def __init__(
        self, store: Cache, question: Question, design: Design, files: Sequence[File]
    ) -> None:
        self._store, self._question, self._design = store, question, design
        self._family = digest(CODE_VERSION, question.family)
        self._described: dict[str, Any] = {}  # by shelf, for those that the pass uses
        self._used: list[Shelf] = []
        self.units = missing = units_of(files, design.recipe)
        self.shelves = [self._shelf(question.described())]
        for shelf in self._candidates():
            held = set(store.names_in(shelf.folder))
            if found := [unit for unit in missing if unit.name in held]:
                self.shelves += [shelf] * (shelf is not self.shelves[0])
                for unit in found:
                    unit.source = len(self.shelves) - 1
                if not (missing := [unit for unit in missing if unit.source is None]):
                    break
        self._allowance = Allowance(
            _FREE_BYTES / len(self.units),
            _SHARE * 8 * len(design.columns),
            _ENTRY_BYTES,
            FILL * store.size / sum(unit.rows for unit in self.units),
        )
        self.has_hits = len(missing) < len(self.units)
        self.can_keep = any(question.least_bytes <= self._allowance.of(u) for u in missing)

    def _shelf(self, described: Any, derive: Derivation | None = None) -> Shelf:
        shelf = Shelf(self._family, digest(self._family, described), derive)
        self._described[shelf.name] = described
        return shelf

    def _candidates(self) -> Iterator[Shelf]:
        own, count = self.shelves[0], 0
        yield own
        for name in self._store.names_in(f"questions/{self._family}")[:_RECENT]:
            other = Shelf(self._family, name)
            described = None if name == own.name else recall(self._store, other.question)
            if described and (derive := self._question.derivation(described)):
                self._described[name] = described
                yield Shelf(self._family, name, derive)
                if (count := count + 1) == _SOURCES:
                    return

    def begin(self) -> Keeping[S] | None:
        """Mark the shelves as used. None means that the cache has nothing to give or to gain."""
        if not (self.has_hits or self.can_keep):
            return None
        richer = None
        if self.can_keep and (asked := self._question.richer(self._design, self.units)):
            described = asked.question.described()
            shelf = self._shelf(described, self._question.derivation(described))
            richer = shelf, asked.start, asked.limit
        self._used = [*self.shelves, *([richer[0]] if richer else [])]
        marked = all(keep(self._store, s.question, self._described[s.name]) for s in self._used)
        if not (marked or self.has_hits):
            self._store.trim(inf)  # the disk may be full
            return None
        return Keeping(self._store, self.shelves, self._question.columns, self._allowance, richer)

    def runs(self, tasks: Sequence[Sequence[Unit]], threads: int) -> Iterator[range]:
        """Yield the tasks that each call does: a whole branch of the tree, if all is cached."""
        certain = [shelf.derive is None or shelf.derive.is_certain for shelf in self.shelves]
        cached = [all(u.source is not None and certain[u.source] for u in task) for task in tasks]
        start, longest = 0, min(_LONGEST_RUN, len(tasks) / threads)
        while start < len(tasks):
            size = 1
            while (more := FAN_IN * size) <= longest and start % more == 0:
                if sum(cached[start : start + more]) < more:
                    break
                size = more
            yield range(start, start + size)
            start += size

    def files_read(self, tally: Tally[S] | None = None) -> set[str]:
        """Return those that the pass did read or, without its tally, that it expects to."""
        again = set(tally.reread if tally else ())
        units = (unit for unit in self.units if unit.source is None or unit.name in again)
        return {fragment.file.path for unit in units for fragment in unit.fragments}

    def end(self, tally: Tally[S] | None) -> None:
        """Without its tally, the pass failed after writing who knows how much."""
        entries = (shelf.entry(unit) for shelf in self._used for unit in self.units)
        in_use = chain((shelf.question for shelf in self._used), entries)
        self._store.trim(tally.written + len(self._used) * BLOCK_BYTES if tally else inf, in_use)

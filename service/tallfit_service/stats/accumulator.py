"""The shape of every statistic that a pass computes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tallfit_service.stats.batch import Batch

type Relabel = Sequence[np.ndarray]  # per factor, the new code of each old one


class Accumulator[S](Protocol):
    """Belongs to one task. What `finish` returns is a value: plain arrays that nothing changes."""

    @property
    def nbytes(self) -> int: ...

    def add(self, batch: Batch) -> None: ...

    def absorb(self, other: S, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        """Take in another task's result, whose code c of factor f is `relabel[f][c]` here.

        Without `relabel` the codes are the same. `sizes` counts each factor's levels here.
        """

    def finish(self) -> S: ...


class Folded[S]:
    """A function of a batch and a merge, for statistics of passes whose levels are fixed."""

    nbytes = 0

    def __init__(self, of: Callable[[Batch], S], merge: Callable[[S, S], S]) -> None:
        self._of, self._merge = of, merge
        self._total: S | None = None

    def add(self, batch: Batch) -> None:
        self.absorb(self._of(batch), None, ())

    def absorb(self, other: S | None, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        if other is not None:
            self._total = other if self._total is None else self._merge(self._total, other)

    def finish(self) -> S | None:
        return self._total


class Several:
    """Computes several statistics in one pass; its value is the list of theirs."""

    def __init__(self, *starts: Callable[[], Accumulator[Any]]) -> None:
        self._parts = [start() for start in starts]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)

    def add(self, batch: Batch) -> None:
        for part in self._parts:
            part.add(batch)

    def absorb(self, other: list[Any], relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        for part, value in zip(self._parts, other, strict=True):
            part.absorb(value, relabel, sizes)

    def finish(self) -> list[Any]:
        return [part.finish() for part in self._parts]


class Mapped[S]:
    """Gives an accumulator each batch as `prepare` makes it, which may leave no rows."""

    def __init__(
        self, prepare: Callable[[Batch], Batch], start: Callable[[], Accumulator[S]]
    ) -> None:
        self._prepare, self._inner = prepare, start()
        self.absorb, self.finish = self._inner.absorb, self._inner.finish

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def add(self, batch: Batch) -> None:
        if len(batch := self._prepare(batch)):
            self._inner.add(batch)

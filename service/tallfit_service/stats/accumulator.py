"""The shape of every statistic that a pass computes."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from tallfit_service.stats.batch import Batch

S = TypeVar("S")
Relabel = Sequence[np.ndarray]  # per factor, the new code of each old one


class Accumulator(Protocol[S]):
    """Belongs to one task. What `finish` returns is a value: plain arrays that nothing changes."""

    @property
    def nbytes(self) -> int: ...

    def add(self, batch: Batch) -> None: ...

    def absorb(self, other: S, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        """Take in another task's result, whose code c of factor f is `relabel[f][c]` here.

        Without `relabel` the codes are the same. `sizes` counts each factor's levels here.
        """

    def finish(self) -> S: ...


class Folded(Generic[S]):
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

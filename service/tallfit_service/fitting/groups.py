"""One model for each value of `by`, from one pass.

Each group is solved as if its rows were the whole dataset. A group that needs another pass says
so and stops; one pass then serves all that asked, and they start again with its answer at hand.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.design.category import Pair
from tallfit_service.design.coding import Coding
from tallfit_service.design.levels import take
from tallfit_service.engine.tasks import Tally
from tallfit_service.errors import FailedPrecondition, InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.splits import TRAINING, Split
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.grouped import save_groups
from tallfit_service.model.notice import Notice
from tallfit_service.progress import Progress
from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.accumulator import Accumulator, Relabel
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.moments import Moments
from tallfit_service.stats.parts import Key, Keying, Parts

MAX_GROUPS = 100_000

type SolveGroup = Callable[[Problem, Coding, dict[int, Moments]], Artifact]


class _Waiting(Exception):
    pass


@dataclass
class _Passes:
    """Stands in for the problem's passes, within one group."""

    rows: int
    count: int
    answers: list[Any] = field(default_factory=list)
    asked: int = 0
    request: Callable[[], Accumulator[Any]] | None = None

    def run(
        self, design: object, start: Callable[[], Accumulator[Any]], **options: object
    ) -> Tally[Any]:
        self.asked += 1
        if self.asked > len(self.answers):
            self.request = start
            raise _Waiting
        return self.answers[self.asked - 1]

    def shuffle(
        self, design: object, start: Any, partitions: int, *, finish: Any, **options: object
    ) -> Any:
        """The groups are partitions already."""
        return finish(self.run(design, start).value)


@dataclass(frozen=True, eq=False)
class _Group:
    coding: Coding  # of just the levels that it has
    codes: list[np.ndarray]  # for each factor, the group's code of each of all levels
    parts: dict[int, Moments]
    passes: _Passes

    @property
    def observations(self) -> int:
        return round(sum(part.observations for part in self.parts.values()))


def check_groups(count: int) -> None:
    if count > MAX_GROUPS:
        message = f"by has more than {MAX_GROUPS:,} values. To allow for them, absorb them instead."
        raise InvalidArgument(message, "TOO_MANY_GROUPS", "by")


def fit_groups(
    problem: Problem, coding: Coding, found: dict[Key, Moments], solve: SolveGroup
) -> Artifact:
    factor, passes = problem.design.keys["by"], problem.passes
    by_group: dict[int, dict[int, Moments]] = {}
    for (code, part), moments in found.items():
        by_group.setdefault(code, {})[part] = moments
    bare, bare_codes, _ = _own_levels(coding, {})  # they serve every group, if no term has levels
    groups = {}
    for code, parts in by_group.items():
        own = (
            _own_levels(coding, parts) if coding.design.layout.blocks else (bare, bare_codes, parts)
        )
        groups[code] = _Group(*own, _Passes(passes.rows, passes.count))
    outcomes: dict[int, Artifact | str] = {}
    compute = Compute(1, problem.compute.check)
    while waiting := {code: group for code, group in groups.items() if code not in outcomes}:
        for code, group in waiting.items():
            group.passes.asked = 0
            alone = replace(problem, passes=group.passes, compute=compute, notices=[], tables={})  # type: ignore[arg-type]
            alone.fingerprint += code
            try:
                outcomes[code] = _unless_too_small(solve(alone, group.coding, group.parts))
            except (InvalidArgument, FailedPrecondition) as error:
                outcomes[code] = error.message
            except _Waiting:
                pass
        _serve(problem, coding, {c: g for c, g in waiting.items() if c not in outcomes})

    order = coding.design.category(factor).order(coding.labels[factor])
    names, results = coding.level_names(factor, order), [outcomes[code] for code in order.tolist()]
    failures = [
        f"{n} ({why.rstrip('.')})"
        for n, why in zip(names, results, strict=True)
        if isinstance(why, str)
    ]
    if len(failures) == len(names):
        message = f"No group of {problem.spec.by} could be fitted: {', '.join(failures[:3])}."
        raise InvalidArgument(message, "NO_GROUP_FITTED", "by")
    if failures:
        message = (
            f"No model for {notices.counted(len(failures), 'group')}: {notices.listed(failures)}."
        )
        problem.notices.append(Notice("groups_not_fitted", message))
    problem.notices += _gathered(names, results)
    rows = np.array([groups[code].observations for code in order.tolist()])
    statistics = {"rows": int(rows.sum()), "groups": len(names) - len(failures)}
    return save_groups(
        problem.header(statistics), coding.design, take(coding.labels[factor], order), rows, results
    )


def _gathered(names: list[str], results: list[Artifact | str]) -> Iterator[Notice]:
    """Yield one notice for each kind that the groups' models have."""
    by_kind: dict[str, list[tuple[str, str]]] = {}
    for name, model in zip(names, results, strict=True):
        for notice in model.header["notices"] if isinstance(model, Artifact) else ():
            by_kind.setdefault(notice["kind"], []).append((name, notice["message"]))
    for kind, ((name, message), *others) in by_kind.items():
        more = f", and likewise in {notices.counted(len(others), 'other')}" if others else ""
        yield Notice(kind, f"In group {name}{more}: {message}")


def _unless_too_small(model: Artifact) -> Artifact | str:
    """A fit with standard errors needs more rows than it has columns."""
    rows, used = model.header["statistics"]["rows"], model.arrays.get("inference/used")
    columns = 0 if used is None else int(used.sum()) + model.header["design"]["intercept"]
    return f"too few rows: {rows}" if rows <= columns else model


def _own_levels(
    coding: Coding, parts: dict[int, Moments]
) -> tuple[Coding, list[np.ndarray], dict[int, Moments]]:
    design, layout = coding.design, coding.design.layout
    held = [np.zeros(size, bool) for size in coding.sizes]
    for moments in parts.values():
        starts = layout.starts(moments.sizes) - layout.width
        for start, (factor, _) in zip(starts, layout.blocks, strict=False):
            size = moments.sizes[factor]
            held[factor][:size] |= moments.sums[start : start + size].any(axis=1)
    if (folds := design.keys.get("fold_column")) is not None:
        held[folds][:] = True  # its codes name the parts
    for factor, node in reversed(list(enumerate(design.factors))):
        if isinstance(node, Pair):
            left, right = Pair.split(coding.labels[factor][held[factor]])
            held[node.left][left] = held[node.right][right] = True
    codes = [np.maximum(np.cumsum(mask, dtype=np.int32) - 1, 0) for mask in held]
    labels = []
    for factor, node in enumerate(design.factors):
        labels.append(take(coding.labels[factor], np.flatnonzero(held[factor])))
        if isinstance(node, Pair):
            left, right = Pair.split(labels[-1])
            labels[-1] = Pair.keys(codes[node.left][left], codes[node.right][right])
    return (
        Coding(design, labels),
        codes,
        {part: moments.only(held) for part, moments in parts.items()},
    )


def _serve(problem: Problem, coding: Coding, groups: dict[int, _Group]) -> None:
    if not groups:
        return
    requests = {code: (g.passes.request, g.codes, g.coding.sizes) for code, g in groups.items()}
    start = partial(
        _Requests, Split.of(problem.spec, coding.design).keying(coding.design.keys["by"]), requests
    )
    tally = problem.passes.run(
        coding.design, start, levels=coding.levels, progress=Progress("refining")
    )
    problem.report("solving")
    for (code, _), value in tally.value.items():
        groups[code].passes.answers.append(replace(tally, value=value))


class _Requests(Parts[Any]):
    def __init__(self, keying: Keying, requests: dict[int, tuple[Any, ...]]) -> None:
        super().__init__(keying, NotImplemented)
        self._requests = requests

    def _part(self, key: Key) -> Accumulator[Any] | None:
        key = key[0], TRAINING  # the parts are only noted, for the accumulators that pick rows
        if key not in self._parts and key[0] in self._requests:
            self._parts[key] = _InGroup(*self._requests[key[0]])
        return self._parts.get(key)


class _InGroup:
    """Gives a group's accumulator the group's own codes."""

    def __init__(
        self, start: Callable[[], Accumulator[Any]], codes: list[np.ndarray], sizes: tuple[int, ...]
    ) -> None:
        self._inner, self._codes, self._sizes = start(), codes, sizes
        self.finish = self._inner.finish

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def add(self, batch: Batch) -> None:
        codes = np.array([own[row] for own, row in zip(self._codes, batch.codes, strict=True)])
        lists = {f: e._replace(codes=self._codes[f][e.codes]) for f, e in batch.lists.items()}
        self._inner.add(replace(batch, codes=codes, lists=lists, sizes=self._sizes))

    def absorb(self, other: Any, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self._inner.absorb(other, None, self._sizes)

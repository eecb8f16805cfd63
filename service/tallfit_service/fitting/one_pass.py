"""The one pass of moments that most methods need, by fold and by group."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design
from tallfit_service.design.limits import WidthLimit
from tallfit_service.fitting.groups import check_groups, fit_groups
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.questions import PARTS, STACKED
from tallfit_service.fitting.splits import TRAINING, Split
from tallfit_service.model.artifact import Artifact
from tallfit_service.stats.accumulator import Accumulator, Mapped
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import Moments, MomentsAccumulator, merged
from tallfit_service.stats.parts import Parts
from tallfit_service.stats.stacked import StackedAccumulator
from tallfit_service.stats.tables import DENSE_CELLS


@dataclass(frozen=True, eq=False)
class Sample:
    """The moments of one model's rows, by part."""

    coding: Coding
    split: Split
    parts: dict[int, Moments]

    @property
    def folds(self) -> list[int]:
        return [part for part in self.parts if part >= 0]

    @property
    def fitting(self) -> list[int]:
        """The parts that the final fit uses."""
        return [part for part in self.parts if part >= TRAINING]

    def gram(self, parts: Collection[int]) -> Gram:
        return self._gram([self.parts[part] for part in parts])

    def _gram(self, parts: list[Moments]) -> Gram:
        return Gram(merged(parts, self.coding.sizes), self.coding.design.recipe.intercept)

    def training_sets(self) -> Iterator[Gram]:
        """Yield each fold's complement: merged from the other folds, never by subtraction."""
        return self._within(self.folds, [self.parts[TRAINING]] if TRAINING in self.parts else [])

    def _within(self, folds: list[int], outside: list[Moments]) -> Iterator[Gram]:
        if len(folds) == 1:
            yield self._gram(outside)
            return
        halves = folds[: len(folds) // 2], folds[len(folds) // 2 :]
        for inner, outer in (halves, halves[::-1]):
            rest = [*outside, *(self.parts[fold] for fold in outer)]
            yield from self._within(inner, [merged(rest, self.coding.sizes)])

    def rows_of(self, parts: Collection[int]) -> Callable[[Batch], Batch] | None:
        """Return what picks these parts' rows from a batch, for a later pass."""
        return None if self.split.is_whole else partial(self.split.rows_of, list(parts))


def _with_few_groups(factor: int, batch: Batch) -> Batch:
    check_groups(batch.sizes[factor])
    return batch


def form_of(design: Design, split: Split) -> str:
    return STACKED if "by" in design.keys and split.is_whole and not design.layout.blocks else PARTS


def from_moments(
    problem: Problem, limit: WidthLimit, solve: Callable[[Problem, Sample], Artifact]
) -> Artifact:
    design = problem.design
    split = Split.of(problem.spec, design)
    by = design.keys.get("by")

    def first_pass[S](statistic: str, start: Callable[[], Accumulator[S]]) -> tuple[S, Coding]:
        counted = start if by is None else partial(Mapped, partial(_with_few_groups, by), start)
        value, coding = problem.first_pass(counted, limit, statistic, split)
        split.check(coding.sizes)  # each file may be within the limits, and all of them not
        check_groups(0 if by is None else coding.sizes[by])
        return value, coding

    if by is not None and form_of(design, split) == STACKED:
        stacked, coding = first_pass(STACKED, partial(StackedAccumulator, design.layout, by))
        found = stacked.by_group(design.layout, coding.sizes)
    else:  # many groups each fill few cells of a table
        start = partial(MomentsAccumulator, design.layout, DENSE_CELLS if by is None else 1 << 10)
        found, coding = first_pass(PARTS, partial(Parts, split.keying(by), start))

    def solve_parts(own: Problem, coding: Coding, parts: dict[int, Moments]) -> Artifact:
        return solve(own, Sample(coding, split, parts))

    if by is None:
        return solve_parts(problem, coding, {part: moments for (_, part), moments in found.items()})
    return fit_groups(problem, coding, found, solve_parts)

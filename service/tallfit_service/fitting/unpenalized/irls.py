"""Iteratively reweighted least squares: Newton's method on the deviance, one pass a step.

Each iteration is a small state machine that asks for a statistic and is then given it, so that
several of them share their passes.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from tallfit_service.errors import FailedPrecondition, InvalidArgument
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.starts import Carrier, Checkpoints, previous_model
from tallfit_service.fitting.unpenalized import separation
from tallfit_service.fitting.unpenalized.population import Population
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Accumulator, Folded, Several
from tallfit_service.stats.batch import CONSTANT
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.working import (
    Expansion,
    ExpansionAccumulator,
    Working,
    null_sums,
)

MAX_ITERATIONS = 100

# The last step may move no row's linear predictor by more than this. The coefficients' error is
# about its square; the standard errors, from the weights before that step, may be off by half.
_TOLERANCE, _TALL_TOLERANCE, _TALL_ROWS = 1e-7, 2e-3, 4_000_000
_LAST_GAIN = 1e-9  # nor gain more than this share of the deviance; R's glm allows 1e-8
_SAFE_STEP = 0.1  # one this short cannot overshoot, so a rise in the deviance is rounding
_BENT_STEPS = 3
_SAMPLE_STEPS = 6
_SAMPLE_SHARE, _SAMPLE_ROWS = 1 / 20, (200_000, 4_000_000)


@dataclass(frozen=True, eq=False)
class Solution[F]:
    """Of one weighted least-squares problem. The loop works out the intercept."""

    effects: np.ndarray  # in layout order, with 0 for the response
    rank: int  # any count that falls when a column becomes aliased
    fit: F  # whatever the caller wants of the last solve


type Solve[F] = Callable[[Gram, Working], Solution[F]]


class Iteration(Protocol):
    done: bool
    gap: float | None

    def start(self) -> Callable[[], Accumulator[Any]]: ...

    def advance(self, statistic: Any) -> None: ...


def iterate(
    problem: Problem,
    population: Population,
    iterations: Sequence[Iteration],
    stage: str = "fitting",
    sample: int | None = None,
    between: Callable[[], None] = lambda: None,
) -> None:
    """Make passes until every iteration is done."""
    coding = population.coding
    while active := [iteration for iteration in iterations if not iteration.done]:
        start = partial(Several, *(iteration.start() for iteration in active))
        progress = Progress(stage, gap=active[-1].gap)
        statistics = problem.passes.run(
            coding.design, start, levels=coding.levels, progress=progress, sample=sample
        ).value
        for iteration in active:
            iteration.advance(statistics.pop(0))
        if not all(iteration.done for iteration in active):
            between()


class NullFit:
    """The model with only the offset and, if the formula has one, the intercept."""

    gap: float | None = None

    def __init__(self, population: Population) -> None:
        self._rows, census = population.rows, population.census
        self._free = population.coding.design.recipe.intercept
        link = self._rows.family.link(np.array(census.mean_response))
        self.level = float(link - census.mean_offset) if self._free else 0.0
        self.deviance, self.done = np.inf, False
        self._step, self._passes = 0.0, 0

    def start(self) -> Callable[[], Accumulator[Any]]:
        return partial(Folded, partial(null_sums, self._rows, self.level), operator.add)

    def advance(self, sums: np.ndarray) -> None:
        deviance, score, curvature, bend = sums
        self._passes += 1
        if self._passes > MAX_ITERATIONS or (self._passes == 1 and not deviance < 1e150):
            message = (
                "The offset is too large for the link: it is added to the linear predictor, so "
                "for a count of impressions or a length of time, use exposure."
            )
            raise InvalidArgument(message, "BAD_OFFSET", "offset")
        if not deviance <= self.deviance and abs(self._step) > _SAFE_STEP:
            self._step /= 2
            self.level -= self._step
            return
        step = score / curvature if self._free else 0.0
        self.done = abs(step) < 1e-5
        self.deviance = max(float(deviance - self.done * step * score), 0.0)
        self._step = float(np.clip(step + _correction(step, bend / curvature), -30, 30))
        self.level += self._step


class Newton[F]:
    """Minimizes the deviance over whatever columns `solve` uses.

    When it is done, `solution` and `gram` are those of the last step, which was taken from
    `working.point` and led to `point`.
    """

    solution: Solution[F]
    gram: Gram

    def __init__(
        self,
        problem: Problem,
        population: Population,
        solve: Solve[F],
        null: NullFit,
        guess: np.ndarray | float | None = None,
    ) -> None:
        """The guess is dropped if it is worse than `null`, which must share the first pass."""
        self._problem, self._population, self._solve, self._null = problem, population, solve, null
        self._rows, self._reach = population.rows, population.reach()
        self._level = len(self._rows.centre)  # its place in a point
        self._intercept = population.coding.design.recipe.intercept
        self._limit = problem.spec.max_iterations or MAX_ITERATIONS
        self._tolerance = _TALL_TOLERANCE if population.census.rows > _TALL_ROWS else _TOLERANCE
        self._guessing = guess is not None
        self.working = Working(self._rows, self._null_point() if guess is None else guess)
        self.point = self._base = self._step = self._null_point()
        self.deviance, self.iterations, self.done = np.inf, 0, False
        self.gap: float | None = None  # the most that the last step moved a linear predictor
        self._share = 1.0  # of the step, to try if the point now being tried is no better
        self._rank, self._stalled = 0, False

    def start(self) -> Callable[[], Accumulator[Any]]:
        return partial(ExpansionAccumulator, self.working)

    def advance(self, expansion: Expansion) -> None:
        here = self.working.point
        if not isinstance(here, np.ndarray):
            self._go(self._solved(expansion))
        elif self._guessing and not expansion.deviance <= self._null.deviance * (1 + 1e-9):
            self._guessing = False
            self._go(self._null_point())
        elif self._overshot(expansion.deviance):
            self._shorten(expansion.deviance)
        else:
            self._guessing = False
            self._take_step(here, expansion)

    def _overshot(self, deviance: float) -> bool:
        short = self.gap is not None and self.gap * self._share < _SAFE_STEP
        return not short and not deviance <= self.deviance * (1 + 1e-12)

    def _shorten(self, deviance: float) -> None:
        if self._share < 1 and not deviance < 10 * self.deviance:
            self._share /= 5
        self._go(self._base + self._share * self._step)
        self._share /= 2

    def _take_step(self, here: np.ndarray, expansion: Expansion) -> None:
        self.iterations += 1
        self.point = self._solved(expansion)
        self._base, self._step, self.deviance = here, self.point - here, expansion.deviance
        gram, slopes = self.gram, self._step.copy()
        slopes[self._level] = 0
        common = gram.centred * (self._step[self._level] + self._about_centre() @ slopes)
        pull = gram.times(slopes[:, None])[:, 0]
        gain = max(float(slopes @ pull + gram.weight * common**2), 0.0)
        if self._settled(gain):
            self.deviance, self.done = max(self.deviance - gain, 0.0), True
        elif self.iterations <= _BENT_STEPS:
            self._share = 1.0
            self._go(self.point + self._bent(common, pull, expansion.bend / gram.weight))
        else:
            self._share = 0.5
            self._go(self.point)

    def _settled(self, gain: float) -> bool:
        before, self.gap = self.gap, self._largest_move()
        rank, self._rank = self._rank, self.solution.rank
        if self._stalled and self._rank < rank:  # the rows that held a column have no weight left
            raise separation.separated(self._population, self._base)
        moved = self.gap
        slow = before is not None and self.iterations > _BENT_STEPS + 1 and moved > before / 4
        if slow and moved > self._tolerance:  # separated, or the bound is loose
            moved = separation.probe(self._problem, self._population, self.point, self._step)
        spent = gain <= _LAST_GAIN * self.deviance
        self._stalled = slow and moved > 0.01 and gain <= 1e-6 * self._null.deviance
        if moved <= _TOLERANCE or (moved <= self._tolerance and spent):
            return True
        if self.iterations >= self._limit:
            raise FailedPrecondition(
                f"The fit did not converge in {self._limit} iterations: its last step still moved "
                f"a linear predictor by up to {moved:.2g}. Raise max_iterations or add a penalty.",
                "NOT_CONVERGED",
                "max_iterations",
            )
        return False

    def _solved(self, expansion: Expansion) -> np.ndarray:
        vars(self).pop("solution", None)  # its factor may take the whole budget
        self.gram = gram = Gram(expansion.moments, centred=self._intercept)
        self.solution = self._solve(gram, self.working)
        point = self.solution.effects.copy()
        point[self._level] = gram.centred * gram.mean[self._level] - self._about_centre() @ point
        return point

    def _about_centre(self) -> np.ndarray:
        """Return where the Gram matrix is centred, without rounding a huge mean on the way."""
        gram, moments, dense = self.gram, self.gram.moments, slice(self._level)
        out = gram.mean * gram.centred
        out[dense] = gram.centred * moments.shift[dense] - self._rows.centre
        out[dense] += gram.centred * moments.gram[-1, dense] / gram.weight
        out[self._level] = 0
        return out

    def _blocks(self) -> list[tuple[bool, np.ndarray]]:
        """For each block: whether every row has a single 1 in it, and its columns with rows."""
        layout, starts = self._rows.layout, self._population.coding.starts
        return [
            (
                product == CONSTANT and factor not in layout.multi,
                start + np.flatnonzero(self.gram.squares[start:stop] > 0),
            )
            for (factor, product), start, stop in zip(
                layout.blocks, starts, starts[1:], strict=False
            )
        ]

    def _largest_move(self) -> float:
        """Bound what the step adds to any row's linear predictor."""
        moves = self._step * self._reach
        spread = np.abs(moves[: self._level]).sum()
        low, high = self._step[self._level] - spread, self._step[self._level] + spread
        for indicators, columns in self._blocks():
            if len(columns):
                values = moves[columns] if indicators else np.r_[moves[columns], -moves[columns]]
                low, high = low + values.min(), high + values.max()
        return float(max(-low, high))

    def _bent(self, common: float, pull: np.ndarray, bend: float) -> np.ndarray:
        """Allow, level by level, for the curvature's change along the step.

        Rare levels start far from their answer; this saves them a pass or two.
        """
        extra = np.zeros(len(pull))
        extra[self._level] = shared = _correction(common, bend)
        for indicators, columns in self._blocks():
            if indicators:
                moves = common + pull[columns] / self.gram.squares[columns]  # each level's mean
                used = self._step[columns].any()
                extra[columns] = used * (_correction(moves, bend) - shared)
        return extra

    def _go(self, point: np.ndarray) -> None:
        self.working = Working(self._rows, point)

    def _null_point(self) -> np.ndarray:
        point = np.zeros(len(self._reach))
        point[self._level] = self._null.level
        return point


def _correction(step: Any, bend: float) -> Any:
    """What to add to Newton's step, if the curvature grows as exp(bend * distance)."""
    growth = np.maximum(bend * step, -0.9)
    return (np.log1p(growth) - growth) / bend if abs(bend) > 1e-3 else 0 * step


class _RoughNewton[F](Newton[F]):
    """Stops once a step is within the noise of a sample."""

    def advance(self, expansion: Expansion) -> None:
        self.done = not expansion.moments.observations
        if not self.done:
            super().advance(expansion)

    def _settled(self, gain: float) -> bool:
        self.gap = self._largest_move()
        fixed = self._rows.family.fixed_dispersion
        dispersion = 1.0 if fixed else self.deviance / self.gram.moments.observations
        return gain < dispersion * (1 + self.solution.rank) or self.iterations >= _SAMPLE_STEPS


def irls[F](
    problem: Problem, population: Population, solve: Solve[F], rough: Solve[Any] | None = None
) -> tuple[Newton[F], NullFit]:
    """Fit the model and the null model. `rough` solves for a sample, which may be separated."""
    census, null = population.census, NullFit(population)
    checkpoints = Checkpoints(problem, population.coding)
    known = _known_point(problem, population, checkpoints)
    guess = data_guess(population) if known is None else known
    sample = int(np.clip(_SAMPLE_SHARE * problem.passes.rows, *_SAMPLE_ROWS))
    if known is None and rough and census.rows >= 4 * _SAMPLE_ROWS[0]:
        start = _RoughNewton(problem, population, rough, null, guess)
        iterate(problem, population, [start], "fitting a sample", sample)
        guess = start.point
        del start
    newton = Newton(problem, population, solve, null, guess)
    save = partial(checkpoints.save, lambda: {"point": newton.point})
    iterate(problem, population, [null, newton], between=save)
    return newton, null


def _known_point(
    problem: Problem, population: Population, checkpoints: Checkpoints
) -> np.ndarray | None:
    if saved := checkpoints.load():
        return np.array(saved["point"])
    if (model := previous_model(problem)) is None:
        return None
    linear = model.linear_at(None)
    return Carrier(linear.coding, population.coding).point(linear, population.rows.centre)


def data_guess(population: Population) -> float | None:
    """Start from each row's own response, as R does, where that tells more than the null model."""
    name, mean = population.rows.family.name, population.census.mean_response
    return 0.0 if name == "gamma" else 0.1 if name == "poisson" and mean > 1 else None

"""Ridge, lasso, elastic net and group lasso that go back to the rows.

That is every family but the gaussian, and any design too wide for a Gram matrix. The objective is
half the mean deviance plus the penalty, as in glmnet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.methods import CRITERIA_BY_DF, refuse
from tallfit_service.fitting.paths import gram_limit
from tallfit_service.fitting.penalized.options import (
    automatic_strengths,
    given_strengths,
    penalties_of,
    slack_bound,
    strength_for,
)
from tallfit_service.fitting.penalized.path_memory import PathMemory, Step
from tallfit_service.fitting.penalized.path_tracer import PathTracer
from tallfit_service.fitting.penalized.row_loss import RowLoss
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.tuning import (
    Steps,
    Validation,
    choose,
    chosen_step,
    measure,
    save_tuned,
    settle_empty_model,
)
from tallfit_service.model.artifact import Artifact
from tallfit_service.solvers.iterate import Iterate
from tallfit_service.solvers.penalties import Penalty

NEED_GRAM = ("by", "screen_correlation", "screen_top", "inference")
_STORED_EFFECTS = 10_000_000  # of a path on which no effect is zero
_COSTLY_COLUMNS = 500  # in use, from which an automatic path stops once it is past its best
_PATIENCE, _MORE_STEPS, _MOST_STEPS = 5, 20, 200


def fit_by_passes(problem: Problem) -> Artifact:
    spec, labels = problem.spec, problem.design.term_labels
    for option in NEED_GRAM:
        if getattr(spec, option):
            refuse(option, f"{option} needs the whole Gram matrix, so not the chunked route.")
    penalties_of(spec, labels, np.empty(0, np.int64))  # refuses bad options before any row is read
    advice = "With route left out, the fit takes the chunked route, which needs no Gram matrix."
    limit = replace(gram_limit(problem.budget), advice=advice)
    return _Search(problem, RowLoss(problem, limit if spec.route == "gram" else WidthLimit())).run()


class _Search:
    def __init__(self, problem: Problem, loss: RowLoss) -> None:
        self._problem, self._spec, self._loss = problem, problem.spec, loss
        self._tracer = PathTracer(problem, loss)
        self._memory = PathMemory(problem, loss, self._tracer)
        self._null_deviance = np.nan
        self._empty: Step | None = None  # but for the columns that have no penalty

    def run(self) -> Artifact:
        problem, spec, coding = self._problem, self._spec, self._loss.coding
        found = penalties_of(spec, problem.design.term_labels, coding.terms)
        penalties = [self._in_layout(penalty) for penalty in found]
        if (exempt := penalties[0].factors == 0).any():
            no_columns = np.zeros_like(exempt)
            (bare,) = self._tracer.start(penalties[0], no_columns, self._tracer.sets[:1])
            self._null_deviance = bare.evaluation.deviance
        path = [step for penalty in penalties for step in self._trace(penalty)]
        if spec.tries_empty_model:
            assert self._empty
            path.insert(0, self._empty)
            steps, validation = settle_empty_model(problem, *self._steps(path))
        else:
            steps, validation = self._steps(path)
        chosen = chosen_step(spec, measure(problem, steps, validation))
        self._refuse_separation(path[chosen - len(steps.levels)].separating)
        return save_tuned(problem, coding, steps, self._loss.squares(), validation, chosen)

    def _in_layout(self, penalty: Penalty) -> Penalty:
        """Restate a penalty on the model's columns as one on all those of the layout."""
        index, size = self._loss.coding.index, len(self._loss.entries)
        whole = Penalty.plain(size, penalty.kind, penalty.shape)
        whole.groups[:] += len(self._problem.design.term_labels)
        for name in ("factors", "signs", "groups"):
            getattr(whole, name)[index[index >= 0]] = getattr(penalty, name)[index >= 0]
        return whole

    def _trace(self, penalty: Penalty) -> list[Step]:
        tracer, spec = self._tracer, self._spec
        empty, *folds = tracer.start(penalty, penalty.factors == 0, tracer.sets)
        if self._empty is None:
            held_out = np.array([fold.evaluation.held_out for fold in folds])
            self._empty = self._step(
                penalty, np.inf, empty, tracer.effective_df([empty])[0], held_out
            )
        self._refuse_separation(empty.drifting)
        if np.isnan(self._null_deviance):
            self._null_deviance = empty.evaluation.deviance
        strengths = given_strengths(spec)
        is_automatic = strengths is None and not spec.bound
        if strengths is None:
            strengths = self._grid(replace(empty, columns=tracer.sets[0]))
        if spec.bound:
            strengths = np.array([self._bounded(penalty, spec.bound, strengths[0])])
        path = self._memory.next_path()
        if path:
            tracer.resume(penalty, path[-1].strength, self._memory.point_of(path[-1]))
        # Further along a path, and from the top of a grid, the step before is as good a start.
        guess = self._memory.guess if self._memory.is_resumed or not is_automatic else None
        for window in self._windows(strengths, path, is_automatic):
            lanes, guess = tracer.advance(penalty, window, guess), None
            fits = next(lanes)
            losses = [[fit.evaluation.held_out for fit in lane] for lane in lanes]
            held_out = np.reshape(losses, (-1, len(window))).T
            described = zip(window, fits, tracer.effective_df(fits), held_out, strict=True)
            path += [self._step(penalty, *step) for step in described]
        return path

    def _windows(
        self, strengths: np.ndarray, path: list[Step], is_automatic: bool
    ) -> Iterator[np.ndarray]:
        """Yield the strengths to fit next, as `path` grows. An automatic grid may end or go on."""
        while True:
            for window in self._tracer.windows(strengths[len(path) :]):
                if path and is_automatic and self._is_spent(path):
                    return
                yield window
            if not (is_automatic and self._ends_too_soon(path[: len(strengths)])):
                return
            further = (strengths[1] / strengths[0]) ** (2 * np.arange(1, _MORE_STEPS + 1))
            strengths = np.r_[strengths, strengths[-1] * further]

    def _ends_too_soon(self, path: Sequence[Step]) -> bool:
        """A grid follows the curvature at the empty model, which a long-tailed column inflates."""
        if self._loss.is_quadratic or not _PATIENCE < len(path) < _MOST_STEPS:
            return False
        gain = path[-1 - _PATIENCE].deviance - path[-1].deviance
        return gain > 1e-4 * self._null_deviance and self._best(path) == len(path) - 1

    def _best(self, path: Sequence[Step]) -> int:
        """Return the step of least error, or the first if every error overflows."""
        criterion = (self._spec.tuned_by or "cv").removesuffix("_1se")
        values = measure(self._problem, *self._steps(path))
        if criterion == "cv" and np.isnan(values["cv_error"]).all():
            return 0
        return choose(criterion, values)

    def _grid(self, empty: Iterate) -> np.ndarray:
        columns, penalty = empty.columns, empty.penalty
        variances = (columns.spread / columns.scale) ** 2 * columns.usable
        diagonal, rows = variances * empty.evaluation.curvature, self._loss.margins.observations
        grid = automatic_strengths(penalty, empty.scaled_pull(), diagonal, rows)
        if penalty.selects:
            return grid
        return np.geomspace(
            grid[0], grid[-1], min(len(grid), max(_STORED_EFFECTS // len(diagonal), 10))
        )

    def _bounded(self, penalty: Penalty, bound: float, largest: float) -> float:
        strength = strength_for(bound, penalty, largest, partial(self._tracer.probe, penalty))
        if not strength:
            self._problem.notices.append(slack_bound(bound))
        return strength

    def _step(
        self, penalty: Penalty, strength: float, fit: Iterate, df: float, held_out: np.ndarray
    ) -> Step:
        criterion = self._spec.tuned_by
        if np.isnan(df) and criterion in CRITERIA_BY_DF:
            message = f"The criterion {criterion} needs the effective degrees of freedom"
            refuse("criterion", f"{message}, and there are too many columns for that. Use cv.")
        sizes = np.abs(fit.point) * fit.columns.spread * fit.columns.usable
        # Rounding lets a trace of a column in when its twin holds all the weight.
        effects = sp.csr_array((fit.point * (sizes > penalty.selects * 1e-13 * sizes.max()))[None])
        level = fit.point[fit.columns.level] + self._loss.origin
        deviance = max(fit.evaluation.deviance, 0)
        return Step(strength, penalty.shape, effects, level, deviance, df, held_out, fit.drifting)

    def _is_spent(self, path: Sequence[Step]) -> bool:
        """Whether the rest of an automatic path, its dearest part, is sure to add nothing."""
        explained = [1 - step.deviance / (self._null_deviance or np.inf) for step in path]
        if not self._loss.is_quadratic and explained[-1] > 0.999:  # as in glmnet
            return True
        if path[-1].effects.nnz < _COSTLY_COLUMNS or len(path) <= _PATIENCE:
            return False
        best = self._best(path)
        # Until the penalty lets go, all steps are nearly the empty model, and any may be best.
        return best < len(path) - _PATIENCE and explained[-1] - explained[best] > 1e-3

    def _steps(self, path: Sequence[Step]) -> tuple[Steps, Validation | None]:
        loss, margins = self._loss, self._loss.margins

        def each(name: str) -> np.ndarray:
            return np.array([getattr(step, name) for step in path])

        values = {"penalty": each("strength"), "effective_df": each("df")}
        if self._spec.method == "elastic_net":
            values["l1_ratio"] = each("l1_ratio")
        effects = sp.vstack([step.effects for step in path], format="csr")
        coded = self._tracer.sets[0].mean.copy()  # stored models centre the coded columns too
        coded[: len(loss.centre)] = 0
        steps = Steps(
            effects,
            each("level") + effects @ coded,
            np.r_[loss.centre, coded[len(loss.centre) :]],
            each("deviance") * margins.weight,
            self._null_deviance * margins.weight,
            margins.observations,
            margins.weight,
            values,
            margins.log_weights,
        )
        weights = np.array(list(loss.folds.values()))
        return steps, Validation(each("held_out").T, weights) if loss.folds else None

    def _refuse_separation(self, column: int | None) -> None:
        if column is None or self._loss.is_quadratic:
            return
        coding = self._loss.coding
        name = notices.columns_named(coding, np.flatnonzero(coding.index == column))
        remedy = "Leave relax out" if self._spec.relax else "Give it a penalty above 0"
        raise InvalidArgument(
            f"The column {name} separates the response and has no penalty, so its coefficient has "
            f"no finite estimate. {remedy}.",
            "SEPARATION",
            "formula",
        )

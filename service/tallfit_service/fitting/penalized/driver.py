"""Penalized least squares from the Gram matrix; what is too wide for one goes back to the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from tallfit_service.design.limits import TOO_WIDE, WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.methods import CRITERIA_BY_DF
from tallfit_service.fitting.paths import Path, fit_path, gram_limit
from tallfit_service.fitting.penalized.by_passes import NEED_GRAM, fit_by_passes
from tallfit_service.fitting.penalized.options import (
    automatic_strengths,
    given_strengths,
    penalties_of,
    slack_bound,
    strength_for,
)
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.training import Training
from tallfit_service.model.artifact import Artifact
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.descent import Descent
from tallfit_service.solvers.face import degrees_of_freedom
from tallfit_service.solvers.penalties import Kind
from tallfit_service.solvers.rank import UNASKED_WORK, ranks_in_use
from tallfit_service.solvers.ridge import Ridge

_CHUNKED_METHODS = ("ridge", "lasso", "elastic_net", "group_lasso")
_CODED_COLUMNS = 1_000, 4_000  # the range in which passes overtake a matrix of mostly empty cells
_FOLD_TOLERANCE = 1e-8  # only the folds' errors are kept, and those settle before coefficients


def fit_penalized(problem: Problem) -> Artifact:
    spec, design = problem.spec, problem.design
    penalties_of(spec, design.term_labels, np.empty(0, np.int64))  # refuses bad options early
    limit, can_switch = gram_route(problem)
    if limit:
        try:
            return fit_path(problem, partial(penalized_path, problem), limit)
        except InvalidArgument as error:
            if not (can_switch and error.reason == TOO_WIDE):
                raise
    return fit_by_passes(problem)


def gram_route(problem: Problem) -> tuple[WidthLimit | None, bool]:
    """Return the limit of a fit from moments, if it can be one, and if passes may take over."""
    spec, limit = problem.spec, gram_limit(problem.budget)
    if spec.family != "gaussian" or spec.route == "chunked":
        return None, False
    can_switch = spec.method in _CHUNKED_METHODS and spec.route is None
    can_switch &= not any(getattr(spec, option) for option in NEED_GRAM)
    if can_switch and not (spec.tuned_by in CRITERIA_BY_DF or spec.relax):
        most = problem.design.layout.width + _coded_columns(problem)
        limit = replace(limit, columns=min(limit.columns, most))
    return limit, can_switch


def _coded_columns(problem: Problem) -> int:
    """Solving every fold takes time in the cube of the columns, and passes take it in the rows."""
    least, most = _CODED_COLUMNS
    if not problem.spec.cross_validates:
        return most
    return int(np.clip(30 * problem.passes.rows ** (1 / 3), least, most))


def penalized_path(problem: Problem, training: Training, like: Path | None) -> Path:
    """Return the paths of all the request's penalties, end to end."""
    spec, matrix = problem.spec, Curvature(training.cross)
    # Folds already run side by side.
    compute = problem.compute if like is None else replace(problem.compute, threads=1)
    paths = []
    for penalty in penalties_of(spec, problem.design.term_labels, training.coding.terms):
        descent = Descent(
            matrix,
            training.target,
            penalty.take(training.kept),
            compute,
            max_sweeps=spec.max_iterations,
        )
        strengths = given_strengths(spec)
        if like is not None:
            descent, strengths = replace(descent, tolerance=_FOLD_TOLERANCE), like.values["penalty"]
            if "l1_ratio" in like.values:
                strengths = strengths[like.values["l1_ratio"] == penalty.shape]
        paths.append(
            _path(spec, descent, strengths, training.observations, is_fold=like is not None)
        )
    values = {name: np.concatenate([p.values[name] for p in paths]) for name in paths[0].values}
    coefficients = np.concatenate([p.coefficients for p in paths])
    return replace(paths[0], coefficients=coefficients, values=values)


def _path(
    spec: FitSpec,
    descent: Descent,
    strengths: np.ndarray | None,
    observations: float,
    is_fold: bool,
) -> Path:
    penalty, matrix, notices = descent.penalty, descent.matrix, []
    ridge = None
    if penalty.is_ridge and not penalty.signs.any():
        ridge = Ridge(matrix.entries, descent.target, penalty.factors, descent.compute)
    if spec.bound:

        def solve(strength: float) -> np.ndarray:
            return (
                ridge.by_spectrum(np.array([strength]))[0][0] if ridge else descent.solve(strength)
            )

        strengths = np.array([strength_for(spec.bound, penalty, descent.largest, solve)])
        if not strengths[0]:
            notices.append(slack_bound(spec.bound))
    elif strengths is None:
        pull = descent.pull(descent.empty)
        strengths = automatic_strengths(penalty, pull, matrix.diagonal, observations)

    values = {"penalty": strengths}
    if spec.method == "elastic_net":
        values["l1_ratio"] = np.full(len(strengths), penalty.shape)
    if ridge:
        coefficients, values["effective_df"] = ridge.path(strengths)
    else:
        coefficients = descent.path(strengths)
        needed = spec.tuned_by in CRITERIA_BY_DF
        values["effective_df"] = _df(descent, strengths, coefficients, needed, is_fold)
    empty = descent.empty if spec.tries_empty_model else None
    return Path(coefficients, values, notices=notices, signs=penalty.signs, empty=empty)


def _df(
    descent: Descent, strengths: np.ndarray, steps: np.ndarray, needed: bool, is_fold: bool
) -> np.ndarray:
    """Return each step's degrees of freedom; NaN where they are costly and nothing needs them."""
    penalty, sizes = descent.penalty, np.count_nonzero(steps, axis=1).astype(float)
    is_lasso = penalty.kind == Kind.ELASTIC_NET and penalty.shape == 1
    if is_fold:
        return sizes
    if is_lasso or not penalty.is_convex:
        return ranks_in_use(descent.matrix.entries, steps, needed, descent.compute)
    if not needed and len(steps) > 1 and np.sum(sizes**3) > UNASKED_WORK:
        return np.full(len(steps), np.nan)

    def trace(step: int) -> float:
        descent.compute.check()
        return degrees_of_freedom(descent.matrix, penalty, strengths[step], steps[step])

    return np.array(descent.compute.each(trace, range(len(steps))))

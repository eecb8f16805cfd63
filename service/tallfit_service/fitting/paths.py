"""Any method that works from moments: its path, its cross-validation and its model, in one pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import isqrt

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.limits import WidthLimit
from tallfit_service.fitting.exact import MAX_COLUMNS
from tallfit_service.fitting.methods import CRITERIA_BY_DF
from tallfit_service.fitting.notices import counted
from tallfit_service.fitting.one_pass import Sample, from_moments
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.splits import INFERENCE
from tallfit_service.fitting.training import Training
from tallfit_service.fitting.tuning import (
    Steps,
    check_parts,
    chosen_step,
    cross_validate,
    measure,
    save_tuned,
    settle_empty_model,
)
from tallfit_service.fitting.unpenalized.ols import least_squares_model
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.notice import Notice
from tallfit_service.model.tables import Table
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.descent import Descent
from tallfit_service.solvers.penalties import Penalty
from tallfit_service.solvers.rank import ranks_in_use
from tallfit_service.solvers.triangular import Compute, cholesky
from tallfit_service.solvers.triangular_kernels import back_substitute
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import merged

MATRICES = 6  # of columns by columns, that solving for the folds holds at once


@dataclass(frozen=True, eq=False)
class Path:
    """What a method makes of one training set, simplest step first (within each l1_ratio)."""

    coefficients: np.ndarray  # (steps, the training set's columns), scaled as they are
    values: Mapping[str, np.ndarray] = field(default_factory=dict)  # fields of Statistics, by step
    chosen: int | None = None  # overrides the criterion; with neither, the last step is the model
    notices: Sequence[Notice] = ()
    tables: Mapping[str, Table] = field(default_factory=dict)
    signs: np.ndarray | None = None  # as a Penalty has them; `relax` keeps to them too
    empty: np.ndarray | None = None  # the columns that have no penalty, fitted alone


# Given the path on all rows, a method takes the same steps; if it runs out, its last one repeats.
type PathMethod = Callable[[Training, Path | None], Path]


def gram_limit(budget: int) -> WidthLimit:
    columns = min(isqrt(budget // (8 * MATRICES)), MAX_COLUMNS)
    advice = "Only ridge, lasso, elastic_net and group_lasso can do without the whole Gram matrix."
    return WidthLimit(columns, max(budget // 4, 1 << 20), advice)


def fit_path(problem: Problem, method: PathMethod, limit: WidthLimit | None = None) -> Artifact:
    return from_moments(problem, limit or gram_limit(problem.budget), partial(_solve, method))


def _solve(method: PathMethod, problem: Problem, sample: Sample) -> Artifact:
    spec, coding = problem.spec, sample.coding
    check_parts(problem, sample.parts)
    training = Training(problem, coding, sample.gram(sample.fitting))
    path = method(training, None)
    problem.notices += [*training.notices(), *path.notices]
    problem.tables |= path.tables
    add_empty = spec.tries_empty_model and path.chosen is None
    count = len(path.coefficients)
    scaled = _candidates(problem, training, path, count, add_empty)
    steps = _steps(problem, training, path, scaled, add_empty)
    if spec.tuned_by == "cp":
        steps = replace(steps, variance=_noise_variance(training))

    def held_out(fold: int, gram: Gram) -> np.ndarray:
        others = Training(problem, coding, gram)
        own = _candidates(problem, others, method(others, path), count, add_empty)
        left_out = Gram(merged([sample.parts[fold]], coding.sizes), centred=True)
        return _squared_errors(left_out, *_in_layout(others, own))

    validation = cross_validate(sample, problem.compute, held_out)

    if add_empty:
        steps, validation = settle_empty_model(problem, steps, validation)
    if (chosen := path.chosen) is None:
        chosen = chosen_step(spec, measure(problem, steps, validation))
    problem.notices += _doubts(problem, training, path, chosen == len(steps.levels) - 1)
    if spec.inference:
        return _after_selection(problem, sample, steps.linear(coding, chosen).effects)
    return save_tuned(problem, coding, steps, training.gram.squares, validation, chosen)


def _doubts(problem: Problem, training: Training, path: Path, at_end: bool) -> Iterator[Notice]:
    spec = problem.spec
    if (
        spec.chooses_step
        and spec.tuned_by in ("aic", "bic")
        and training.observations <= len(training.columns) + 1
    ):
        message = (
            f"With no more rows than columns, {spec.tuned_by} favours a model of noise; use cv."
        )
        yield Notice("too_few_rows", message)
    unfinished = (spec.chooses_step and at_end) or not path.coefficients.any()
    if spec.method in ("stagewise", "bregman") and unfinished and training.target.any():
        message = "The path ended while it may still improve; change step_size or max_iterations."
        yield Notice("short_path", message)


def _candidates(
    problem: Problem, training: Training, path: Path, count: int, add_empty: bool
) -> np.ndarray:
    """Return the scaled coefficients of `count` steps, after the empty model's if that is added."""
    scaled = path.coefficients[np.minimum(np.arange(count), len(path.coefficients) - 1)]
    if problem.spec.relax:
        scaled = _relaxed(training, scaled, path.signs, problem.compute)
    if not add_empty:
        return scaled
    return np.vstack([np.zeros(scaled.shape[1]) if path.empty is None else path.empty, scaled])


def _in_layout(
    training: Training, scaled: np.ndarray
) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """Return the effects, levels and centre, as `Steps` has them."""
    gram, found = training.gram, sp.csr_array(scaled / training.scale)
    parts = found.data, training.columns[found.indices], found.indptr
    effects, centre = sp.csr_array(parts, (len(scaled), len(gram))), gram.mean * gram.centred
    return effects, np.full(len(scaled), centre[gram.response]), centre


def _steps(
    problem: Problem, training: Training, path: Path, scaled: np.ndarray, add_empty: bool
) -> Steps:
    gram, values = training.gram, dict(path.values)
    needed = problem.spec.tuned_by in CRITERIA_BY_DF
    ranks = partial(ranks_in_use, training.cross, needed=needed, compute=problem.compute)
    if problem.spec.relax:
        values["effective_df"] = ranks(scaled[1:] if add_empty else scaled)
    if add_empty:
        nothing = {"penalty": np.inf, "l1_ratio": values.get("l1_ratio", [0])[0]}
        nothing["effective_df"] = ranks(scaled[:1])[0]
        values = {name: np.r_[nothing.get(name, 0), value] for name, value in values.items()}
    moments = gram.moments
    fitted = np.vecdot(scaled, 2 * training.target - scaled @ training.cross)
    return Steps(
        *_in_layout(training, scaled),
        gram.weight * np.maximum(training.total - fitted, 0),
        gram.weight * training.total,
        moments.observations,
        gram.weight,
        values,
        moments.log_weights,
    )


def _squared_errors(
    gram: Gram, effects: sp.csr_array, levels: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """Return each step's weighted sum of squared errors on the rows of a centred Gram matrix."""
    bias = gram.mean[gram.response] - levels - effects @ (gram.mean - centre)
    vectors = effects.T.toarray()
    vectors[gram.response] = -1
    return np.maximum(np.sum(vectors * gram.times(vectors), axis=0), 0) + gram.weight * bias**2


def _factor(training: Training, columns: np.ndarray) -> np.ndarray:
    """Return the triangular factor of [these columns, y]."""
    triangle = np.zeros((len(columns) + 1, len(columns) + 1))
    triangle[:-1, :-1] = np.triu(training.cross[np.ix_(columns, columns)])
    triangle[:, -1] = np.r_[training.target[columns], training.total]
    cholesky(triangle, np.r_[1e-10 * triangle.diagonal()[:-1], 0], Compute())
    return triangle


def _relaxed(
    training: Training, scaled: np.ndarray, signs: np.ndarray | None, compute: Compute
) -> np.ndarray:
    """Refit each step's columns by least squares, within the signs."""
    supports, which = np.unique(scaled != 0, axis=0, return_inverse=True)
    refits = np.zeros(supports.shape)
    for refit, support in zip(refits, supports, strict=True):
        columns = np.flatnonzero(support)
        refit[columns] = back_substitute(_factor(training, columns), len(columns))
        if signs is not None and (refit * signs < 0).any():
            matrix = Curvature(training.cross).take(columns)
            bounds = replace(Penalty.plain(len(columns)), signs=signs[columns])
            descent = Descent(matrix, training.target[columns], bounds, compute)
            refit[columns] = descent.solve(0.0, np.zeros(len(columns)))
    return refits[which]


def _noise_variance(training: Training) -> float:
    """Return the residual variance of least squares on every column; NaN if nothing is left."""
    pivots = _factor(training, np.arange(len(training.columns))).diagonal()
    df = training.observations - np.count_nonzero(pivots[:-1]) - training.gram.centred
    return training.gram.weight * pivots[-1] ** 2 / df if df > 0 else np.nan


def _after_selection(problem: Problem, sample: Sample, effects: np.ndarray) -> Artifact:
    """Least squares on the selected columns and on rows that took no part in selecting them."""
    coding, gram = sample.coding, sample.gram([INFERENCE])
    selecting = sum(sample.parts[part].observations for part in sample.fitting)
    message = (
        f"Columns were selected on {counted(round(selecting), 'row')}. Estimates and tests are "
        f"least squares on the other {gram.moments.observations:,.0f}, which took no part in that."
    )
    problem.notices.append(Notice("sample_split", message))
    chosen = (effects[coding.index] != 0) & (coding.index >= 0)
    return least_squares_model(problem, coding, gram, sample.rows_of([INFERENCE]), chosen)

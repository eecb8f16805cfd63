"""Choosing one step of a path, and storing the model. Every tuned method ends here."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.one_pass import Sample
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.splits import INFERENCE, TEST, TRAINING, Split
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.linear import Linear
from tallfit_service.model.path import save_path
from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import FAMILIES, Family
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.mean_loss import MeanLoss

_ALIKE = 1.01  # a ratio of two errors
NO_INFERENCE = (
    "The method {method} chooses and shrinks coefficients with the same rows that estimate them, "
    "so the usual intervals and p-values would be wrong. For valid ones, fit with "
    "method='ols', or select with inference=0.5, which keeps half of the rows for testing."
)


@dataclass(frozen=True, eq=False)
class Steps:
    """A path on all the rows that are fitted, simplest step first (within each l1_ratio).

    Step k is levels[k] + (x - centre) @ effects[k], in layout order and the data's own units.
    """

    effects: sp.csr_array
    levels: np.ndarray
    centre: np.ndarray
    deviances: np.ndarray  # weighted; for least squares, the RSS
    null_deviance: float
    observations: float
    weight: float
    values: Mapping[str, np.ndarray] = field(default_factory=dict)  # fields of Statistics, by step
    log_weights: float = 0.0  # as in Moments
    variance: float | None = None  # of the noise, for Cp; by default from the last step

    def linear(self, coding: Coding, step: int) -> Linear:
        effects = self.effects[[step]].toarray()[0]
        return Linear(coding, effects, self.centre, float(self.levels[step]))


@dataclass(frozen=True, eq=False)
class Validation:
    losses: np.ndarray  # (folds, steps): each fold's weighted deviance, when it is left out
    weights: np.ndarray  # (folds,)


def cross_validate(
    sample: Sample, compute: Compute, held_out: Callable[[int, Gram], np.ndarray]
) -> Validation | None:
    """`held_out` fits the other folds' Gram matrix, and returns each step's loss on the fold."""
    if not sample.folds:
        return None
    pairs, losses = zip(sample.folds, sample.training_sets(), strict=True), []
    # Only so many matrices are held at once.
    for some in batched(pairs, compute.threads, strict=False):
        losses += compute.each(lambda pair: held_out(*pair), some)
    weights = np.array([sample.parts[fold].weight for fold in sample.folds])
    return Validation(np.array(losses), weights)


def check_parts(problem: Problem, parts: Collection[int]) -> None:
    """Refuse a split that leaves nothing to train, validate or test on; `parts` have rows."""
    spec, folds = problem.spec, sum(part >= 0 for part in parts)
    has_rows = {"test": TEST in parts, "inference": INFERENCE in parts, "validation": folds > 0}
    for name, is_filled in has_rows.items():
        if getattr(spec, name) and not is_filled:
            raise InvalidArgument(f"No rows fall in the {name} set.", "NO_ROWS", name)
    needed = 2 if spec.cross_validates else 1
    if folds + (TRAINING in parts) < needed:
        if spec.validation or needed == 1:
            name = "validation" if spec.validation else "test"
            raise InvalidArgument("The rows held out leave none to train on.", "NO_ROWS", name)
        name = next((n for n in ("fold_column", "fold_by") if getattr(spec, n)), "folds")
        hint = " Its few keys fell in one; use fold_column." if name == "fold_by" else ""
        raise InvalidArgument(f"Cross-validation needs rows in two folds.{hint}", "NO_ROWS", name)


def measure(problem: Problem, steps: Steps, validation: Validation | None) -> dict[str, np.ndarray]:
    """Return every statistic of every step."""
    n, deviances, count = steps.observations, steps.deviances, len(steps.levels)
    sizes = np.diff(steps.effects.indptr)
    values = {"size": sizes, "effective_df": sizes.astype(float), "deviance": deviances}
    values |= steps.values
    df = values["effective_df"] + problem.design.recipe.intercept
    with np.errstate(all="ignore"):
        values["gcv"] = np.where(df < n, deviances / steps.weight / (1 - df / n) ** 2, np.nan)
        if problem.spec.family == "gaussian":
            log_likelihood = (steps.log_weights - n * (np.log(2 * np.pi * deviances / n) + 1)) / 2
            values |= {"rss": deviances, "r_squared": 1 - deviances / steps.null_deviance}
            values["log_likelihood"] = np.where(df < n - 1, log_likelihood, np.nan)
            misfit, parameters = -2 * values["log_likelihood"], df + 1
        elif FAMILIES[problem.spec.family].fixed_dispersion:
            misfit, parameters = deviances, df  # as R's extractAIC, up to a constant
        else:
            misfit, parameters = np.where(df < n - 1, n * np.log(deviances / n), np.nan), df + 1
        values |= {"aic": misfit + 2 * parameters, "bic": misfit + np.log(n) * parameters}
        if problem.spec.tuned_by == "cp":
            values["cp"] = deviances / _dispersion(problem, steps, df[-1]) - n + 2 * df
        if validation is not None:
            weights = validation.weights
            values["cv_error"] = error = validation.losses.sum(axis=0) / weights.sum()
            if len(weights) > 1:  # as in glmnet
                spread = weights @ (validation.losses / weights[:, None] - error) ** 2
                values["cv_standard_error"] = np.sqrt(spread / weights.sum() / (len(weights) - 1))
    return {name: np.broadcast_to(value, count) for name, value in values.items()}


def _dispersion(problem: Problem, steps: Steps, last_df: float) -> float:
    """Return the variance of the noise, as Cp takes it; NaN if no residual tells of it."""
    if FAMILIES[problem.spec.family].fixed_dispersion:
        return 1.0
    n, variance = steps.observations, steps.variance
    if variance is None:
        variance = steps.deviances[-1] / (n - last_df) if last_df < n else np.nan
    rounding = 1e-13 * (steps.null_deviance or 1) / n  # all that a perfect fit leaves
    return float(np.maximum(variance, rounding))


def choose(criterion: str, values: Mapping[str, np.ndarray]) -> int:
    scores = values["cv_error" if criterion.startswith("cv") else criterion]
    if np.isnan(scores).all():
        advice = "the errors overflow" if criterion.startswith("cv") else "too few rows; use cv"
        message = f"The criterion {criterion} has no value: {advice}."
        raise InvalidArgument(message, "TOO_FEW_ROWS", "criterion")
    best = int(np.nanargmin(scores))
    if criterion != "cv_1se":
        return best
    near = scores <= scores[best] + values["cv_standard_error"][best]
    if "l1_ratio" in values:
        near &= values["l1_ratio"] == values["l1_ratio"][best]
    return int(np.argmax(near))


def chosen_step(spec: FitSpec, values: Mapping[str, np.ndarray]) -> int:
    """Return the step that the request's criterion picks, or the last if it calls for none."""
    if spec.tuned_by and spec.chooses_step:
        return choose(spec.tuned_by, values)
    return len(values["deviance"]) - 1


def settle_empty_model(
    problem: Problem, steps: Steps, validation: Validation | None
) -> tuple[Steps, Validation | None]:
    """Take out the empty model, which has been put before a path, unless it wins.

    A path's own first step may be as empty on all rows, yet far worse without a fold that holds an
    outlier. Unless it is, that step will do.
    """
    values = measure(problem, steps, validation)
    errors = values.get("cv_error")
    is_unmatched = values["size"][1] > values["size"][0] or (
        errors is not None and not (errors[1:] <= _ALIKE * errors[0]).any()
    )
    if is_unmatched and chosen_step(problem.spec, values) == 0:
        return steps, validation
    rest = {name: getattr(steps, name)[1:] for name in ("effects", "levels", "deviances")}
    steps = replace(steps, values={name: v[1:] for name, v in steps.values.items()}, **rest)
    return steps, validation and Validation(validation.losses[:, 1:], validation.weights)


def save_tuned(
    problem: Problem,
    coding: Coding,
    steps: Steps,
    squares: np.ndarray,
    validation: Validation | None = None,
    chosen: int | None = None,
) -> Artifact:
    """Store the step `chosen`, or else the one that the request's criterion picks, with its path.

    `squares` has the layout's weighted sums of squares.
    """
    spec, values = problem.spec, measure(problem, steps, validation)
    if chosen is None:
        chosen = chosen_step(spec, values)
    linear = steps.linear(coding, chosen)
    statistics = {name: value[chosen] for name, value in values.items()}
    statistics |= {"rows": round(steps.observations), "null_deviance": steps.null_deviance}
    if spec.test:
        statistics |= test_error(problem, coding, linear.on)
    return problem.save(
        linear,
        squares,
        statistics,
        rows=Split.of(spec, problem.design).fitted_rows if spec.test else None,
        estimability=None if coding.design.recipe.every_level else _untrained(coding, squares),
        no_inference=NO_INFERENCE.format(method=spec.method),
        path=save_path(steps.effects, steps.levels, values, chosen),
    )


def _untrained(coding: Coding, squares: np.ndarray) -> Artifact | None:
    """Rule out predictions at levels that only held-out rows have."""
    levels = coding.starts[0] + np.flatnonzero(squares[coding.starts[0] :] == 0)
    relations = sp.eye_array(len(squares), format="csc")[:, levels]
    return Estimability(relations, np.zeros(len(levels))).save()


def test_error(
    problem: Problem, coding: Coding, eta: Callable[[Batch], np.ndarray]
) -> dict[str, float]:
    """Make a pass for the mean loss on the test rows, and its standard error."""
    family, split = FAMILIES[problem.spec.family], Split.of(problem.spec, problem.design)
    start = partial(Folded, partial(_test_losses, split, family, eta), MeanLoss.merge)
    loss = problem.later_pass(coding, start, "testing")
    assert loss is not None
    return {
        "test_rows": round(loss.count),
        "test_error": loss.mean,
        "test_standard_error": loss.standard_error,
    }


def _test_losses(
    split: Split, family: Family, eta: Callable[[Batch], np.ndarray], batch: Batch
) -> MeanLoss:
    rows = split.rows_of([TEST], batch)
    return MeanLoss.of(family.deviance(rows.response, eta(rows)), rows.weights, rows.frequency)

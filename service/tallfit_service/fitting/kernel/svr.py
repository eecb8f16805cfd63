"""Support vector regression, on the inputs or on a kernel's features.

It is solved first on a sample in memory. If there are more rows, passes then refine every penalty
and every fold together.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tallfit_service.fitting.kernel.basis import Basis, fit_on_basis
from tallfit_service.fitting.methods import CRITERIA_BY_DF, refuse
from tallfit_service.fitting.penalized.options import given_strengths
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.splits import TEST, Split
from tallfit_service.fitting.starts import Checkpoints
from tallfit_service.fitting.tuning import Validation, save_tuned
from tallfit_service.model.artifact import Artifact
from tallfit_service.solvers.svr import MAX_ITERATIONS, InMemory, Tube, not_converged, quasi_newton
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.kernel_features import Features, chunks

HELD_ROWS = 10_000
_STEPS = 13
_NO_FOLD = TEST  # no fitted row is in this part, so holding it out holds out none
# Shares of the residuals' spread, by which the loss's corners are rounded.
_FINAL, _COARSE, _STREAMED = 1e-5, 0.05, 0.2


def fit_svr(problem: Problem) -> Artifact:
    if problem.spec.tuned_by in CRITERIA_BY_DF:
        refuse("criterion", "Support vector regression has no likelihood; use cv or cv_1se.")
    return fit_on_basis(problem, _svr, HELD_ROWS)


@dataclass(frozen=True, eq=False)
class _Coordinates:
    """Features that are uncorrelated in the sample, and last a constant for the intercept."""

    rotation: np.ndarray  # (features, p - 1)
    mean: np.ndarray  # (features,)
    level: float  # taken from the response
    variances: np.ndarray  # (p,)
    constant: float  # 1, or 0 if there is no intercept

    @classmethod
    def of(cls, basis: Basis) -> tuple[_Coordinates, np.ndarray]:
        """Also return the sampled rows in them, (n, p)."""
        rows, transform = basis.rows, basis.whitened[0]
        shares, constant = rows.weights / rows.weights.sum(), basis.problem.design.recipe.intercept
        raw = basis.features.at(rows.points).T
        mean = constant * shares @ raw
        z = (raw - mean) @ transform
        del raw
        variances, vectors = np.linalg.eigh(z.T @ (z * shares[:, None]))
        level = constant * float(np.median(rows.target))
        own = cls(transform @ vectors, mean, level, np.r_[variances.clip(0), 1], float(constant))
        return own, np.c_[z @ vectors, np.full(len(z), own.constant)]

    def ridge(self, strength: float) -> np.ndarray:
        return np.r_[np.full(len(self.variances) - 1, strength), 0]

    def model(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients on the features and the intercept of each row of b."""
        coefficients = b[:, :-1] @ self.rotation.T
        return coefficients, self.level + self.constant * b[:, -1] - coefficients @ self.mean

    def gradients(self, by_feature: np.ndarray, by_level: np.ndarray) -> np.ndarray:
        centred = by_feature - np.outer(by_level, self.mean)
        return np.c_[centred @ self.rotation, self.constant * by_level]


def _svr(basis: Basis) -> Artifact:
    problem, rows, sample = basis.problem, basis.rows, basis.sample
    spec, (coordinates, z) = problem.spec, _Coordinates.of(basis)
    target, spread = rows.target - coordinates.level, _spread(rows.target - np.median(rows.target))
    epsilon = spread / 10 if spec.epsilon is None else spec.epsilon
    top = 10 * (coordinates.variances[:-1].max(initial=0) or 1) / spread
    given = given_strengths(spec)
    strengths = top * np.geomspace(1, 1e-8, _STEPS) if given is None else given
    folds = np.array([_NO_FOLD, *sample.folds])

    def path(fold: int) -> np.ndarray:
        weights = rows.weights * (rows.parts != fold)
        if not weights.any():  # the sample missed all the rows outside this fold
            weights = rows.weights
        limit = spec.max_iterations or MAX_ITERATIONS
        solver = InMemory(z, target, weights / weights.sum(), limit, problem.compute)
        finest = _FINAL if fold == _NO_FOLD and basis.holds_all_rows else _COARSE
        return _held_path(solver, coordinates, strengths, epsilon, spread, finest)

    if basis.holds_all_rows:
        b = np.array(problem.compute.each(path, folds))  # (folds, steps, p)
        squares = (target - b @ z.T) ** 2 * rows.weights
        held_out = (rows.parts == folds[:, None])[:, None]
        errors, losses = squares[0].sum(axis=1), np.sum(squares * held_out, axis=2)
    else:
        start = path(_NO_FOLD)
        noise = max(min(_spread(target - z @ b, spread) for b in start), 1e-4 * spread)
        tube = Tube(epsilon, _STREAMED * noise)
        b, errors, losses = _refined(basis, coordinates, tube, strengths, folds, start)
    weights = np.array([sample.parts[fold].weight for fold in sample.folds])
    validation = Validation(losses[1:], weights) if sample.folds else None

    coefficients, levels = coordinates.model(b[0])
    unknown = dict.fromkeys(("effective_df", "gcv", "aic", "bic"), np.full(len(levels), np.nan))
    values = {"penalty": strengths, "epsilon": np.full(len(levels), epsilon)}
    steps = basis.steps(levels, errors, values | unknown)
    if basis.features.kernel:
        return basis.save(steps, coefficients, validation, {})
    inputs, effects, centre = basis.features.inputs, steps.effects.toarray(), steps.centre.copy()
    effects[:, inputs.columns], centre[inputs.columns] = coefficients / inputs.scale, inputs.centre
    steps = replace(steps, effects=sp.csr_array(effects), centre=centre)
    return save_tuned(problem, sample.coding, steps, basis.gram.squares, validation)


def _spread(residuals: np.ndarray, otherwise: float = 1.0) -> float:
    """Return a standard deviation that outliers do not move."""
    sizes = np.abs(residuals)
    return float(1.4826 * np.median(sizes) or sizes.mean() or otherwise)


def _held_path(
    solver: InMemory,
    coordinates: _Coordinates,
    strengths: np.ndarray,
    epsilon: float,
    spread: float,
    finest: float,
) -> np.ndarray:
    """Return (steps, p). Each step starts from the last one's coarse fit, and sharpens its own."""
    coarse, steps = np.zeros(len(coordinates.variances)), []
    for strength in strengths:
        ridge, rounding = coordinates.ridge(strength), spread
        b = coarse = solver.minimize(Tube(epsilon, rounding), ridge, coarse)
        while rounding > finest * max(
            _spread(solver.target - solver.features @ b, spread), 1e-2 * spread
        ):
            rounding /= 5
            b = solver.minimize(Tube(epsilon, rounding), ridge, b)
        steps.append(b)
    return np.array(steps)


def _refined(
    basis: Basis,
    coordinates: _Coordinates,
    tube: Tube,
    strengths: np.ndarray,
    folds: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (folds, steps, p) fits to all rows, and squared errors: fitted, and held out."""
    problem, parts, noise = basis.problem, basis.sample.parts, tube.rounding / _STREAMED
    weights = [sum(parts[p].weight for p in basis.sample.fitting if p != fold) for fold in folds]
    # A feature that the sample lacks has at most the variance that one row would give it.
    variances = np.maximum(coordinates.variances, coordinates.variances.mean() / HELD_ROWS)
    checkpoints = Checkpoints(problem, basis.sample.coding)
    fits = np.repeat(start[None], len(folds), axis=0)
    if (saved := checkpoints.load()) and saved["fits"].shape == fits.shape:
        fits[:] = saved["fits"]
    searches = {
        (k, step): quasi_newton(
            fits[k, step].copy(),
            1 / (variances / noise + coordinates.ridge(strength)),
            noise * (1e-6 if k else 1e-8),
        )
        for k in range(len(folds))
        for step, strength in enumerate(strengths)
    }
    trials = {key: next(search) for key, search in searches.items()}
    errors, held_out = np.empty((2, len(folds), len(strengths)))
    problem.passes.pin(min(problem.budget // 8, 256 << 20))
    for _ in range(limit := problem.spec.max_iterations or MAX_ITERATIONS):
        keys, b = list(trials), np.array(list(trials.values()))
        fold_of, step_of = np.array(keys).T
        scores = _Scores(
            basis.features, basis.sample.split, tube, *coordinates.model(b), folds[fold_of]
        )
        scoring = partial(Folded, scores.of, _Sums.merge)
        sums = problem.later_pass(basis.sample.coding, scoring, "iterating")
        assert sums is not None
        errors[fold_of, step_of], held_out[fold_of, step_of] = sums.errors, sums.held_out
        pulls = coordinates.gradients(sums.by_feature, sums.by_level)
        for (k, step), point, loss, pull in zip(keys, b, sums.loss, pulls, strict=True):
            ridge = coordinates.ridge(strengths[step])
            reply = loss / weights[k] + ridge @ point**2 / 2, ridge * point - pull / weights[k]
            try:
                fits[k, step] = trials[k, step] = searches[k, step].send(reply)
            except StopIteration as end:
                fits[k, step] = end.value
                del trials[k, step]
        if not trials:
            return fits, errors[0], held_out
        checkpoints.save(lambda: {"fits": fits})
    not_converged(limit)


class _Sums(NamedTuple):
    """Weighted sums over rows, for each model."""

    loss: np.ndarray
    errors: np.ndarray  # squared, on the rows that it is trained on
    held_out: np.ndarray  # likewise, on its fold
    by_level: np.ndarray  # the loss's negative gradient in the intercept
    by_feature: np.ndarray  # (models, features): and in the coefficients

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(*map(add, self, other, strict=True))


@dataclass(frozen=True, eq=False)
class _Scores:
    """Several models on a batch, each trained without one fold."""

    features: Features
    split: Split
    tube: Tube
    coefficients: np.ndarray  # (models, features)
    levels: np.ndarray
    folds: np.ndarray

    def of(self, batch: Batch) -> _Sums:
        loss, errors, held_out, by_level = np.zeros((4, len(self.levels)))
        by_feature = np.zeros(self.coefficients.shape)
        for rows in chunks(self.split.fitted_rows(batch)):
            z = self.features.at(self.features.inputs.of(rows))
            residuals = rows.target - self.levels[:, None] - self.coefficients @ z
            every = np.ones(len(rows)) if rows.weights is None else rows.weights
            weights = every * (self.split.parts(rows) != self.folds[:, None])
            slopes, squares = weights * self.tube.slope(residuals), residuals**2
            loss += np.vecdot(weights, self.tube.loss(residuals))
            errors += np.vecdot(weights, squares)
            held_out += np.vecdot(every - weights, squares)
            by_level += slopes.sum(axis=1)
            by_feature += slopes @ z.T
        return _Sums(loss, errors, held_out, by_level, by_feature)

"""Kernel ridge and Gaussian process regression: ridge on the moments of a kernel's features."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tallfit_service.fitting.kernel.basis import Basis, fit_on_basis, penalizes_coefficients
from tallfit_service.fitting.methods import refuse
from tallfit_service.fitting.one_pass import Sample
from tallfit_service.fitting.penalized.options import given_strengths
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.tuning import Steps, cross_validate
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.kernel import save_posterior
from tallfit_service.solvers.kernel_ridge import (
    LEAST_STRENGTH,
    Spectrum,
    can_whiten_last,
    solve_dual,
)
from tallfit_service.stats.accumulator import Mapped
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.kernel_features import FeatureMoments
from tallfit_service.stats.parts import Parts

_STEPS = 56  # five for each power of ten


def fit_kernel_ridge(problem: Problem) -> Artifact:
    return fit_on_basis(problem, _kernel_ridge)


def fit_gaussian_process(problem: Problem) -> Artifact:
    if problem.spec.tuned_by:
        refuse("fold_by", "A Gaussian process has no folds; fold_by applies only with test.")
    return fit_on_basis(problem, _gaussian_process)


@dataclass(frozen=True, eq=False)
class _Ridge:
    """One training set's moments, of the features that the pass made."""

    gram: Gram
    pending: np.ndarray | None  # the transform, if the pass has not applied it

    @cached_property
    def spectrum(self) -> Spectrum:
        matrix = self.gram.full(np.arange(len(self.gram))) / self.gram.weight
        cross, target = matrix[:-1, :-1], matrix[:-1, -1]
        if self.pending is not None:
            cross, target = self.pending.T @ cross @ self.pending, target @ self.pending
        return Spectrum.of(cross, target, matrix[-1, -1])

    def solve(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's coefficients on the pass's features, and its intercept."""
        slopes, mean = self.spectrum.solve(strengths), self.gram.mean * self.gram.centred
        slopes = slopes if self.pending is None else slopes @ self.pending.T
        return slopes, mean[-1] - slopes @ mean[:-1]


def _squared_errors(gram: Gram, slopes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    gram, vectors = Gram(gram.moments, centred=True), np.c_[slopes, -np.ones(len(slopes))].T
    spread = np.maximum(np.sum(vectors * gram.times(vectors), axis=0), 0)
    return spread + gram.weight * (levels + gram.mean @ vectors) ** 2


def _feature_moments(basis: Basis) -> tuple[Sample, _Ridge]:
    problem, split = basis.problem, basis.sample.split
    (transform, values), given = basis.whitened, given_strengths(problem.spec)
    least = None if given is None else given[-1]
    last = penalizes_coefficients(problem.spec) or (
        basis.centre_of_row is None and can_whiten_last(values, len(transform), least)
    )
    moments = partial(FeatureMoments, basis.features, None if last else transform)
    start = partial(Parts, split.keying(), moments)
    found = problem.passes.run(
        problem.design,
        partial(Mapped, split.fitted_rows, start) if problem.spec.test else start,
        levels=basis.sample.coding.levels,
    ).value
    problem.report("solving")
    sample = replace(basis.sample, parts={part: value for (_, part), value in found.items()})
    return sample, _Ridge(sample.gram(sample.fitting), transform if last else None)


def _path(basis: Basis, ridge: _Ridge, strengths: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Return the steps, and their coefficients on the kernel's columns."""
    slopes, levels = ridge.solve(strengths)
    values = {"penalty": strengths, "effective_df": ridge.spectrum.degrees_of_freedom(strengths)}
    steps = basis.steps(levels, _squared_errors(ridge.gram, slopes, levels), values)
    coefficients = slopes if ridge.pending is not None else slopes @ basis.whitened[0].T
    centre_of_row, is_gaussian = basis.centre_of_row, basis.problem.spec.kernel == "gaussian"
    if centre_of_row is not None and is_gaussian and ridge.pending is None:
        # Whitening loses the weakest directions to rounding. They do not move the fitted values,
        # but they show beyond the rows.
        rows, features = basis.rows, basis.features
        weights = np.bincount(centre_of_row, rows.weights)
        means = np.bincount(centre_of_row, rows.weights * rows.target) / weights
        firm = strengths > 1e-12 * ridge.spectrum.largest
        matrix, shares = features.at(features.centres), weights / weights.sum()
        solved = solve_dual(matrix, means, shares, ridge.gram.centred, strengths[firm])
        coefficients[firm], steps.levels[firm] = solved
    return steps, coefficients


def _kernel_ridge(basis: Basis) -> Artifact:
    problem, (sample, ridge) = basis.problem, _feature_moments(basis)
    strengths = given_strengths(problem.spec)
    if strengths is None:
        strengths = ridge.spectrum.largest * np.geomspace(100, LEAST_STRENGTH, _STEPS)

    def held_out(fold: int, others: Gram) -> np.ndarray:
        slopes, levels = _Ridge(others, ridge.pending).solve(strengths)
        return _squared_errors(sample.gram([fold]), slopes, levels)

    validation = cross_validate(sample, problem.compute, held_out)
    return basis.save(*_path(basis, ridge, strengths), validation, {})


def _gaussian_process(basis: Basis) -> Artifact:
    """The noise has variance s^2 / weight, the process s^2 k / (n penalty); the mean is free."""
    _, ridge = _feature_moments(basis)
    gram, spectrum, transform = ridge.gram, ridge.spectrum, basis.whitened[0]
    if (df := gram.moments.observations - gram.centred) < 1:
        refuse("data", "A Gaussian process needs at least two rows.")
    strength = basis.problem.spec.penalty or spectrum.likeliest_strength(df)
    noise = gram.weight * spectrum.misfit(strength) / df
    mean = gram.mean[:-1] * gram.centred
    posterior = save_posterior(
        transform,
        mean if ridge.pending is None else mean @ transform,
        spectrum.vectors * np.sqrt(spectrum.values / (spectrum.values + strength)),
        signal=noise / (gram.weight * strength),
        noise=noise,
        intercept=gram.centred * noise / gram.weight,
    )
    # Restricted, if there is an intercept: that of the rows' contrasts.
    constant = df * (np.log(2 * np.pi * gram.weight / df) + 1) - basis.gram.moments.log_weights
    constant += gram.centred * np.log(gram.weight)
    likelihood = -(spectrum.surprise(strength, df) + constant) / 2
    statistics = {"sigma": noise**0.5, "log_likelihood": likelihood, "aic": np.nan, "bic": np.nan}
    return basis.save(*_path(basis, ridge, np.array([strength])), None, statistics, posterior)

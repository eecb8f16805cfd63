"""Logistic, Poisson and gamma regression by maximum likelihood, with the statistics of R's glm."""

from functools import partial

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.fitting.exact import ExactFit, exact_limit, solve_exactly
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.estimates import save_estimates
from tallfit_service.fitting.unpenalized.irls import (
    Newton,
    NullFit,
    Solution,
    data_guess,
    irls,
    iterate,
)
from tallfit_service.fitting.unpenalized.population import Population, take_census
from tallfit_service.model.artifact import Artifact
from tallfit_service.solvers.triangular import cholesky
from tallfit_service.solvers.triangular_kernels import back_substitute
from tallfit_service.stats.batch import CONSTANT
from tallfit_service.stats.column_sums import column_means
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.working import ExpansionAccumulator, Working

_CHEAP_NESTING = 2_000_000  # nested fits times their rows, a column counting as its square / 4
_NESTED_AT_ONCE = 16


def fit_glm(problem: Problem) -> Artifact:
    population = take_census(problem, exact_limit(problem.budget))
    coding, family = population.coding, population.rows.family
    solve = partial(_solve, problem, coding, None)
    newton, null = irls(problem, population, solve, partial(_solve_roughly, problem, population))
    fit, point, deviance = newton.solution.fit, newton.point, newton.deviance
    statistics = glm_statistics(population, newton, null, newton.solution.rank + fit.gram.centred)
    del newton

    scale, df = 1.0, np.inf
    if not family.fixed_dispersion:  # Newton's weights were the observed ones
        del fit
        working = Working(population.rows, point, expected=True)
        expansion = problem.later_pass(coding, partial(ExpansionAccumulator, working), "weighing")
        fit = solve(Gram(expansion.moments, coding.design.recipe.intercept), working).fit
        df = statistics["df_residual"]
        statistics["dispersion"] = fit.solution.rss / df if df else np.nan  # Pearson's
        scale = np.sqrt(statistics["dispersion"])

    deviances = _sequential_deviances(problem, population, fit, null, deviance)
    problem.report("solving")
    rows = None if population.rows.aside is None else population.rows.kept
    return save_estimates(
        problem,
        fit,
        fit.linear(coding),
        statistics,
        scale,
        df,
        rows,
        deviances,
        means=column_means(population.census.sums),
    )


def glm_statistics(
    population: Population, newton: Newton, null: NullFit, rank: int
) -> dict[str, float]:
    """`rank` counts the intercept."""
    census, family = population.census, population.rows.family
    n, parameters = census.observations, rank + (not family.fixed_dispersion)
    deviance = newton.deviance if n > rank else 0.0
    log_likelihood = family.log_likelihood(deviance, census.saturated, census.weight)
    return {
        "rows": n,
        "rank": rank,
        "df_model": rank - population.coding.design.recipe.intercept,
        "df_residual": n - rank,
        "deviance": deviance,
        "null_deviance": null.deviance,
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": np.log(n) * parameters - 2 * log_likelihood,
        "iterations": newton.iterations,
    }


def _solve(
    problem: Problem, coding: Coding, chosen: np.ndarray | None, gram: Gram, working: Working
) -> Solution[ExactFit]:
    fit = solve_exactly(problem, gram, coding, working, chosen)
    return Solution(fit.linear(coding).effects, int(np.sum(~fit.solution.aliased)), fit)


def _solve_roughly(
    problem: Problem, population: Population, gram: Gram, working: Working
) -> Solution[None]:
    """A light ridge keeps finite the levels that a sample lacks or separates."""
    coding, census = population.coding, population.census
    columns, products = coding.index[coding.index >= 0], coding.products[coding.index >= 0]
    variances = np.where(products == CONSTANT, 1, gram.diagonal[columns] / gram.weight)
    ridge = 0.1 * min(census.weight / census.rows, 1) * variances
    triangle = gram.upper(np.append(columns, gram.response))
    triangle[np.diag_indices(len(columns))] += ridge
    cholesky(triangle, np.append(1e-11 * gram.squares[columns], 0), problem.compute)
    effects = np.zeros(len(gram))
    effects[columns] = back_substitute(triangle, len(columns))
    return Solution(effects, len(columns), None)


def _sequential_deviances(
    problem: Problem, population: Population, fit: ExactFit, null: NullFit, deviance: float
) -> list[tuple[int, int, float]] | None:
    """Return each term's index, degrees of freedom and fall in deviance, as R's anova.glm."""
    coding = population.coding
    estimated = np.zeros(len(coding.index), bool)
    estimated[fit.used] = ~fit.solution.aliased
    terms, counts = np.unique(coding.terms[estimated], return_counts=True)
    width = coding.design.layout.width
    work = (len(terms) - 1) * (problem.passes.rows * (1 + width / 16) + len(fit.columns) ** 2 / 4)
    wanted = problem.spec.anova
    if not (work <= _CHEAP_NESTING if wanted is None else wanted):
        return None

    deviances = [null.deviance]
    at_once = int(np.clip(problem.budget // (64 * len(fit.gram) ** 2), 1, _NESTED_AT_ONCE))
    for first in range(0, len(terms) - 1, at_once):
        solves = [
            partial(_solve, problem, coding, estimated & (coding.terms <= term))
            for term in terms[:-1][first : first + at_once]
        ]
        fits = [Newton(problem, population, s, null, data_guess(population)) for s in solves]
        iterate(problem, population, fits, "fitting nested models")
        deviances += [nested.deviance for nested in fits]
    falls = np.maximum(-np.diff([*deviances, deviance]), 0)
    return [(int(t), int(k), float(fall)) for t, k, fall in zip(terms, counts, falls, strict=False)]

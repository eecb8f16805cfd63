"""Ordinary and weighted least squares, with the statistics of R's summary.lm and anova.lm."""

from collections.abc import Callable

import numpy as np
from scipy import special

from tallfit_service.design.coding import Coding
from tallfit_service.fitting.estimates import save_estimates
from tallfit_service.fitting.exact import ExactFit, exact_limit, solve_exactly
from tallfit_service.fitting.one_pass import Sample, from_moments
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.training import Training
from tallfit_service.model.artifact import Artifact, finite
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.gram import Gram


def fit_ols(problem: Problem) -> Artifact:
    return from_moments(problem, exact_limit(problem.budget), _solve)


def _solve(problem: Problem, sample: Sample) -> Artifact:
    gram, chosen = sample.gram(sample.fitting), None
    if problem.spec.screen_correlation or problem.spec.screen_top:
        training = Training(problem, sample.coding, gram)
        problem.notices += training.notices()
        chosen = ~training.screened
    return least_squares_model(problem, sample.coding, gram, sample.rows_of(sample.fitting), chosen)


def least_squares_model(
    problem: Problem,
    coding: Coding,
    gram: Gram,
    rows: Callable[[Batch], Batch] | None,
    chosen: np.ndarray | None = None,
) -> Artifact:
    """`rows` picks the rows of `gram` from a batch, if they are not all."""
    fit = solve_exactly(problem, gram, coding, rows, chosen)
    statistics = _statistics(fit)
    scale, df = statistics.get("sigma", np.nan), statistics["df_residual"]
    return save_estimates(problem, fit, fit.linear(coding), statistics, scale, df, rows)


def _statistics(fit: ExactFit) -> dict[str, float]:
    moments, solution, intercept = fit.gram.moments, fit.solution, fit.gram.centred
    n, slopes = round(moments.observations), int(np.sum(~solution.aliased))
    rank = slopes + intercept
    df = n - rank
    rss, explained = np.float64(solution.rss if df else 0), solution.effects @ solution.effects
    with np.errstate(all="ignore"):
        variance, total = rss / df, explained + rss
        log_likelihood = (moments.log_weights - n * (np.log(2 * np.pi * rss / n) + 1)) / 2
        f = explained / slopes / variance
        statistics = {
            "sigma": np.sqrt(variance),
            "rss": rss,
            "deviance": rss,
            "null_deviance": total,
            "r_squared": explained / total,
            "adjusted_r_squared": 1 - variance / (total / (n - intercept)),
            "f_statistic": f,
            "f_p_value": special.fdtrc(slopes, df, f),
            "log_likelihood": log_likelihood,
            "aic": 2 * (rank + 1) - 2 * log_likelihood,
            "bic": np.log(n) * (rank + 1) - 2 * log_likelihood,
        }
    counts = {"rows": n, "rank": rank, "df_model": slopes, "df_residual": df}
    return counts | finite(statistics)

"""Ordinary and weighted least squares, with the statistics of R's summary.lm and anova.lm."""

from collections.abc import Callable

import numpy as np
from scipy import special

from tallfit_service.design.coding import Coding
from tallfit_service.fitting.exact import ExactFit, exact_limit, solve_exactly
from tallfit_service.fitting.one_pass import Sample, from_moments
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.training import Training
from tallfit_service.fitting.unpenalized.estimates import save_estimates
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
    n, log_weights = round(gram.moments.observations), gram.moments.log_weights
    statistics = least_squares_statistics(fit, n, log_weights)
    scale, df = statistics.get("sigma", np.nan), statistics["df_residual"]
    return save_estimates(problem, fit, fit.linear(coding), statistics, scale, df, rows)


def least_squares_statistics(
    fit: ExactFit, n: int, log_weights: float, absorbed: int = 0, total: float | None = None
) -> dict[str, float]:
    """With absorbed effects, give their rank and the response's sum of squares before them."""
    solution, intercept = fit.solution, fit.gram.centred
    slopes = int(np.sum(~solution.aliased))
    rank = slopes + (absorbed or intercept)
    df = max(n - rank, 0)
    rss, explained = np.float64(solution.rss if df else 0), solution.effects @ solution.effects
    total = explained + rss if total is None else total
    with np.errstate(all="ignore"):
        variance = rss / df
        log_likelihood = (log_weights - n * (np.log(2 * np.pi * rss / n) + 1)) / 2
        f = explained / slopes / variance
        statistics = {
            "sigma": np.sqrt(variance),
            "rss": rss,
            "deviance": rss,
            "null_deviance": total,
            "r_squared": 1 - rss / total if absorbed else explained / total,
            "within_r_squared": explained / (explained + rss) if absorbed else np.nan,
            "adjusted_r_squared": 1 - variance / (total / (n - intercept)),
            "f_statistic": f,
            "f_p_value": special.fdtrc(slopes, df, f),
            "log_likelihood": log_likelihood,
            "aic": 2 * (rank + 1) - 2 * log_likelihood,
            "bic": np.log(n) * (rank + 1) - 2 * log_likelihood,
        }
    counts = {"rows": n, "rank": rank, "df_model": slopes, "df_residual": df}
    return counts | finite(statistics)

"""Ordinary and weighted least squares, with the statistics of R's summary.lm and anova.lm."""

from functools import partial

import numpy as np
from scipy import special

from tallfit_service.fitting import notices
from tallfit_service.fitting.exact import ExactFit, exact_limit, solve_exactly
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.covariance import Covariance
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import Inference
from tallfit_service.model.linear import Linear
from tallfit_service.model.model import save_model
from tallfit_service.model.notice import Notice
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import MomentsAccumulator


def fit_ols(problem: Problem) -> Artifact:
    design = problem.design
    start = partial(MomentsAccumulator, design.layout)
    moments, coding = problem.first_pass(start, exact_limit(problem.budget))
    gram = Gram(moments, centred=design.recipe.intercept)
    fit = solve_exactly(problem, gram, coding)
    solution, statistics = fit.solution, _statistics(fit)
    df, sigma = statistics["df_residual"], statistics.get("sigma", np.nan)

    effects = np.zeros(len(gram))
    effects[fit.columns] = solution.slopes
    centre = gram.mean * gram.centred
    linear = Linear(coding, effects, centre, float(centre[gram.response]))
    sd, noise = np.sqrt(gram.diagonal[fit.columns] / gram.weight), fit.noise / np.sqrt(gram.weight)
    estimability = Estimability.of(solution.dependencies, sd, noise, fit.columns, len(gram))
    first = np.r_[gram.centred / np.sqrt(gram.weight), np.zeros(len(fit.columns))]
    covariance = Covariance.save(
        first, solution.inverse, sigma, centre[fit.columns], linear.origin[fit.columns]
    )
    anova = _anova(fit, design.term_labels, coding.terms[coding.index >= 0])

    estimated = np.isin(coding.index, fit.columns[~solution.aliased])
    lost = np.flatnonzero(~estimated)
    names = [coding.names(column, column + 1)[0] for column in lost[:20]]
    problem.notices += notices.about_aliased(names, len(lost))
    if df == 0:
        message = "There are as many coefficients as rows, so there are no standard errors."
        problem.notices.append(Notice("saturated", message))
    return save_model(
        method=problem.spec.method,
        formula=problem.spec.formula,
        linear=linear,
        estimated=estimated,
        shares=coding.shares(gram.squares),
        statistics=statistics,
        notices=problem.notices,
        estimability=estimability.save(),
        inference=Inference.save(covariance, df, anova),
    )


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
    return counts | {name: float(v) for name, v in statistics.items() if np.isfinite(v)}


def _anova(fit: ExactFit, labels: list[str], terms: np.ndarray) -> list[tuple[str, int, float]]:
    solution = fit.solution
    sums = np.bincount(terms, solution.effects**2, len(labels))
    counts = np.bincount(terms, ~solution.aliased, len(labels))
    return [(term, int(k), float(s)) for term, k, s in zip(labels, counts, sums, strict=True) if k]

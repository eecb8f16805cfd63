"""Storing an unpenalized fit of any family, with what inference needs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tallfit_service.fitting import notices
from tallfit_service.fitting.exact import ExactFit
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.covariance import Covariance
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import Inference
from tallfit_service.model.linear import Linear
from tallfit_service.model.notice import Notice
from tallfit_service.stats.batch import Batch


def save_estimates(
    problem: Problem,
    fit: ExactFit,
    linear: Linear,
    statistics: Mapping[str, float],
    scale: float,
    df: float,
    rows: Callable[[Batch], Batch] | None = None,
    deviances: Sequence[tuple[str, int, float]] | None = None,
    **sections: Artifact | None,
) -> Artifact:
    """`fit` is the last weighted least-squares problem, and `linear` is centred at its means.

    `scale` is the root of the dispersion, and `df` is infinite if that is known. `rows` picks the
    rows that were fitted from a batch, if they are not all; it leaves their response and weights
    as read. For the other families, `deviances` has each term's degrees of freedom and sequential fall
    in deviance, if the nested fits were made.
    """
    gram, solution, coding = fit.gram, fit.solution, linear.coding
    sd, noise = np.sqrt(gram.diagonal[fit.columns] / gram.weight), fit.noise / np.sqrt(gram.weight)
    estimability = Estimability.of(solution.dependencies, sd, noise, fit.columns, len(gram))
    first = np.r_[gram.centred / np.sqrt(gram.weight), np.zeros(len(fit.columns))]
    places = linear.centre[fit.columns], linear.origin[fit.columns]
    covariance = Covariance.save(first, solution.inverse, scale, *places)

    labels, terms = coding.design.term_labels, coding.terms[fit.used]
    sums = np.bincount(terms, solution.effects**2, len(labels))
    counts = np.bincount(terms, ~solution.aliased, len(labels))
    anova: list[tuple[str, int, float, float]] | None = [
        (t, int(k), float(s), float(s)) for t, k, s in zip(labels, counts, sums, strict=True) if k
    ]
    if problem.spec.family != "gaussian":
        anova = None if deviances is None else [(t, k, fall, fall) for t, k, fall in deviances]

    estimated = coding.index >= 0
    estimated[fit.used] = ~solution.aliased
    problem.notices += notices.about_aliased(coding, np.flatnonzero(~estimated))
    if df == 0:
        message = "There are as many coefficients as rows, so there are no standard errors."
        problem.notices.append(Notice("saturated", message))
    return problem.save(
        linear,
        gram.squares,
        statistics,
        estimated=estimated,
        estimability=estimability.save(),
        inference=Inference.save(covariance, fit.used, df, scale, anova),
        **sections,
    )

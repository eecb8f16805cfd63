"""Storing an unpenalized fit of any family, with what inference needs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.fitting import notices
from tallfit_service.fitting.exact import ExactFit
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.diagnosis import diagnose
from tallfit_service.fitting.unpenalized.influence import RowPicker
from tallfit_service.fitting.unpenalized.sandwich import sandwich
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.collinearity import Collinearity
from tallfit_service.model.covariance import Covariance
from tallfit_service.model.estimability import TOLERANCE, Estimability
from tallfit_service.model.inference import DEGENERATE, Inference, f_test, wald_statistic
from tallfit_service.model.linear import Linear
from tallfit_service.model.notice import Notice


@dataclass(frozen=True, eq=False)
class Absorbed:
    rank: Callable[[Collection[int]], int]  # of the effects, without the factors that it is given
    relations: sp.csc_array  # (all columns, relations) that every training row keeps


def save_estimates(
    problem: Problem,
    fit: ExactFit,
    linear: Linear,
    statistics: Mapping[str, float],
    scale: float,
    df: float,
    rows: RowPicker | None = None,
    deviances: Sequence[tuple[int, int, float]] | None = None,
    absorbed: Absorbed | None = None,
    means: np.ndarray | None = None,
) -> Artifact:
    """`fit` is the last weighted least-squares problem, and `linear` is centred at its means.

    `scale` is the root of the dispersion, and `df` is infinite if that is known. `rows` picks the
    rows that were fitted from a batch, if they are not all. For the other families, `deviances`
    has each term's index, degrees of freedom and fall in deviance, if the nested fits were made,
    and `means` the columns' means under the request's own weights.
    """
    spec, solution, coding = problem.spec, fit.solution, linear.coding
    statistics, estimated = dict(statistics), coding.index >= 0
    estimated[fit.used] = ~solution.aliased
    # Levels whose rows were set aside have a notice of their own.
    aside = (
        (coding.index >= 0) & (fit.gram.squares[coding.index] == 0) & (spec.family != "gaussian")
    )
    aside &= coding.index >= fit.gram.width
    problem.notices += notices.about_aliased(coding, np.flatnonzero(~estimated & ~aside))
    if saturated := statistics["df_residual"] == 0:
        df = 0 if np.isfinite(df) else df
        message = "There are as many coefficients as rows, so no residual tells of the noise."
        problem.notices.append(Notice("saturated", message))

    places = linear.centre[fit.columns], linear.origin[fit.columns]
    first = np.append(fit.level_root, np.zeros(len(fit.columns)))
    classical = covariance = Covariance.save(first, solution.inverse, scale, *places)
    anova: np.ndarray | None = _anova(fit, linear, None, scale)
    if spec.family != "gaussian":
        falls = [(term, k, fall, fall) for term, k, fall in deviances or ()]
        anova = None if deviances is None else np.array(falls).reshape(-1, 4)
    if not saturated and (spec.cluster or spec.covariance not in (None, "classical")):
        live = 1 + np.flatnonzero(~solution.aliased)

        def parameters(nested: Collection[int]) -> int:
            return len(live) + (absorbed.rank(nested) if absorbed else fit.gram.centred)

        robust = sandwich(problem, fit, linear, rows, statistics["rows"], scale, parameters)
        covariance = Covariance.save(robust.root[0], robust.root[1:, 1:], 1.0, *places)
        anova = _anova(fit, linear, robust.meat, scale)
        own, usual = (Covariance(stored).standard_errors[1:] for stored in (covariance, classical))
        if len(lost := np.flatnonzero(fit.used)[own < DEGENERATE * usual]):
            message = (
                f"No standard error for {notices.columns_named(coding, lost)}: the residuals that "
                "bear on it sum to zero, as when a level is a single cluster."
            )
            problem.notices.append(Notice("degenerate_errors", message))
        if robust.clusters:
            df, statistics["clusters"] = robust.clusters - 1, robust.clusters
        if "f_statistic" in statistics:
            wald = wald_statistic(
                robust.meat[np.ix_(live, live)], solution.effects[live - 1], scale
            )
            test = f_test(wald, len(live), df)
            statistics |= {"f_statistic": test.statistic, "f_p_value": test.p_value}
    if spec.diagnose:
        statistics |= diagnose(problem, fit, linear, rows, statistics, scale)

    sd = np.sqrt(fit.diagonal / fit.gram.weight)  # the response's is last
    collinearity = Collinearity.save(
        sd[:-1],
        fit.diagonal[:-1] * solution.variances,
        sd[-1] if spec.family == "gaussian" and sd[-1] else 1.0,
        None if covariance is classical else classical,
    )
    return problem.save(
        linear,
        fit.gram.squares,
        statistics,
        estimated=estimated,
        rows=rows,
        estimability=_estimability(fit, coding, absorbed),
        inference=Inference.save(covariance, fit.used, df, scale, anova).with_sections(
            collinearity=collinearity,
            means=Artifact({}, {"layout": fit.gram.mean if means is None else means}),
        ),
    )


def _anova(fit: ExactFit, linear: Linear, meat: np.ndarray | None, scale: float) -> np.ndarray:
    """The sequential effects are independent if errors are; else `meat` is their covariance."""
    live = np.flatnonzero(~fit.solution.aliased)
    effects, terms = fit.solution.effects, linear.coding.terms[fit.used][live]
    counts, squares = np.bincount(terms), np.bincount(terms, effects[live] ** 2)
    present, walds = np.flatnonzero(counts), squares.copy()
    if meat is not None:
        for term in present:
            own = live[terms == term]
            walds[term] = wald_statistic(meat[np.ix_(1 + own, 1 + own)], effects[own], scale)
    return np.column_stack([present, counts[present], squares[present], walds[present]])


def _dependencies(fit: ExactFit, coding: Coding) -> sp.csc_array:
    """Leave out the columns that only fit a little of an aliased column's rounding.

    Those move a row by less than the rounding does, even a row of a rare level.
    """
    gram, found = fit.gram, fit.solution.dependencies.copy()
    numbers = gram.squares_about_zero(slice(gram.width))
    in_every_row = np.append(numbers, gram.weight)[coding.products[fit.used]]
    sizes = np.sqrt(np.where(fit.columns < gram.width, gram.diagonal[fit.columns], in_every_row))
    rounding = np.repeat(abs(found).T @ (4 * fit.noise), np.diff(found.indptr))
    is_real = np.abs(found.data) * sizes[found.indices] > rounding
    found.data *= is_real | fit.solution.aliased[found.indices]
    found.eliminate_zeros()
    return found


def _estimability(fit: ExactFit, coding: Coding, absorbed: Absorbed | None) -> Artifact | None:
    if not fit.solution.dependencies.nnz and not (absorbed and absorbed.relations.nnz):
        return None
    gram, found = fit.gram, _dependencies(fit, coding)
    allowed = TOLERANCE * np.sqrt(gram.diagonal[fit.columns]) + 4 * fit.noise
    slack = abs(found).T @ allowed / np.sqrt(gram.weight)
    parts = found.data, fit.columns[found.indices], found.indptr
    relations = sp.csc_array(parts, (len(gram), found.shape[1]))
    if absorbed and fit.taken_out is not None:
        within = sp.csc_array(relations.toarray() - fit.taken_out[:, :-1] @ found)
        relations = sp.hstack([within, absorbed.relations], format="csc")
        slack = np.r_[slack, np.full(absorbed.relations.shape[1], TOLERANCE)]
    return Estimability(relations, slack).save()

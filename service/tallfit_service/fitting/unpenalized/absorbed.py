"""Least squares and Poisson regression with absorbed effects, counted as fixest counts them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.design.limits import TOO_WIDE, WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.absorption import Absorption
from tallfit_service.fitting.exact import ExactFit, exact_limit, solve_exactly
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.questions import MOMENTS
from tallfit_service.fitting.unpenalized.bridges import without_bridges
from tallfit_service.fitting.unpenalized.estimates import Absorbed, save_estimates
from tallfit_service.fitting.unpenalized.glm import glm_statistics
from tallfit_service.fitting.unpenalized.influence import RowPicker
from tallfit_service.fitting.unpenalized.irls import Solution, irls
from tallfit_service.fitting.unpenalized.ols import least_squares_statistics
from tallfit_service.fitting.unpenalized.population import set_aside, take_census
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.notice import Notice
from tallfit_service.stats.accumulator import Mapped
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.column_sums import column_means
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.linkage import Core, Linkage
from tallfit_service.stats.moments import Moments, MomentsAccumulator
from tallfit_service.stats.working import Working

TABLE_BYTES = 256 << 20  # past this the cross-tables are left out, to stay under 2 GB in all
_PINNED_BYTES = 512 << 20


def fit_absorbed(problem: Problem) -> Artifact:
    if problem.spec.covariance in ("hc2", "hc3") and len(problem.design.absorbed) > 1:
        message = "With several absorbed factors there is no leverage for hc2 or hc3; use hc1."
        raise InvalidArgument(message, "BAD_OPTION", "covariance")
    return (_least_squares if problem.spec.family == "gaussian" else _poisson)(problem)


def _moments(problem: Problem) -> tuple[Moments, Coding]:
    design, limit = problem.design, _limit(problem)
    if len(design.absorbed) > 1:
        try:
            tables = replace(limit, nbytes=min(problem.budget // 4, TABLE_BYTES))
            return problem.first_pass(partial(MomentsAccumulator, design.layout), tables, MOMENTS)
        except InvalidArgument as error:
            if error.reason != TOO_WIDE:
                raise
        _leave_tables_out(problem)
    return problem.first_pass(partial(MomentsAccumulator, design.layout), limit, MOMENTS)


def _limit(problem: Problem) -> WidthLimit:
    limit = exact_limit(problem.budget)
    return replace(limit, advice=f"{limit.advice} Effects after the | have no such limit.")


def _leave_tables_out(problem: Problem) -> None:
    design = problem.design
    design.layout = replace(design.layout, uncrossed=frozenset(design.absorbed))
    problem.passes.pin(min(problem.budget // 2, _PINNED_BYTES))


def _least_squares(problem: Problem) -> Artifact:
    moments, coding = _moments(problem)
    gram, absorption = Gram(moments, centred=True), Absorption(problem, coding)
    recipe = coding.design.recipe
    linkage = _linkage(problem, coding, absorption, None, None if recipe.weights else moments)
    sums = moments.sums[absorption.columns - gram.width]
    core = Core.of(linkage, sums[:, -1], sums[:, gram.response])
    absorbed = _described(problem, absorption, core, len(core.weights), len(gram))
    fit = solve_exactly(problem, gram, coding, absorption=absorption)

    gaps = core.responses - (gram.mean[gram.response] - moments.shift[-1])
    total = gram.diagonal[gram.response] - core.weights @ gaps**2
    total -= (core.weights @ gaps) ** 2 / (gram.weight - core.weights.sum())
    n = round(moments.observations) - len(core.weights)
    log_weights = moments.log_weights - np.log(core.weights).sum()
    statistics = least_squares_statistics(fit, n, log_weights, core.rank(), total)
    statistics |= {"df_absorbed": core.rank(), "singletons": len(core.weights)}
    scale, df = statistics.get("sigma", np.nan), statistics["df_residual"]
    rows = _LiveRows.of(absorption, core)
    return save_estimates(
        problem, fit, fit.linear(coding), statistics, scale, df, rows, absorbed=absorbed
    )


def _poisson(problem: Problem) -> Artifact:
    population = take_census(problem, _limit(problem))
    coding = population.coding
    sizes = [coding.sizes[factor] for factor in coding.design.absorbed]
    cells = sum(min(a * b, population.census.rows) for a, b in combinations(sizes, 2))
    if 16 * cells > min(problem.budget // 4, TABLE_BYTES):
        _leave_tables_out(problem)
        population = replace(population, rows=replace(population.rows, layout=coding.design.layout))
    absorption = Absorption(problem, coding)
    population = without_bridges(problem, population, absorption.sizes)
    singletons, ones = 0, np.ones(len(absorption.columns))
    while True:  # setting singletons aside may leave a level with only zeros, and the reverse
        linkage = _linkage(problem, coding, absorption, population.rows.kept, None)
        core = Core.of(linkage, linkage.counts * ones, ones)
        singletons += len(core.weights)
        if not len(core.weights) or not core.live.any():
            break
        population = set_aside(problem, population, absorption.columns[~core.live])
    absorbed = _described(problem, absorption, core, singletons, coding.starts[-1])
    coding = population.coding

    def solve(gram: Gram, working: Working) -> Solution[ExactFit]:
        fit = solve_exactly(problem, gram, coding, working, absorption=absorption)
        return Solution(fit.linear(coding).effects, int(np.sum(~fit.solution.aliased)), fit)

    newton, null = irls(problem, population, solve)
    fit, slopes = newton.solution.fit, newton.solution.rank
    statistics = glm_statistics(population, newton, null, slopes + core.rank())
    statistics |= {"df_absorbed": core.rank(), "singletons": singletons, "df_model": slopes}
    rows = population.rows.kept
    return save_estimates(
        problem,
        fit,
        fit.linear(coding),
        statistics,
        1.0,
        np.inf,
        rows,
        absorbed=absorbed,
        means=column_means(population.census.sums),
    )


def _linkage(
    problem: Problem,
    coding: Coding,
    absorption: Absorption,
    rows: RowPicker | None,
    counted: Moments | None,
) -> Linkage:
    """`counted` are moments whose weights are counts, if there are any; else it takes a pass."""
    if counted and (tables := absorption.tables(counted)) is not None:
        linkage = Linkage(absorption.sizes)
        linkage.counts[:] = counted.sums[absorption.columns - counted.layout.width, -1]
        problem.compute.each(lambda item: linkage.add_cells(*item[0], *item[1]), tables.items())
        return linkage
    start: Any = partial(Linkage, absorption.sizes)
    start = partial(Mapped, rows, start) if rows else start
    return problem.later_pass(coding, start, "linking")


def _described(
    problem: Problem, absorption: Absorption, core: Core, singletons: int, size: int
) -> Absorbed:
    if not core.live.any():
        message = "Every row is alone in a level of an absorbed effect, so none is left to fit."
        raise InvalidArgument(message, "NO_ROWS", "formula")
    if singletons:
        count = notices.counted(singletons, "singleton")
        message = f"Left out {count}: rows alone in a level of an absorbed effect."
        problem.notices.append(Notice("singletons", message))
    # Effects are known only up to a constant within each connected set of levels, so a row that
    # joins two sets has no prediction; nor has a level whose rows were all set aside.
    linkage = core.linkage
    held = linkage.counts > 0
    relations = [sp.eye_array(size, format="csc")[:, absorption.columns[~held]]]
    for i, j in linkage.forests:
        levels = np.r_[linkage.levels_of(i), linkage.levels_of(j)]
        levels = levels[held[levels]]
        sets, which = np.unique(linkage.components(i, j)[levels], return_inverse=True)
        if len(sets) > 1:
            signs = np.where(levels < linkage.starts[j], 1.0, -1.0)
            relations.append(
                sp.csc_array((signs, (absorption.columns[levels], which)), (size, len(sets)))
            )
    return Absorbed(core.rank, sp.hstack(relations, format="csc"))


@dataclass(frozen=True, eq=False)
class _LiveRows:
    live: dict[int, np.ndarray]  # by factor

    @classmethod
    def of(cls, absorption: Absorption, core: Core) -> _LiveRows | None:
        live = {f: core.live[core.linkage.levels_of(i)] for i, f in enumerate(absorption.sizes)}
        return None if core.live.all() else cls({f: v for f, v in live.items() if not v.all()})

    def __call__(self, batch: Batch) -> Batch:
        keep = np.all([live[batch.codes[factor]] for factor, live in self.live.items()], axis=0)
        return batch if keep.all() else batch.take(np.flatnonzero(keep))

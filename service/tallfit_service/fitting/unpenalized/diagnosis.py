"""One more pass over an unpenalized fit's rows, for its residuals and its influential rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tallfit_service.fitting.exact import ExactFit
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.influence import Leverage, RowPicker, precision
from tallfit_service.model.linear import Linear
from tallfit_service.model.tables import Table
from tallfit_service.solvers.triangular import cholesky
from tallfit_service.stats.accumulator import Folded, Mapped, Several
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import FAMILIES, Family
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moments import MomentsAccumulator
from tallfit_service.stats.quantiles import QuantileSketch

BINS = 40  # of equal width, over four standard deviations of the fit on each side of its mean
LISTED = 20  # rows of highest leverage, and of highest Cook's distance
_QUANTILES = np.array([0, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1])
_MEASURES = ("leverage", "cooks_distance", "fitted", "residual")
_ROW = np.dtype([("file", "O"), ("row", "i8"), *((name, "f8") for name in _MEASURES)])


@dataclass(frozen=True, eq=False)
class _Findings:
    residuals: QuantileSketch
    bins: np.ndarray  # (4, BINS): sums of 1, fitted, residual and residual^2
    rows: np.ndarray  # _ROW: the leaders by either measure

    def merge(self, other: _Findings) -> _Findings:
        rows = np.concatenate([self.rows, other.rows])
        leaders = _leaders(rows["leverage"], rows["cooks_distance"])
        return _Findings(
            self.residuals.merge(other.residuals), self.bins + other.bins, rows[leaders]
        )


@dataclass(frozen=True, eq=False)
class _Inspector:
    linear: Linear
    family: Family
    leverage: Leverage | None
    lowest: float  # of the binned linear predictors
    bin_width: float
    cook_scale: float  # rank times dispersion

    def __call__(self, batch: Batch) -> _Findings:
        """Residuals are Pearson's: for least squares, times the root of the weight."""
        eta, weight = self.linear.on(batch), precision(batch)
        slope, curvature = self.family.score(batch.response, eta)
        residuals, fitted = slope * np.sqrt(weight / curvature), self.family.mean(eta)
        counts = np.ones(len(batch)) if batch.frequency is None else batch.frequency
        own = eta if batch.offset is None else eta - batch.offset
        bins = np.clip((own - self.lowest) / self.bin_width, 0, BINS - 1).astype(np.intp)
        sums = [np.bincount(bins, counts * v, BINS) for v in (1, fitted, residuals, residuals**2)]
        rows = np.empty(0, _ROW)
        if self.leverage:
            hat = weight * curvature * self.leverage(batch)
            rest = np.where(hat < 1 - 1e-10, 1 - hat, np.inf)  # a row that fits itself gets 0
            cook = residuals**2 * hat / rest**2 / self.cook_scale
            rows = np.empty(len(at := _leaders(hat, cook)), _ROW)
            for origin, own, places in batch.take(at).by_file():
                rows["file"][own], rows["row"][own] = origin.path, origin.first_row + places
            for name, values in zip(_MEASURES, (hat, cook, fitted, residuals), strict=True):
                rows[name] = values[at]
        return _Findings(QuantileSketch.of(residuals, batch.frequency), np.array(sums), rows)

    def squared(self, batch: Batch) -> Batch:
        residuals = batch.response - self.linear.on(batch)
        return batch.working(precision(batch) * residuals**2, batch.frequency)


def _leaders(*measures: np.ndarray) -> np.ndarray:
    count = min(LISTED, len(measures[0]))
    highest = [np.argpartition(-values, count - 1)[:count] for values in measures]
    return np.unique(highest).astype(np.intp)


def diagnose(
    problem: Problem,
    fit: ExactFit,
    linear: Linear,
    rows: RowPicker | None,
    statistics: Mapping[str, float],
    scale: float,
) -> dict[str, float]:
    """Add tables to the problem, and return further statistics."""
    coding, gram = linear.coding, fit.gram
    design, gaussian = coding.design, problem.spec.family == "gaussian"
    mean = linear.level + (gram.mean - linear.centre) @ linear.effects
    spread = linear.effects @ Gram(gram.moments, True).times(linear.effects[:, None])[:, 0]
    sd = np.sqrt(max(spread, 0) / gram.weight) or 1.0
    inspector = _Inspector(
        linear,
        FAMILIES[problem.spec.family],
        Leverage.of(fit, linear) if len(design.absorbed) < 2 else None,
        mean - 4 * sd,
        8 * sd / BINS,
        statistics["rank"] * scale**2 or np.inf,
    )
    starts: list[Any] = [partial(Folded, inspector, _Findings.merge)]
    if gaussian:
        layout = replace(design.layout, uncrossed=frozenset(design.absorbed))
        starts.append(partial(Mapped, inspector.squared, partial(MomentsAccumulator, layout)))
    start: Any = partial(Several, *starts)
    start = partial(Mapped, rows, start) if rows else start
    found, *squares = problem.later_pass(coding, start, "diagnosing")
    problem.tables |= _tables(found)
    return _breusch_pagan(problem, Gram(squares[0], True), fit) if gaussian else {}


def _tables(found: _Findings) -> dict[str, Table]:
    counts, fitted, total, squares = found.bins[:, found.bins[0] > 0]
    sd = np.sqrt(
        np.maximum(squares - total**2 / counts, 0) / np.where(counts > 1, counts - 1, np.nan)
    )
    tables: dict[str, Table] = {
        "residuals": {"quantile": _QUANTILES, "residual": found.residuals.quantiles(_QUANTILES)},
        "binned_residuals": {
            "fitted": fitted / counts,
            "rows": counts.astype(np.int64),
            "mean": total / counts,
            "sd": sd,
        },
    }
    for measure in _MEASURES[:2] if len(found.rows) else ():
        rows = found.rows[np.argsort(-found.rows[measure], kind="stable")[:LISTED]]
        tables[measure] = {
            "file": list(rows["file"]),
            **{name: rows[name] for name in ("row", *_MEASURES)},
        }
    return tables


def _breusch_pagan(problem: Problem, gram: Gram, fit: ExactFit) -> dict[str, float]:
    """Koenker's form, as in lmtest: n R^2 of the squared residuals on the model's columns."""
    columns = fit.columns[~fit.solution.aliased]
    triangle = gram.upper(np.append(columns, gram.response))
    cholesky(triangle, np.append(1e-13 * gram.squares[columns], 0), problem.compute)
    df, total = np.count_nonzero(triangle.diagonal()[:-1]), gram.diagonal[gram.response]
    if not (df and total):
        return {}
    statistic = gram.moments.observations * (triangle[:-1, -1] @ triangle[:-1, -1]) / total
    return {
        "breusch_pagan": statistic,
        "breusch_pagan_df": df,
        "breusch_pagan_p_value": special.chdtrc(df, statistic),
    }

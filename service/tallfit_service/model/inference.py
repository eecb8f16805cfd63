"""t tests, intervals, Wald tests and the analysis of variance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy import special

from tallfit_service.errors import FailedPrecondition, InvalidArgument
from tallfit_service.model.artifact import Artifact, finite
from tallfit_service.model.covariance import Covariance
from tallfit_service.model.kernels import quadratic_forms
from tallfit_service.model.linear import Linear
from tallfit_service.model.matrix import RowMatrix

DEGENERATE = 1e-6  # a robust standard error under this share of the classical one is rounding
_CHUNK_CELLS = 1 << 21
_MAX_SQUARED = 3_000  # columns, whose covariance takes 72 MB
_MAX_CANCELLATION = 1e5  # leaves a variance eleven digits


@dataclass(frozen=True)
class Test:
    statistic: float  # F
    p_value: float
    df: int
    df_denominator: float | None  # None if the dispersion is known


@dataclass(frozen=True)
class AnovaRow:
    term: str
    df: int
    sum_of_squares: float
    statistic: float
    p_value: float


def check_level(level: float) -> None:
    if not 0 < level < 1:
        message = f"The level must be between 0 and 1, such as 0.95; got {level}."
        raise InvalidArgument(message, "BAD_OPTION", "level")


class Inference:
    """Vectors here run over the intercept, even if the model has none, and then its columns."""

    def __init__(self, stored: Artifact, linear: Linear) -> None:
        self._linear, self._stored, header = linear, stored, stored.header
        self.df: float = np.inf if header["df"] is None else header["df"]
        self.sigma: float = np.nan if header["sigma"] is None else header["sigma"]
        self.robust = "classical" in header["collinearity"]
        self.classical = self.covariance = Covariance(stored.section("covariance"))
        if self.robust:
            self.classical = Covariance(stored.section("collinearity").section("classical"))

    @staticmethod
    def save(
        covariance: Artifact,
        used: np.ndarray,
        df: float,
        sigma: float,
        anova: np.ndarray | None,
    ) -> Artifact:
        """`used` marks the model's columns that the covariance has. `anova` has a row for each
        term: its index, degrees of freedom, sequential sum of squares, and unscaled Wald statistic.
        """
        header = {"df": None, "sigma": None} | finite({"df": df, "sigma": sigma})
        arrays = {"used": used.view(np.uint8)} | ({} if anova is None else {"anova": anova})
        return Artifact(header, arrays).with_sections(covariance=covariance)

    @cached_property
    def used(self) -> np.ndarray:
        return self._stored.arrays["used"].astype(bool)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Each model column's position in the covariance, or -1."""
        return np.where(self.used, np.cumsum(self.used) - 1, -1)

    @cached_property
    def _slopes_by_layout(self) -> np.ndarray:
        slopes = np.full(len(self._linear.effects), -1)
        slopes[self._linear.coding.index[self.used]] = np.arange(self.used.sum())
        return slopes

    @cached_property
    def standard_errors(self) -> np.ndarray:
        errors = self.covariance.standard_errors
        errors[errors < DEGENERATE * self.classical.standard_errors] = np.nan
        return np.append(errors[0], np.where(self.used, errors[self._slopes + 1], np.nan))

    def p_values(self, t: np.ndarray) -> np.ndarray:
        return 2 * special.stdtr(self.df, -np.abs(t))

    def quantile(self, level: float) -> float:
        check_level(level)
        return float(-special.stdtrit(self.df, (1 - level) / 2))

    def _roots(self, positions: np.ndarray, covariance: Covariance) -> np.ndarray:
        roots = covariance.rows(np.r_[-1, self._slopes][positions])
        roots[positions == 0] = covariance.at_zero
        return roots

    def covariances(self, positions: np.ndarray) -> np.ndarray:
        products = self.covariance.times(self._roots(positions, self.covariance))
        return products[:, np.r_[0, self._slopes + 1]]

    def variances(self, rows: RowMatrix) -> np.ndarray:
        """Return the variance of the fit at each row."""
        if self._linear.coding.design.absorbed:
            message = "Absorbed effects have no standard errors, so predictions have no intervals."
            raise FailedPrecondition(message, "NO_INFERENCE")
        size = len(self.covariance.at_origin)
        if not size <= min(len(rows), _MAX_SQUARED) or rows.mixing.nnz:
            return self.covariance.scale**2 * self._by_roots(rows)
        # Many rows repay forming the covariance: a row then costs only its entries squared.
        known, square = rows.known, self._square
        columns = (1 + self._slopes_by_layout[known.indices]).astype(np.int32)
        values, bounds = np.where(columns > 0, known.data, 0), known.indptr.astype(np.int64)
        out = quadratic_forms(bounds, columns, values, square)
        spreads = np.sqrt(square.diagonal())
        sizes = sp.csr_array((abs(values), columns, bounds), (len(rows), size)) @ spreads
        if len(lost := np.flatnonzero((sizes + spreads[0]) ** 2 > _MAX_CANCELLATION * out)):
            out[lost] = self._by_roots(rows.rows(lost))
        return self.covariance.scale**2 * out

    @cached_property
    def _square(self) -> np.ndarray:
        """The unscaled covariance of the fit at the origin and the slopes."""
        at_origin = self.covariance.at_origin
        root = np.vstack([at_origin, self.covariance.rows(np.arange(len(at_origin) - 1))])
        return root @ root.T

    def _by_roots(self, rows: RowMatrix) -> np.ndarray:
        covariance = self.covariance
        out = np.empty(len(rows))
        step = max(_CHUNK_CELLS // len(covariance.at_origin), 1)
        for start in range(0, len(rows), step):
            used, chunk = rows.rows(slice(start, start + step)).compact()
            roots = chunk @ covariance.rows(self._slopes_by_layout[used])
            roots += covariance.at_origin
            out[start : start + step] = np.vecdot(roots, roots)
        return out

    def roots_of(self, contrasts: sp.csr_array) -> np.ndarray:
        """Return rows whose products are the contrasts' covariances; NaN if there is none."""
        self._need_residuals()
        used = np.unique(contrasts.indices)
        roots = self.covariance.scale * (contrasts[:, used] @ self._roots(used, self.covariance))
        if self.robust:
            usual = self.classical.scale * (contrasts[:, used] @ self._roots(used, self.classical))
            lost = np.linalg.norm(roots, axis=1) < DEGENERATE * np.linalg.norm(usual, axis=1)
            roots[lost] = np.nan
        return roots

    def wald(self, contrasts: sp.csr_array, gaps: np.ndarray) -> Test:
        """Test independent contrasts, whose estimates are `gaps` away from the hypothesis."""
        roots = self.roots_of(contrasts)
        triangle = np.asarray(np.linalg.qr(roots.T, mode="r"))
        floors = 1e-7 * np.linalg.norm(roots, axis=1) * self.robust
        if len(triangle) < len(gaps) or not (np.abs(triangle.diagonal()) > floors).all():
            message = (
                f"The covariance of these {len(gaps)} contrasts is singular, so they cannot be "
                "tested jointly: there are too few clusters, or no residuals."
            )
            raise FailedPrecondition(message, "SINGULAR_COVARIANCE")
        scores = scipy.linalg.solve_triangular(triangle, gaps, trans="T")
        return f_test(float(scores @ scores), len(gaps), self.df)

    def anova(self) -> list[AnovaRow]:
        self._need_residuals()
        if "anova" not in self._stored.arrays:
            advice = "fit with anova=True"
            if self._linear.coding.design.absorbed:
                advice = "with absorbed effects, use drop_one or test instead"
            message = f"The analysis of deviance needs a fit for each term; {advice}."
            raise FailedPrecondition(message, "NO_ANOVA")
        rows, labels = [], self._linear.coding.design.term_labels
        for term, df, squares, wald in self._stored.arrays["anova"].tolist():
            with np.errstate(all="ignore"):
                test = f_test(np.float64(wald) / self.covariance.scale**2, int(df), self.df)
            rows.append(AnovaRow(labels[int(term)], test.df, squares, test.statistic, test.p_value))
        return rows

    def _need_residuals(self) -> None:
        if not self.df:
            message = "The model has as many coefficients as rows, so nothing can be tested."
            raise FailedPrecondition(message, "NO_RESIDUAL_DF")


def f_test(wald: float, df: int, df_denominator: float) -> Test:
    f = float(wald / df) if df else np.nan
    if np.isinf(df_denominator):
        return Test(f, float(special.chdtrc(df, wald)), df, None)
    return Test(f, float(special.fdtrc(df, df_denominator, f)), df, df_denominator)


def wald_statistic(covariance: np.ndarray, estimates: np.ndarray, scale: float) -> float:
    """Return estimates' inv(covariance) estimates, or NaN if the covariance is singular.

    Under equal variances it would be scale^2 times the identity.
    """
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return np.nan
    floors = DEGENERATE**2 * np.maximum(covariance.diagonal(), scale**2)
    if (factor.diagonal() ** 2 <= floors).any():
        return np.nan
    return float(np.sum(scipy.linalg.solve_triangular(factor, estimates, lower=True) ** 2))


def independent(contrasts: sp.csr_array, targets: Sequence[float]) -> np.ndarray:
    """Return which of the equations `contrasts @ b = targets` are needed to imply the rest."""
    matrix = contrasts[:, np.unique(contrasts.indices)].toarray()
    matrix /= np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)  # whatever the units
    lengths = np.linalg.norm(matrix, axis=1)
    matrix, scaled = matrix / lengths[:, None], targets / lengths
    triangle, order = scipy.linalg.qr(matrix.T, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(triangle.diagonal()) > 1e-10))
    weights = scipy.linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    kept, implied = scaled[order[:rank]], scaled[order[rank:]]
    if (np.abs(implied - kept @ weights) > 1e-8 * np.abs(scaled).max()).any():
        raise InvalidArgument(
            "The hypotheses contradict each other.", "BAD_HYPOTHESIS", "hypotheses"
        )
    return np.sort(order[:rank])

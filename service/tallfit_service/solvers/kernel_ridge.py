"""Ridge regression on a kernel's features, and the search for a gaussian kernel's width.

Everything is scaled as in b'Ab / 2 - c'b + strength * b'b / 2, with the weights summing to 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.kernel_features import Kernel

LEAST_STRENGTH = 1e-9  # that a search tries, over the largest eigenvalue
_NULL = 2e-15  # an eigenvalue below this share of the largest is rounding


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: np.ndarray  # of A, rising
    vectors: np.ndarray
    target: np.ndarray  # c, in the eigenvectors' coordinates
    total: float  # the response's mean square

    @classmethod
    def of(cls, cross: np.ndarray, target: np.ndarray, total: float) -> Spectrum:
        values, vectors = np.linalg.eigh(cross)
        real = values > _NULL * values.max(initial=0)
        return cls(values[real], vectors[:, real], (target @ vectors)[real], total)

    @property
    def largest(self) -> float:
        return float(self.values[-1]) if len(self.values) else 1.0

    def solve(self, strengths: np.ndarray) -> np.ndarray:
        return self.target / (self.values + strengths[:, None]) @ self.vectors.T

    def degrees_of_freedom(self, strengths: np.ndarray) -> np.ndarray:
        return np.sum(self.values / (self.values + strengths[:, None]), axis=1)

    def misfit(self, strength: float) -> float:
        """Return the least mean squared error plus strength * b'b."""
        explained = np.sum(self.target**2 / (self.values + strength))
        return max(self.total - explained, 1e-15 * self.total, 1e-300)

    def surprise(self, strength: float, df: float) -> float:
        """Return -2 log of a Gaussian process's marginal likelihood, up to a constant.

        `df` counts the rows less the intercept. The scale of the variances is profiled out.
        """
        return float(df * np.log(self.misfit(strength)) + np.log1p(self.values / strength).sum())

    def likeliest_strength(self, df: float) -> float:
        grid = self.largest * np.geomspace(1e3, LEAST_STRENGTH, 40)
        return least_on_log_scale(lambda strength: self.surprise(strength, df), grid, 1e-7)


def whitening(similarities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the T with T' K T = I, which makes the RKHS norm a sum of squares, and K's spectrum.

    These are the features of Williams and Seeger (2001).
    """
    spectrum = Spectrum.of(similarities, np.zeros(len(similarities)), 0.0)
    return spectrum.vectors / np.sqrt(spectrum.values), spectrum.values


def can_whiten_last(values: np.ndarray, centres: int, strength: float | None) -> bool:
    """Whether it is both cheaper and safe to whiten the moments, and not each row.

    Whitening magnifies the moments' rounding by 1 / values[0], and only the weakest feature's
    variance and the penalty hold that back. Fitted values may move by about 1e-4 sd.
    """
    if not len(values) or len(values) * (len(values) + 2 * centres) < centres**2:
        return False
    weakest, strongest = values[0] / centres, values[-1] / centres
    strength = LEAST_STRENGTH * strongest if strength is None else strength
    rounding = 1e-17 * (values @ values) / centres**1.5 / values[0]  # the constant is empirical
    return bool(rounding < 1e-4 * np.sqrt(strongest * (weakest + strength)))


def least_on_log_scale(
    score: Callable[[float], float],
    grid: np.ndarray,
    tolerance: float,
    compute: Compute | None = None,
) -> float:
    """Return the best point of a grid, refined between its neighbours."""
    scores = (compute or Compute()).each(score, grid)
    best = int(np.argmin(scores))
    bounds = np.sort(np.log(grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]]))
    found = minimize_scalar(
        lambda log: score(np.exp(log)),
        bounds=bounds,
        method="bounded",
        options={"xatol": tolerance},
    )
    return float(np.exp(found.x) if found.fun < scores[best] else grid[best])


@dataclass(frozen=True, eq=False)
class WidthSearch:
    """Exact fits to a few rows, one eigendecomposition for each width that is tried."""

    points: np.ndarray  # (inputs, n)
    response: np.ndarray
    shares: np.ndarray  # the weights, summing to 1
    intercept: bool
    strength: float | None  # None: the best for each width
    compute: Compute

    def by_leaving_one_out(self, on_coefficients: bool) -> float:
        def error(sigma: float) -> float:
            values, vectors, y = self._at(sigma, on_coefficients)
            grid = (values[-1] or 1) * np.geomspace(10, LEAST_STRENGTH, 30)
            strengths = np.array([self.strength]) if self.strength else grid
            fitted = values[:, None] / (values[:, None] + strengths)
            leverages = vectors**2 @ fitted + self.intercept * self.shares[:, None]
            residuals = vectors @ ((1 - fitted) * (y @ vectors)[:, None])
            return float(
                np.min(np.sum((residuals / np.maximum(1 - leverages, 1e-14)) ** 2, axis=0))
            )

        return self._best(error, 0.2)

    def by_likelihood(self, df: float) -> float:
        def surprise(sigma: float) -> float:
            values, vectors, y = self._at(sigma, False)
            real = values > _NULL * values[-1]
            target = np.sqrt(values) * (y @ vectors)
            spectrum = Spectrum(values[real], vectors[:, real], target[real], y @ y)
            return spectrum.surprise(self.strength or spectrum.likeliest_strength(df), df)

        return self._best(surprise, 1e-4)

    def _best(self, score: Callable[[float], float], tolerance: float) -> float:
        # From the distance to a near neighbour up to several times the rows' spread.
        points = np.unique(self.points, axis=1)
        if points.shape[1] < 2:
            return 1.0
        lengths = np.vecdot(points.T, points.T)
        squares = lengths + lengths[:, None] - 2 * points.T @ points
        high = 8 * np.sqrt(np.median(squares[np.triu_indices(len(squares), 1)]))
        np.fill_diagonal(squares, np.inf)
        low = max(np.sqrt(max(np.median(squares.min(axis=0)), 0)) / 2, high / 2e3)
        grid = np.geomspace(high, low, int(np.log2(high / low)) + 2)
        return least_on_log_scale(score, grid, tolerance, self.compute)

    def _at(self, sigma: float, squared: bool) -> tuple[np.ndarray, ...]:
        self.compute.check()
        matrix = Kernel("gaussian", sigma).between(self.points, self.points)
        matrix = matrix @ matrix.T if squared else matrix
        return _decomposed(matrix, self.response, self.shares, self.intercept)


def solve_dual(
    matrix: np.ndarray, y: np.ndarray, shares: np.ndarray, intercept: bool, strengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's a and level in (K + strength / shares) a + level = y, with sum a = 0."""
    values, vectors, weighted = _decomposed(matrix, y, shares, intercept)
    a = weighted @ vectors / (values + strengths[:, None]) @ vectors.T * np.sqrt(shares)
    if not intercept:
        return a, np.zeros(len(a))
    a -= np.outer(a.sum(axis=1), shares)
    return a, shares @ y - a @ (shares @ matrix)


def _decomposed(
    matrix: np.ndarray, y: np.ndarray, shares: np.ndarray, intercept: bool
) -> tuple[np.ndarray, ...]:
    """Return the eigenpairs of the centred, weighted kernel matrix, and the like response."""
    if intercept:
        matrix, y = matrix - shares @ matrix, y - shares @ y
        matrix -= (matrix @ shares)[:, None]
    roots = np.sqrt(shares)
    values, vectors = np.linalg.eigh(matrix * np.outer(roots, roots))
    return np.maximum(values, 0), vectors, roots * y

"""Regression on derived inputs: principal components and partial least squares."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from tallfit_service.solvers.products import DEPENDENT, Products, first_largest
from tallfit_service.solvers.triangular import Compute, cholesky

_GRADED = 1e6  # ratio of the columns' variances


@dataclass(frozen=True, eq=False)
class Components:
    """Uncorrelated scores T = X @ weights.T, with X close to T @ loadings."""

    weights: np.ndarray  # (k, p)
    loadings: np.ndarray  # (k, p)
    variances: np.ndarray  # (k,) of the scores
    slopes: np.ndarray  # (k,) of y on the scores

    def coefficients(self) -> np.ndarray:
        """Return (k + 1, p) coefficients, the empty model first."""
        added = self.slopes[:, None] * self.weights
        return np.cumsum(np.vstack([np.zeros(added.shape[1]), added]), axis=0)

    def shares(self, products: Products) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of the variance of X, and of y, that each component explains."""
        inputs = self.variances * (self.loadings**2).sum(axis=1) / products.cross.trace()
        return inputs, self.variances * self.slopes**2 / (products.total or 1)


def principal_components(products: Products, count: int | None, compute: Compute) -> Components:
    """The eigenvectors of X'X, each signed so that its largest entry is positive."""
    compute.check()
    values, vectors = _spectrum(products.cross, compute)
    floors = DEPENDENT * vectors**2 @ products.cross.diagonal()
    kept = np.flatnonzero(values > floors)[: products.limit(count)]
    values, vectors = values[kept], vectors[kept]
    for vector in vectors:
        vector *= np.sign(vector[first_largest(np.abs(vector))])
    return Components(vectors, vectors, values, vectors @ products.target / values)


def _spectrum(cross: np.ndarray, compute: Compute) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues above rounding, largest first, and their vectors as rows."""
    squares = cross.diagonal()
    if not len(squares) or squares.max() < _GRADED * squares.min():
        values, vectors = np.linalg.eigh(cross)
        real = values > 8 * np.finfo(float).eps * values.max(initial=0)
        return values[real][::-1], vectors.T[real][::-1]
    # eigh errs by eps times the largest eigenvalue. Jacobi's method on a Cholesky factor keeps
    # the digits of the small ones too (Demmel and Veselic, 1992).
    factor = np.triu(cross)
    cholesky(factor, DEPENDENT * squares, compute)
    roots, _, vectors, scales, *_ = lapack.dgejsv(factor, joba=0, jobu=3, jobv=0)
    rank = np.count_nonzero(factor.diagonal())
    return (roots[:rank] * scales[0] / scales[1]) ** 2, vectors.T[:rank]


def partial_least_squares(products: Products, count: int | None, compute: Compute) -> Components:
    """The kernel algorithm of Dayal and MacGregor (1997). It stops on reaching least squares."""
    weights, loadings = np.empty((2, products.limit(count), len(products.target)))
    inner, noise, squares = products.target.copy(), products.noise, products.cross.diagonal()
    variances: list[float] = []
    slopes = []
    for k in range(len(weights)):
        compute.check()
        if (np.abs(inner) <= noise).all():
            break
        weight = inner / np.linalg.norm(inner)
        for _ in range(2):  # the second round removes what rounding left of the first
            weight -= loadings[:k] @ weight @ weights[:k]
        image = products.cross @ weight
        if (variance := weight @ image) <= DEPENDENT * weight**2 @ squares:
            break
        weights[k], loadings[k] = weight, image / variance
        variances.append(variance)
        slopes.append(weight @ inner / variance)
        inner -= slopes[-1] * image
    found = len(slopes)
    return Components(weights[:found], loadings[:found], np.array(variances), np.array(slopes))

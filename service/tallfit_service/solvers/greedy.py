"""Nested least squares fits: forward selection, orthogonal matching pursuit, backward selection.

Each step updates a factor of X'X, so a whole path costs about as much as one full fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dger

from tallfit_service.solvers.products import DEPENDENT, Products, first_largest
from tallfit_service.solvers.triangular import Compute, invert


@dataclass(frozen=True, eq=False)
class Nested:
    """The fits on the first 0, 1, ... k of some columns."""

    order: np.ndarray  # (k,) the columns
    inverse: np.ndarray  # (k, k) of their upper Cholesky factor
    effects: np.ndarray  # (k,) each one's square is what its column takes off the mean square

    def coefficients(self, width: int) -> np.ndarray:
        """Return (k + 1, width) coefficients, the empty model first."""
        path = np.zeros((len(self.order) + 1, width))
        path[1:, self.order] = np.cumsum(self.inverse * self.effects, axis=1).T
        return path

    def f_statistics(self, total: float, df: float) -> np.ndarray:
        """Return each column's F on entering; `df` is the empty model's residual df."""
        gains = self.effects**2
        left = np.maximum(total - np.cumsum(gains), np.finfo(float).eps * total)
        return gains / left * (df - np.arange(1, len(gains) + 1))


def forward(products: Products, size: int | None, compute: Compute) -> Nested:
    """Add the column that lowers the RSS most."""
    return _grow(products, size, lambda inner, left: inner**2 / left, compute)


def matching_pursuit(products: Products, size: int | None, compute: Compute) -> Nested:
    """Add the column whose product with the residual is largest."""
    return _grow(products, size, lambda inner, left: np.abs(inner), compute)


def backward(products: Products, compute: Compute) -> Nested:
    """Drop the column that raises the RSS least.

    Among dependent columns any could go first at no cost, so the start is the independent set
    that forward selection reaches.
    """
    full = forward(products, None, compute)
    # root @ root.T stays the inverse of the remaining columns' X'X. Updating it in place of that
    # inverse loses half as many digits.
    root, columns = full.inverse, full.order
    for count in range(len(columns), 1, -1):
        compute.check()
        rows = root[:count]
        variances = np.einsum("ij,ij->i", rows, rows)
        weakest = np.argmin((rows @ full.effects) ** 2 / variances)
        direction = rows[weakest] / np.sqrt(variances[weakest])
        dger(-1.0, direction, rows @ direction, a=rows.T, overwrite_a=True)
        rows[weakest] = rows[-1]
        columns[weakest], columns[count - 1] = columns[count - 1], columns[weakest]
    priority = np.zeros(len(products.target))
    priority[columns] = np.arange(len(columns), 0, -1)
    return _grow(products, len(columns), lambda inner, left: priority, compute)


def _grow(
    products: Products,
    size: int | None,
    merit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    compute: Compute,
) -> Nested:
    """Pivoted Cholesky, until `size` columns are in or none could improve the fit.

    `merit` ranks the columns, given their products with the residual and what is left of their
    squares once the chosen ones are taken out.
    """
    inner, left = products.target.copy(), products.cross.diagonal().copy()
    floors, noise = DEPENDENT * left, products.noise
    rows = np.empty((products.limit(size), len(inner)))  # the factor's, over all columns
    order: list[int] = []
    effects = []
    for k in range(len(rows)):
        compute.check()
        free = left > floors
        if not (free & (np.abs(inner) > noise)).any():
            break
        j = first_largest(merit(inner, np.maximum(left, floors)) * free)
        pivot = np.sqrt(left[j])
        rows[k] = row = (products.cross[j] - rows[:k, j] @ rows[:k]) / pivot
        order.append(j)
        effects.append(inner[j] / pivot)
        inner -= effects[-1] * row
        left -= row**2
        left[j] = 0
    triangle = np.ascontiguousarray(np.triu(rows[: len(order), order]))
    invert(triangle, compute)
    return Nested(np.array(order, np.int64), triangle, np.array(effects))

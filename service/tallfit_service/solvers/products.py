"""The cross-products that selection and projection work on, and when a column adds nothing."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

DEPENDENT = 1e-10  # a column is spanned by others if they leave no more of its square than this
NOISE = 1e-13  # the rounding error in a correlation


@dataclass(frozen=True, eq=False)
class Products:
    """X'X, X'y and y'y over n, of columns that all vary."""

    cross: np.ndarray  # (p, p) symmetric
    target: np.ndarray  # (p,)
    total: float
    max_rank: int  # the columns, or the rows less the intercept if they are fewer

    @property
    def lengths(self) -> np.ndarray:
        return np.sqrt(self.cross.diagonal())

    @property
    def noise(self) -> np.ndarray:
        """For each column, the product with a residual that cannot be told from zero."""
        return NOISE * np.sqrt(self.total) * self.lengths

    def limit(self, size: int | None) -> int:
        return self.max_rank if size is None else min(size, self.max_rank)

    def correlations(self) -> np.ndarray:
        """Return the (p + 1, p + 1) products of [X y] with every column scaled to unit length."""
        matrix = np.block([[self.cross, self.target[:, None]], [self.target, self.total]])
        lengths = np.r_[self.lengths, np.sqrt(self.total) or 1]
        matrix /= lengths
        matrix /= lengths[:, None]
        return matrix

    def fit(self, columns: np.ndarray) -> np.ndarray:
        """Return the (p,) coefficients of least squares on some independent columns."""
        coefficients = np.zeros(len(self.target))
        if len(columns):
            factor = cho_factor(self.cross[np.ix_(columns, columns)])
            coefficients[columns] = cho_solve(factor, self.target[columns])
        return coefficients


def first_largest(values: np.ndarray) -> int:
    """The position of the largest of values >= 0; the earliest, if only rounding parts them."""
    return int(np.argmax(values >= values.max() * (1 - 1e-10)))

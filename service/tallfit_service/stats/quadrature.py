"""Orthogonal polynomials of a column in one pass, without its ill-conditioned power sums."""

from dataclasses import dataclass

import numpy as np

_EXHAUSTED = 1e-14  # of the largest value: what is left after the last distinct one is rounding


@dataclass(frozen=True, eq=False)
class GaussRule:
    """`degree + 1` weighted points with the column's moments up to order `2 * degree + 1`.

    They have the column's orthogonal polynomials, and two rules merge as any points do.
    Golub and Welsch (1969).
    """

    nodes: np.ndarray
    weights: np.ndarray
    degree: int

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, degree: int) -> GaussRule:
        if len(values) == 0:
            return cls(values, counts, degree)
        diagonal, below = cls(values, counts, degree).recurrence()
        jacobi = np.diag(diagonal - diagonal[0]) + np.diag(below, -1)
        nodes, vectors = np.linalg.eigh(jacobi)
        return cls(nodes + diagonal[0], counts.sum() * vectors[0] ** 2, degree)

    def merge(self, other: GaussRule) -> GaussRule:
        nodes, weights = np.r_[self.nodes, other.nodes], np.r_[self.weights, other.weights]
        return GaussRule.of(nodes, weights, self.degree)

    def recurrence(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a (degree + 1,) and b (degree,), or fewer if the distinct values run out.

        The orthonormal polynomials obey b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1].
        """
        shares = self.weights / self.weights.sum()
        centre = shares @ self.nodes
        x, floor = self.nodes - centre, _EXHAUSTED * np.abs(self.nodes).max()
        basis = np.empty((self.degree + 1, len(x)))
        basis[0] = np.sqrt(shares)
        diagonal, below = [], []
        for k in range(self.degree + 1):  # Lanczos
            following = x * basis[k]
            diagonal.append(centre + following @ basis[k])
            if k == self.degree:
                break
            for _ in range(2):  # outliers soon undo orthogonality unless it is enforced twice
                following -= (basis[: k + 1] @ following) @ basis[: k + 1]
            if not (norm := np.linalg.norm(following)) > floor:
                break
            below.append(norm)
            basis[k + 1] = following / norm
        return np.array(diagonal), np.array(below)

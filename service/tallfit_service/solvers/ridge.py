"""Ridge regression: one eigendecomposition gives every strength, and its degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tallfit_service.solvers.triangular import Compute, cholesky, invert

_FACTORS = 8  # Cholesky factors that cost as much as an eigendecomposition
_GRADED = 1e7  # a spread of variances at which small eigenvalues keep too few digits


@dataclass(frozen=True, eq=False)
class Ridge:
    """Minimizes b'Ab / 2 - c'b + strength * sum(factors b^2) / 2."""

    cross: np.ndarray  # A
    target: np.ndarray  # c
    factors: np.ndarray
    compute: Compute

    def path(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (steps, p) minimizers, and the trace of each one's hat matrix."""
        if len(strengths) < _FACTORS and strengths.all():
            return self._by_factors(strengths)
        return self.by_spectrum(strengths)

    def by_spectrum(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `path`, but later calls reuse the decomposition."""
        variances = self.cross.diagonal()[self.factors > 0] / self.factors[self.factors > 0]
        if len(variances) and variances.max() > _GRADED * variances.min():
            return self._by_factors(strengths)
        base, rank, values, directions = self._spectrum
        shrunk = 1 / (values + strengths[:, None])
        return base + (shrunk * (self.target @ directions)) @ directions.T, rank + shrunk @ values

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        """The exempt columns' fit and rank, and the eigenpairs of what they leave of the others."""
        cross, size = self.cross, len(self.target)
        exempt, rest = np.flatnonzero(self.factors == 0), np.flatnonzero(self.factors)
        inverse = self._inverse_factor(cross[np.ix_(exempt, exempt)])
        border, scale = inverse.T @ cross[np.ix_(exempt, rest)], self.factors[rest] ** -0.5
        left = cross[np.ix_(rest, rest)] - border.T @ border
        left *= np.outer(scale, scale)
        self.compute.check()
        values, vectors = np.linalg.eigh(left)
        largest = max(values.max(initial=0), np.max(cross.diagonal()[rest] * scale**2, initial=0))
        real = values > 1e-14 * largest
        base, directions = np.zeros(size), np.empty((size, real.sum()))
        base[exempt] = inverse @ (self.target[exempt] @ inverse)
        directions[rest] = vectors[:, real] * scale[:, None]
        directions[exempt] = -inverse @ (border @ directions[rest])
        return base, int(np.count_nonzero(inverse.diagonal())), values[real], directions

    def _by_factors(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solutions, traces = np.empty((len(strengths), len(self.target))), np.empty(len(strengths))
        for step, strength in enumerate(strengths):
            matrix, added = self.cross.copy(), strength * self.factors
            matrix[np.diag_indices(len(matrix))] += added
            inverse = self._inverse_factor(matrix)
            solutions[step] = inverse @ (self.target @ inverse)
            rank = np.count_nonzero(inverse.diagonal())
            traces[step] = rank - added @ np.vecdot(inverse, inverse)
        return solutions, traces

    def _inverse_factor(self, matrix: np.ndarray) -> np.ndarray:
        """Return the T for which T T' inverts the matrix, with 0 for aliased columns."""
        triangle = np.triu(matrix)
        cholesky(triangle, 1e-12 * matrix.diagonal(), self.compute)
        aliased = np.flatnonzero(triangle.diagonal() == 0)
        triangle[aliased, aliased] = 1
        invert(triangle, self.compute)
        triangle[:, aliased] = 0
        return triangle

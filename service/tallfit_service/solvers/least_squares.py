"""Least squares from the triangular factor of [X y]. It minimizes sum w (y - X b)^2, as R's lm."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from tallfit_service.solvers.triangular import Compute, invert
from tallfit_service.solvers.triangular_kernels import back_substitute

_NEGLIGIBLE = 1e-9  # share of a dependency below which a column takes no part in it


@dataclass(frozen=True, eq=False)
class LeastSquares:
    slopes: np.ndarray  # (p,); 0 where aliased
    aliased: np.ndarray  # (p,) bool
    effects: np.ndarray  # (p,) each column's square is its sequential sum of squares
    rss: float
    inverse: np.ndarray  # (p, p) upper; inverse @ inverse.T is the inverse of X'WX, 0 where aliased
    dependencies: sp.csc_array  # (p, aliased): X @ dependencies = 0

    @classmethod
    def of(cls, triangle: np.ndarray, lengths: np.ndarray, compute: Compute) -> LeastSquares:
        """Take over the (p + 1, p + 1) factor of [X y]; `lengths` are the norms of X's columns."""
        p = len(triangle) - 1
        aliased = triangle.diagonal()[:p] == 0
        slopes = back_substitute(triangle, p)
        effects, rss = triangle[:p, p].copy(), triangle[p, p] ** 2
        # With 1 as its pivot, an aliased column of the inverse is that column's dependency.
        inverse, dropped = triangle[:p, :p], np.flatnonzero(aliased)
        inverse[dropped, dropped] = 1
        invert(inverse, compute)
        panels = []
        for start in range(0, len(dropped), 256):
            chosen = dropped[start : start + 256]
            panel = inverse[:, chosen]
            shares = np.abs(panel) * lengths[:, None]
            panel[shares <= _NEGLIGIBLE * shares.max(axis=0)] = 0
            panel[chosen, np.arange(len(chosen))] = 1
            panels.append(sp.csc_array(panel))
            inverse[: chosen[-1] + 1, chosen] = 0
        return cls(
            slopes,
            aliased,
            effects,
            float(rss),
            inverse,
            sp.hstack(panels, format="csc") if panels else _no_columns(p),
        )

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of the inverse of X'WX."""
        return np.einsum("ij,ij->i", self.inverse, self.inverse)


@lru_cache(maxsize=8)  # making even an empty matrix takes as long as a small solve
def _no_columns(rows: int) -> sp.csc_array:
    return sp.csc_array((rows, 0))

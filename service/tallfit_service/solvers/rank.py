"""The degrees of freedom of a lasso or a relaxed fit (Tibshirani and Taylor, 2012)."""

import numpy as np

from tallfit_service.solvers.triangular import Compute, cholesky

_FLOOR = 1e-10  # a squared pivot under this share of its column is rounding
UNASKED_WORK = 4e9  # the sum of cubed sizes that a path's degrees of freedom may cost unasked


def ranks_in_use(
    cross: np.ndarray, steps: np.ndarray, needed: bool, compute: Compute
) -> np.ndarray:
    """Return the rank of each step's non-zero columns; their count, if that is dear and will do."""

    def rank(support: np.ndarray) -> int:
        matrix = cross[np.ix_(support, support)]
        cholesky(matrix, _FLOOR * matrix.diagonal(), Compute(check=compute.check))
        return int(np.count_nonzero(matrix.diagonal()))

    used = steps != 0
    counts, ever = used.sum(axis=1).astype(float), used.any(axis=0)
    starts = np.r_[True, (used[1:] != used[:-1]).any(axis=1)]  # of runs with the same columns
    if (not needed and np.sum(counts[starts] ** 3) > UNASKED_WORK) or rank(ever) == ever.sum():
        return counts
    return np.array(compute.each(rank, used[starts]), float)[np.cumsum(starts) - 1]

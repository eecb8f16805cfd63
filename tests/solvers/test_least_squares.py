import numpy as np
import pytest
from numpy.testing import assert_allclose

from tallfit_service.solvers.least_squares import LeastSquares
from tallfit_service.solvers.triangular import Compute, cholesky, retriangulate

ALIASED = [7, 200, 650]


def by_cholesky(z, compute):
    triangle = np.triu(z.T @ z)
    cholesky(triangle, 1e-10 * triangle.diagonal(), compute)
    return triangle


def by_rotations(z, compute):
    order = np.r_[5 : z.shape[1] - 1, 0:5, -1] % z.shape[1]
    matrix = np.ascontiguousarray(np.linalg.qr(z[:, order], mode="r")[:, np.argsort(order)])
    lengths = np.linalg.norm(z, axis=0)
    retriangulate(matrix, 1e-8 * lengths, 1e-12 * lengths, compute)
    return matrix


@pytest.mark.parametrize("factor", [by_cholesky, by_rotations])
@pytest.mark.parametrize("threads", [1, 3])
def test_later_collinear_columns_drop_across_panels(factor, threads):
    z = np.random.default_rng(0).normal(size=(1500, 701))
    z[:, 7], z[:, 200], z[:, 650] = 0, z[:, 2] - z[:, 199], 3 * z[:, 300]
    x, y, compute = z[:, :-1], z[:, -1], Compute(threads)
    solution = LeastSquares.of(factor(z, compute), np.linalg.norm(x, axis=0), compute)
    assert np.flatnonzero(solution.aliased).tolist() == ALIASED
    kept = np.delete(x, ALIASED, axis=1)
    slopes, rss, *_ = np.linalg.lstsq(kept, y)
    assert_allclose(np.delete(solution.slopes, ALIASED), slopes, atol=1e-12)
    assert_allclose(solution.rss, rss, rtol=1e-12)
    root = np.delete(solution.inverse, ALIASED, axis=0)
    assert_allclose(root @ root.T, np.linalg.inv(kept.T @ kept), atol=1e-14)
    assert_allclose(x @ solution.dependencies, 0, atol=1e-11)
    assert solution.dependencies.nnz == 6

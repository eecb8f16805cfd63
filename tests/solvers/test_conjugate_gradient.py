import numpy as np
import pytest
from numpy.testing import assert_allclose

from tallfit_service.errors import FailedPrecondition
from tallfit_service.solvers.conjugate_gradient import conjugate_gradient


def two_way_table(rng):
    """Both factors keep every level, so the Gram matrix is singular."""
    x = np.c_[np.eye(30)[rng.integers(30, size=600)], np.eye(8)[rng.integers(8, size=600)]]
    return x, x.T @ x


def test_singular_systems_share_each_product():
    rng = np.random.default_rng(0)
    x, gram = two_way_table(rng)
    y = rng.normal(size=(3, 600)) * [[1e-9], [0], [1e9]]
    shapes, gaps = [], []

    def times(rows):
        shapes.append(rows.shape)
        return rows @ gram

    got = conjugate_gradient(times, y @ x, lambda r: r / gram.diagonal(), report=gaps.append)
    expected = np.linalg.lstsq(x, y.T)[0].T
    for ours, theirs in zip(got @ x.T, expected @ x.T, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-8 * np.abs(theirs).max())
    assert set(shapes) == {(3, 38)}
    assert len(gaps) == len(shapes) <= 38


def test_a_start_at_the_solution_costs_one_product():
    rng = np.random.default_rng(1)
    matrix = two_way_table(rng)[1] + np.eye(38)
    solution, calls = rng.normal(size=(1, 38)), []

    def times(rows):
        calls.append(1)
        return rows @ matrix

    assert_allclose(conjugate_gradient(times, solution @ matrix, np.copy, solution), solution)
    assert len(calls) == 1


def test_running_out_of_iterations_fails():
    matrix = np.diag(np.geomspace(1, 1e6, 50))
    with pytest.raises(FailedPrecondition, match=r"after 3 iterations.*max_iterations"):
        conjugate_gradient(lambda r: r @ matrix, np.ones((1, 50)), np.copy, max_iterations=3)


def test_a_target_outside_the_range_fails():
    with pytest.raises(FailedPrecondition, match="singular"):
        conjugate_gradient(lambda r: r * [1, 0], np.array([[0.0, 1]]), np.copy)

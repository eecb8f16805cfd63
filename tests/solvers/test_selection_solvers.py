"""Selection and projection solvers, against brute force, scikit-learn and optimality conditions."""

import time
from itertools import combinations

import numpy as np
import pytest
from datasets import seeded
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import lars_path, orthogonal_mp

from tallfit_service.errors import Cancelled
from tallfit_service.solvers import greedy, incremental, projection
from tallfit_service.solvers.best_subset import best_subsets
from tallfit_service.solvers.lars import least_angle
from tallfit_service.solvers.products import Products
from tallfit_service.solvers.screening import screen
from tallfit_service.solvers.triangular import Compute

COMPUTE = Compute()
KINDS = ["tall", "wide", "levels", "copies", "ties"]
SEEDS = st.integers(0, 10**6)


def data(kind, seed, width=8):
    """Centred x and y, with x scaled."""
    random = np.random.default_rng(seed)
    rows = {"wide": width - 2, "ties": 16}.get(kind, 5 * width)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    if kind == "levels":
        x[:, :3] = np.eye(3)[random.permutation(rows) % 3]
        x[:, 3:5] = np.eye(2)[random.permutation(rows) % 2]
    if kind == "copies":
        x[:, 1], x[:, 4] = -x[:, 0], x[:, 2] + x[:, 3]
    y = x @ (random.normal(size=width) * (random.random(width) < 0.6)) + random.normal(size=rows)
    if kind == "ties":  # small integers make many correlations exactly equal
        x = random.permuted(np.tile([[1.0], [-1.0]], (8, width)), axis=0)
        y = x @ random.integers(-1, 2, width) + x[:, 0] * x[:, 1]
    return (x - x.mean(axis=0)) / x.std(axis=0), y - y.mean()


def products(x, y):
    n = len(y)
    return Products(x.T @ x / n, x.T @ y / n, y @ y / n, min(x.shape[1], n - 1))


def rss(x, y, columns):
    chosen = x[:, list(columns)]
    return np.sum((y - chosen @ np.linalg.lstsq(chosen, y, rcond=1e-9)[0]) ** 2)


@seeded(100)
@given(st.sampled_from(KINDS), SEEDS, st.sampled_from([None, 2, 4]))
def test_best_subset_equals_brute_force(kind, seed, size):
    x, y = data(kind, seed)
    found = best_subsets(products(x, y), size, 1, np.inf, COMPUTE)
    assert found.proven
    got = [y @ y, *(rss(x, y, subsets[0]) for subsets in found.columns)]
    for k in range(1, (size or 8) + 1):
        least = min(rss(x, y, columns) for columns in combinations(range(8), k))
        assert_allclose(got[min(k, len(got) - 1)], least, rtol=1e-9, atol=1e-9)


@seeded(10)
@given(SEEDS)
def test_the_best_few_of_each_size_equal_brute_force(seed):
    x, y = data("tall", seed, 10)
    found = best_subsets(products(x, y), None, 4, np.inf, COMPUTE)
    assert len(found.columns) == 10
    for k, (subsets, shares) in enumerate(zip(found.columns, found.unexplained, strict=True), 1):
        best = sorted(combinations(range(10), k), key=lambda columns: rss(x, y, columns))[:4]
        assert list(map(tuple, subsets)) == best
        assert_allclose(shares * (y @ y), [rss(x, y, columns) for columns in best])


def test_a_search_out_of_time_is_unproven_but_no_worse_than_forward():
    x, y = data("tall", 0, 120)
    found = best_subsets(products(x, y), None, 1, time.monotonic(), COMPUTE)
    effects = greedy.forward(products(x, y), None, COMPUTE).effects
    assert not found.proven
    assert (np.ravel(found.unexplained) <= 1 - np.cumsum(effects**2) / y.var() + 1e-12).all()


def test_a_search_can_be_cancelled():
    checks = iter(range(3))

    def check():
        if next(checks, None) is None:
            raise Cancelled("stop")

    with pytest.raises(Cancelled):
        best_subsets(products(*data("tall", 0, 120)), None, 1, np.inf, Compute(1, check))


@seeded(60)
@given(st.sampled_from(KINDS), SEEDS)
def test_each_greedy_step_is_the_best_one(kind, seed):
    x, y = data(kind, seed)
    ahead = greedy.forward(products(x, y), None, COMPUTE)
    back = greedy.backward(products(x, y), COMPUTE)
    for nested in (ahead, back):
        errors = ((y - nested.coefficients(8) @ x.T) ** 2).sum(axis=1)
        assert_allclose(errors[-1], rss(x, y, range(8)), atol=1e-8)
        for k in range(len(nested.order)):
            if nested is ahead:
                options, got = [[*nested.order[:k], j] for j in range(8)], errors[k + 1]
            else:
                options, got = combinations(nested.order[: k + 1], k), errors[k]
            assert_allclose(got, min(rss(x, y, columns) for columns in options), atol=1e-8)


def test_matching_pursuit_matches_scikit_learn():
    x, y = data("wide", 1, 30)
    path = greedy.matching_pursuit(products(x, y), 12, COMPUTE).coefficients(30)
    expected = orthogonal_mp(x, y, n_nonzero_coefs=12, return_path=True)
    assert_allclose(path[1:], expected.T, atol=1e-10)


def test_the_lasso_path_matches_scikit_learn():
    x, y = data("tall", 2, 40)
    knots = least_angle(products(x, y), "lasso", COMPUTE)
    penalties, _, path = lars_path(x, y, method="lasso")
    assert_allclose(knots.penalties, penalties, atol=1e-10)
    assert_allclose(knots.coefficients, path.T, atol=1e-9)


@seeded(600)
@given(
    st.sampled_from(KINDS),
    SEEDS,
    st.sampled_from(["lar", "lasso", "stagewise"]),
    st.sampled_from([8, 25]),
)
def test_lars_keeps_its_conditions_under_ties_and_collinearity(kind, seed, variant, width):
    x, y = data(kind, seed, width)
    knots = least_angle(products(x, y), variant, COMPUTE)
    assert knots.penalties[-1] == 0 and (np.diff(knots.penalties) < 0).all()
    middles = (knots.penalties[1:] + knots.penalties[:-1]) / 2
    changes = np.diff(knots.coefficients, axis=0)
    for penalty, b, change in zip(middles, knots.at(middles), changes, strict=True):
        inner = x.T @ (y - x @ b) / len(y)
        assert np.abs(inner).max() <= penalty + 1e-8
        signs = {"lar": inner * (b != 0), "lasso": b, "stagewise": change}[variant]
        moving = np.abs(signs) > 1e-9
        assert_allclose(inner[moving], penalty * np.sign(signs[moving]), atol=1e-8)
    assert_allclose(x.T @ (y - x @ knots.coefficients[-1]), 0, atol=1e-7)


def test_small_stagewise_steps_follow_the_lars_variant():
    x, y = data("tall", 3)
    moves = incremental.stagewise_moves(products(x, y), 1e-4, 10**7, COMPUTE)
    path = incremental.stagewise_path(moves, incremental.stagewise_stops(moves), 1e-4, 8)
    penalties = np.abs((y - path @ x.T) @ x).max(axis=1) / len(y)
    limit = least_angle(products(x, y), "stagewise", COMPUTE).at(penalties)
    assert_allclose(path, limit, atol=2e-3)  # some steps of 1e-4


@pytest.mark.parametrize(("kind", "width"), [("levels", 8), ("wide", 110)])
def test_bregman_is_the_plain_iteration_on_the_rows(kind, width):
    x, y = data(kind, 4, width)
    step, stops = incremental.bregman_schedule(products(x, y), None)
    path = incremental.bregman_path(products(x, y), step, stops[:60], COMPUTE)[1]
    damping, dual, expected = len(y) / step / np.linalg.norm(x, 2) ** 2, 0, [np.zeros(width)]
    for _ in range(int(stops[59])):
        dual = dual + step * x.T @ (y - x @ expected[-1]) / len(y)
        expected.append(damping * np.sign(dual) * np.maximum(np.abs(dual) - 1, 0))
    assert path[-1].any()
    assert_allclose(path, np.array(expected)[stops[:60].astype(int)], atol=1e-7)


@pytest.mark.parametrize("kind", ["tall", "wide", "levels", "copies"])
def test_projections_match_scikit_learn_and_end_at_least_squares(kind):
    x, y = data(kind, 5)
    pcr = projection.principal_components(products(x, y), None, COMPUTE)
    pls = projection.partial_least_squares(products(x, y), None, COMPUTE)
    pca, peer = PCA(3).fit(x), PLSRegression(3, scale=False).fit(x, y)
    assert_allclose(np.abs(pcr.loadings[:3] @ pca.components_.T), np.eye(3), atol=1e-9)  # any sign
    assert_allclose(pcr.shares(products(x, y))[0][:3], pca.explained_variance_ratio_)
    assert_allclose(pls.coefficients()[3], peer.coef_[0], atol=1e-9)
    assert_allclose(np.abs(pls.loadings[:3]), np.abs(peer.x_loadings_.T), atol=1e-9)
    assert len(pcr.slopes) == np.linalg.matrix_rank(x) >= len(pls.slopes)
    for found in (pcr, pls):
        assert_allclose(found.coefficients()[-1], np.linalg.pinv(x, 1e-9) @ y, atol=1e-8)


def test_screening_drops_the_later_of_a_pair_and_then_keeps_the_strongest():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 2000))
    x, y = np.c_[a, -50 * (a + 0.1 * b), c, 1e-3 * d, b], a + 0.2 * c + 2 * d

    def kept(correlation=None, top=None):
        return list(np.flatnonzero(screen(x.T @ x, x.T @ y, correlation=correlation, top=top)))

    assert kept(correlation=0.9) == [0, 2, 3, 4]
    assert kept(top=3) == [0, 1, 3]
    assert kept(correlation=0.9, top=3) == [0, 2, 3]

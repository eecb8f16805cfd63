"""Coordinate descent, against the definition of a minimum and against a general solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import lasso_path

from tallfit_service.errors import Cancelled, FailedPrecondition
from tallfit_service.solvers.curvature import Curvature
from tallfit_service.solvers.descent import Descent
from tallfit_service.solvers.face import degrees_of_freedom
from tallfit_service.solvers.penalties import Kind, Penalty
from tallfit_service.solvers.ridge import Ridge
from tallfit_service.solvers.triangular import Compute

PENALTIES = {
    "lasso": (Kind.ELASTIC_NET, 1.0),
    "net": (Kind.ELASTIC_NET, 0.4),
    "ridge": (Kind.ELASTIC_NET, 0.0),
    "l2": (Kind.GROUP_L2, 1.0),
    "linf": (Kind.GROUP_LINF, 1.0),
    "scad": (Kind.SCAD, 3.7),
    "mcp": (Kind.MCP, 3.0),
    "root": (Kind.BRIDGE, 0.5),
    "near one": (Kind.BRIDGE, 1.3),
    "cube": (Kind.BRIDGE, 3.0),
}


def loss_of(descent, b):
    return b @ (descent.matrix.dense() @ b / 2 - descent.target)


def correlated(rows=100, columns=12):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    return x, x[:, :5] @ [2, -1, 1, 0.5, -2] + random.normal(size=rows)


def powers():
    random = np.random.default_rng(0)
    x = random.uniform(size=300)
    return x[:, None] ** np.r_[1:12, 1], np.sin(9 * x) + random.normal(0, 0.1, 300)


def indicators(rows=2_000, levels=(4, 5)):
    random = np.random.default_rng(0)
    a, b = (random.zipf(1.2, rows) % size for size in levels)
    cells = [np.unique(codes, return_inverse=True)[1] for codes in (a, b, a * levels[1] + b)]
    x = sp.hstack([sp.csr_array((np.ones(rows), (np.arange(rows), c))) for c in cells], "csr")
    return x, x @ random.normal(size=x.shape[1]) + random.normal(size=rows)


def mixed_units():
    x, y = correlated()
    return x * 10.0 ** np.linspace(-2, 3, 12), y


DATA = [correlated, lambda: correlated(10, 30), powers, indicators, mixed_units]


def descent_of(x, y, name, **changes):
    n, p = x.shape
    matrix = Curvature(x.T @ x / n, x.mean(axis=0))
    fields = {"factors": np.ones(p), "signs": np.zeros(p), "groups": np.arange(p) % 4} | changes
    return Descent(matrix, x.T @ (y - y.mean()) / n, Penalty(*PENALTIES[name], **fields))


def cost(penalty, strength, b):
    """The penalty, from its textbook definition."""
    w, t, shape = strength * penalty.factors, np.abs(b), penalty.shape
    if penalty.is_grouped:
        order = 2 if penalty.kind == Kind.GROUP_L2 else np.inf
        groups = [penalty.groups == g for g in set(penalty.groups)]
        return sum(w[g][0] * np.linalg.norm(b[g], order) for g in groups)
    if penalty.kind == Kind.SCAD:
        middle = (2 * shape * w * t - t**2 - w**2) / (2 * (shape - 1))
        return np.select([t <= w, t <= shape * w], [w * t, middle], w**2 * (shape + 1) / 2).sum()
    if penalty.kind == Kind.MCP:
        return np.where(t <= shape * w, w * t - t**2 / (2 * shape), shape * w**2 / 2).sum()
    return w @ (t**shape if penalty.kind == Kind.BRIDGE else shape * t + (1 - shape) * t**2 / 2)


def assert_no_descent(descent, strength, b):
    """No small move of one column, or of a whole group, lowers the objective."""
    penalty, pull, roots = descent.penalty, descent.pull(b), descent.matrix.roots
    moves = [
        np.diag(1 / roots),
        [np.sign(b) * (penalty.groups == g) / roots.max() for g in range(4)],
    ]
    moves.append([pull * (penalty.groups == g) / roots.max() ** 2 for g in range(4)])
    now = cost(penalty, strength, b)
    assert_allclose(penalty.value(strength, b), now, rtol=1e-12)
    for move in 1e-6 * np.concatenate([*moves, -np.concatenate(moves)]):
        if (penalty.signs * (b + move) >= 0).all():
            loss = move @ (descent.matrix.times(move) / 2 - pull)
            if penalty.kind in (Kind.SCAD, Kind.MCP):  # their concavity is of second order
                loss += move @ move / (2 * (penalty.shape - 1))
            assert loss + cost(penalty, strength, b + move) - now > -1e-13 * (1 + now)


@pytest.mark.parametrize("data", DATA, ids=["tall", "wide", "powers", "indicators", "units"])
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("constrained", [False, True], ids=["free", "signed"])
def test_every_step_is_stationary(data, name, constrained):
    x, y = data()
    place, changes = np.arange(x.shape[1]), {}
    if constrained:
        changes = {"factors": place % 4 * 0.7, "signs": np.resize([1.0, 0, -1], len(place))}
    descent = descent_of(x, y, name, **changes)
    strengths = descent.largest * np.array([1, 0.5, 0.05, 1e-3, 1e-6])
    steps = descent.path(strengths)
    for strength, b in zip(strengths, steps, strict=True):
        assert (descent.penalty.signs * b >= 0).all()
        assert_no_descent(descent, strength, b)
    if descent.penalty.selects:
        penalized = descent.penalty.factors > 0
        assert not steps[0, penalized].any()
        assert descent.solve(0.99 * descent.largest)[penalized].any()


def test_linf_groups_match_a_quadratic_program():
    descent = descent_of(*correlated(), "linf")
    member = np.eye(4)[descent.penalty.groups]  # the last four variables bound each group
    bounds = np.block([[np.eye(12), member], [-np.eye(12), member]])
    found = minimize(
        lambda v: loss_of(descent, v[:12]) + 0.6 * v[12:].sum(),
        np.zeros(16),
        jac=lambda v: np.r_[-descent.pull(v[:12]), np.full(4, 0.6)],
        constraints={"type": "ineq", "fun": lambda v: bounds @ v, "jac": lambda v: bounds},
        method="SLSQP",
        tol=1e-15,
    )
    assert_allclose(descent.solve(0.6), found.x[:12], atol=1e-6)


@pytest.mark.parametrize("name", ["root", "near one", "cube"])
def test_bridge_matches_a_general_solver(name):
    descent = descent_of(*correlated(), name)
    b = descent.solve(0.2)
    used = np.eye(12)[:, b != 0]  # below 1, every support has its own minimum
    assert (b != 0).all() == (name != "root")
    found = minimize(
        lambda v: loss_of(descent, used @ v) + cost(descent.penalty, 0.2, used @ v),
        1.2 * b @ used,
        tol=1e-12,
    )
    assert_allclose(b, used @ found.x, atol=1e-5)


def test_working_sets_give_the_path_of_scikit_learn():
    x, y = correlated(80, 600)
    descent = descent_of(x, y, "lasso")
    strengths = descent.largest * np.geomspace(1, 0.02, 15)
    centred = x - x.mean(axis=0), y - y.mean()
    expected = lasso_path(*centred, alphas=strengths, tol=1e-13, max_iter=100_000)[1]
    assert_allclose(descent.path(strengths), expected.T, atol=1e-7)


@pytest.mark.parametrize("name", ["lasso", "l2", "linf"])
def test_a_singular_sparse_matrix_converges_in_few_sweeps(name):
    x, y = indicators(20_000, (30, 40))
    descent = descent_of(x, y, name)
    descent = Descent(descent.matrix, descent.target, descent.penalty, max_sweeps=2_000)
    strength = 1e-5 * descent.largest
    b = descent.solve(strength)
    assert np.count_nonzero(b) > 600  # enough for conjugate gradients
    assert descent.penalty.violations(strength, b, descent.pull(b)).max() < 1e-9
    assert_no_descent(descent, strength, b)


@pytest.mark.parametrize("name", ["net", "l2", "linf", "cube"])
def test_degrees_of_freedom_are_the_divergence(name):
    x, y = correlated(30)
    descent, centred = descent_of(x, y, name), x - x.mean(axis=0)
    b = descent.solve(0.5)
    nudged = [descent_of(x, y + 1e-4 * e, name).solve(0.5, b) for e in np.eye(30)]
    expected = np.sum(centred * (nudged - b)) / 1e-4
    assert_allclose(degrees_of_freedom(descent.matrix, descent.penalty, 0.5, b), expected, 1e-3)


@pytest.mark.parametrize("data", [correlated, indicators, mixed_units])
@pytest.mark.parametrize("count", [1, 20])
def test_ridge_matches_least_squares_on_added_rows(data, count):
    x, y = data()
    x = sp.csr_array(x).toarray()
    x, factors = (x - x.mean(axis=0)) / len(x) ** 0.5, np.r_[np.zeros(4), 1 : x.shape[1] - 3]
    strengths = np.geomspace(0.1, 1e-4, count)
    steps, traces = Ridge(x.T @ x, x.T @ y, factors, Compute()).path(strengths)
    for strength, b, trace in zip(strengths, steps, traces, strict=True):
        stacked = np.vstack([x, np.diag(np.sqrt(strength * factors))])
        inverse = np.linalg.pinv(stacked, 1e-12)[:, : len(x)]
        assert_allclose(x @ b, x @ (inverse @ y), atol=1e-7)
        assert_allclose(trace, np.sum(x * inverse.T), rtol=1e-7)


def test_it_fails_or_stops_when_it_must():
    def cancel():
        raise Cancelled("stop")

    base = descent_of(*powers(), "lasso")
    with pytest.raises(FailedPrecondition, match="did not converge in 3 sweeps"):
        Descent(base.matrix, base.target, base.penalty, max_sweeps=3).solve(1e-6)
    with pytest.raises(Cancelled):
        Descent(base.matrix, base.target, base.penalty, Compute(check=cancel)).solve(1e-6)

"""Penalized least squares from the Gram matrix, through the client."""

import numpy as np
import pandas as pd
import pytest
from datasets import refusal, shop, split, write
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import tallfit

FORMULA = "y ~ x + z + u + g + h"


@pytest.fixture(scope="module")
def frame():
    return shop().assign(fold=np.arange(400) % 5)


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(frame, 3))


def columns(frame):
    levels = [pd.get_dummies(frame[c]).rename(columns=f"{c}[{{}}]".format) for c in "gh"]
    return pd.concat([frame[["x", "z", "u"]], *levels], axis=1).astype(float)


def slopes_and_pull(model, frame, scale):
    """Return the scaled coefficients, and the loss's negative gradient in them."""
    x = columns(frame)
    b = pd.Series(model.coefficients)[x.columns]
    residuals = frame.y - model.coefficients["Intercept"] - x @ b
    assert abs(residuals.mean()) < 1e-10
    return b * scale, x.T @ residuals / len(x) / scale


@pytest.mark.parametrize("intercept", [True, False])
def test_weights_and_offset_match_scikit_learn(client, data, frame, intercept):
    options = {"penalty": 0.02, "l1_ratio": 0.6, "standardize": False}
    formula = FORMULA + ("" if intercept else " - 1")
    model = client.fit(
        data, formula, method="elastic_net", weights="w", frequency="f", offset="k", **options
    )
    x = columns(frame)
    expected = ElasticNet(0.02, l1_ratio=0.6, fit_intercept=intercept, tol=1e-14, max_iter=10**6)
    expected.fit(x, frame.y - frame.k, frame.w * frame.f)
    assert_allclose([model.coefficients[name] for name in x], expected.coef_, atol=1e-7)


def test_factors_and_signs_apply_by_term(client, data, frame):
    options = {"penalty_factors": {"u": 0, "x": 3}, "signs": {"z": "positive", "h": "negative"}}
    model = client.fit(data, FORMULA, method="lasso", penalty=0.01, standardize=False, **options)
    b, pull = slopes_and_pull(model, frame, 1.0)
    assert_allclose(pull[["x", "u"]], [0.03, 0], atol=1e-9)
    assert b["z"] == 0 and pull["z"] < -0.5
    assert b["h[east]"] == 0 and (b[["h[north]", "h[south]", "h[west]"]] < 0).all()


def test_linf_groups_share_their_penalty_among_the_largest(client, data, frame):
    model = client.fit(data, FORMULA, method="group_lasso", group_norm="linf", penalty=0.1)
    b, pull = slopes_and_pull(model, frame, columns(frame).std(ddof=0))
    b, pull = b.filter(like="h["), pull.filter(like="h[")
    largest = np.isclose(abs(b), abs(b).max(), rtol=1e-12)
    assert largest.sum() > 1 and (pull * b > 0)[largest].all()
    assert_allclose([abs(pull[largest]).sum(), abs(pull[~largest]).sum()], [0.2, 0], atol=1e-8)


@pytest.mark.parametrize("q", [0.5, 1, 1.5, 2])
def test_bridge_is_stationary(client, data, frame, q):
    model = client.fit(data, FORMULA, method="bridge", q=q, penalty=0.05)
    b, pull = slopes_and_pull(model, frame, columns(frame).std(ddof=0))
    used = b != 0
    assert used.sum() >= 3 and used.all() == (q > 1)
    assert_allclose(pull[used], (0.05 * q * np.sign(b) * abs(b) ** (q - 1))[used], atol=1e-8)


@pytest.mark.parametrize(("method", "power"), [("lasso", 1), ("ridge", 2)])
def test_a_bound_is_met_or_said_to_be_slack(client, data, method, power):
    def fit(**options):
        return client.fit(data, FORMULA, method=method, standardize=False, **options)

    tight, slack = fit(bound=0.8, signs={"u": "positive"}), fit(bound=1e3)
    assert_allclose(sum(abs(b) ** power for b in list(tight.coefficients.values())[1:]), 0.8)
    same = fit(penalty=tight.statistics["penalty"], signs={"u": "positive"})
    assert same.coefficients == pytest.approx(tight.coefficients, abs=1e-8)
    assert slack.statistics["penalty"] == 0 and "within the bound" in str(slack.notices)
    assert_allclose(slack.statistics["rss"], client.fit(data, FORMULA).statistics["rss"])


def test_l1_ratio_is_chosen_with_the_penalty(client, data, frame):
    ratios, penalties, x = [0.9, 0.1], [0.3, 0.01], columns(frame)
    options = {"l1_ratio": ratios, "penalties": penalties, "standardize": False}
    model = client.fit(data, FORMULA, method="elastic_net", fold_column="fold", **options)
    errors = dict.fromkeys([(r, p) for r in ratios for p in penalties], 0.0)
    for (ratio, penalty), fold in [(key, fold) for key in errors for fold in range(5)]:
        out = frame.fold == fold
        fit = ElasticNet(penalty, l1_ratio=ratio, tol=1e-12, max_iter=10**5)
        residuals = frame.y[out] - fit.fit(x[~out], frame.y[~out]).predict(x[out])
        errors[ratio, penalty] += residuals @ residuals / 400
    best = min(errors, key=errors.get)
    assert (model.statistics["l1_ratio"], model.statistics["penalty"]) == best
    assert_allclose(model.statistics["cv_error"], errors[best], rtol=1e-7)


METHODS = [{"method": name} for name in ("ridge", "lasso", "elastic_net", "group_lasso", "mcp")]
METHODS += [{"method": "bridge", "q": q} for q in (0.5, 3)]


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_automatic_grids_reach_least_squares_in_any_units(client, frame, tmp_path, options):
    awkward = frame.assign(y=frame.y * 1e7, z=frame.z * 1e4 + 1e12, twin=frame.x, flat=3.0)
    awkward.loc[0, "g"] = "once"  # absent from one training set
    data, formula = write(tmp_path, awkward), FORMULA + " + twin + flat"
    for standardize in (True, False):
        model = client.fit(data, formula, standardize=standardize, **options)
        least = client.fit(data, formula).statistics
        assert model.coefficients["flat"] == 0 and len(model.path) == 100
        assert model.path[0].rss > 0.98 * least["null_deviance"]
        assert model.statistics["rss"] < 1.03 * least["rss"]


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_nothing_to_fit_gives_the_mean(client, tmp_path, options):
    data = write(tmp_path, {"y": [1.0, 2, 6] * 4, "flat": [1.0] * 12, "x": np.arange(12.0)})
    assert client.fit(data, "y ~ flat", **options).coefficients == {"Intercept": 3, "flat": 0}
    assert client.fit(data, "flat ~ x", **options).coefficients == {"Intercept": 1, "x": 0}


def test_ridge_by_gcv(client, data, frame):
    x, y = columns(frame).to_numpy(), frame.y.to_numpy() - frame.y.mean()
    x, penalties, scores = x - x.mean(axis=0), np.geomspace(1, 1e-4, 12), []
    for penalty in penalties:
        hat = x @ np.linalg.solve(x.T @ x + 400 * penalty * np.eye(10), x.T)
        scores.append(np.mean((y - hat @ y) ** 2) / (1 - (np.trace(hat) + 1) / 400) ** 2)
    options = {"penalties": list(penalties), "criterion": "gcv", "standardize": False}
    found = client.fit(data, FORMULA, method="ridge", **options).statistics
    assert_allclose([found["penalty"], found["gcv"]], [penalties[np.argmin(scores)], min(scores)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "lasso", "penalty_factors": {"log(x)": 0}}, "no term 'log(x)'"),
        ({"method": "lasso", "signs": {"zz": "positive"}}, "Did you mean 'z'"),
        ({"method": "ridge", "penalty_factors": dict.fromkeys("xzugh", 0)}, "use ols"),
        ({"method": "scad", "gamma": 2}, "above 2"),
        ({"method": "bridge"}, "needs q"),
        ({"method": "mcp", "memory_budget": 1_000}, "Gram matrix"),
        ({"method": "lasso", "route": "gram", "memory_budget": 1_000}, "limit"),
    ],
)
def test_refusals(client, data, options, words):
    assert words in refusal(client.fit, data, FORMULA, **options)


def test_a_fit_that_does_not_converge_fails(client, data):
    with pytest.raises(tallfit.TallfitError, match="did not converge"):
        client.fit(data, FORMULA, method="lasso", penalty=1e-4, max_iterations=1)

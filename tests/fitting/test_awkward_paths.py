"""Default tuning on columns with a long tail or a wild value, and its choice of route."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import write
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance

ROWS = 1500


@pytest.mark.parametrize("method", ["ridge", "elastic_net"])
def test_a_grid_goes_on_while_a_long_tailed_column_is_still_shrunk(client, tmp_path, method):
    random = np.random.default_rng(1)
    x, z = random.normal(size=ROWS), random.lognormal(0, 3, ROWS)
    y = (random.random(ROWS) < expit(x + z - 2)).astype(float)
    data = write(tmp_path, {"y": y, "x": x, "z": z})
    model = client.fit(data, "y ~ x + z", family="binomial", method=method, folds=4)
    with np.errstate(over="ignore"):
        free = sm.Logit(y, sm.add_constant(np.c_[x, z])).fit(disp=False)
    # With two strong columns, the best penalty moves neither by as much as its sampling error.
    assert abs(model.coefficients["z"] - free.params[2]) < free.bse[2]


@pytest.mark.parametrize(
    ("family", "method", "route"),
    [
        ("gaussian", "lasso", "gram"),
        ("gaussian", "lasso", "chunked"),
        ("gaussian", "ridge", "chunked"),
        ("poisson", "lasso", None),
        ("poisson", "ridge", None),
    ],
)
def test_the_empty_model_wins_where_a_sentinel_ruins_a_fold(
    client, tmp_path, family, method, route
):
    random, folds = np.random.default_rng(0), np.arange(ROWS) % 5
    z = random.normal(size=ROWS)
    y = random.poisson(np.exp(z)).astype(float)
    z[0] = 99_999
    options = {"family": family, "method": method, "route": route, "fold_column": "fold"}
    model = client.fit(write(tmp_path, {"y": y, "z": z, "fold": folds}), "y ~ z", **options)
    means = np.array([y[folds != fold].mean() for fold in range(5)])[folds]
    expected = mean_tweedie_deviance(y, means, power=int(family == "poisson"))
    assert model.coefficients["z"] == 0
    assert model.statistics["cv_error"] == pytest.approx(expected)


@pytest.mark.parametrize("route", ["gram", "chunked"])
@pytest.mark.parametrize("method", ["lasso", "ridge"])
def test_the_empty_model_keeps_the_terms_that_have_no_penalty(client, tmp_path, method, route):
    random, folds = np.random.default_rng(0), np.arange(ROWS) % 5
    x, z, noise = random.normal(size=(3, ROWS))
    y = 0.3 * x + z + noise
    z[0] = 9_999_999
    data = write(tmp_path, {"y": y, "x": x, "z": z, "fold": folds})
    options = {"method": method, "route": route, "penalty_factors": {"x": 0}}
    model = client.fit(data, "y ~ x + z", fold_column="fold", **options)
    slope, level = np.polyfit(x, y, 1)
    assert model.coefficients == pytest.approx({"Intercept": level, "x": slope, "z": 0})
    assert model.statistics["effective_df"] == 1


@pytest.mark.parametrize("route", ["gram", "chunked"])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "lasso"},
        {"method": "lasso", "penalty_factors": {"g": 0}},
        {"method": "group_lasso", "relax": True},
    ],
    ids=str,
)
def test_a_criterion_counts_collinear_levels_once(client, tmp_path, options, route):
    random = np.random.default_rng(5)
    frame = pd.DataFrame({"x": random.normal(size=300), "g": random.choice(list("abcd"), 300)})
    frame["h"] = random.choice(["p", "q"], 300)
    y = 0.4 * frame.x + 0.6 * (frame.g == "b") + 0.3 * (frame.h == "p") + random.normal(size=300)
    data = write(tmp_path, frame.assign(y=y))
    model = client.fit(data, "y ~ x + g + h", criterion="bic", route=route, **options)
    columns = pd.get_dummies(frame).to_numpy(float)
    for step in model.path[::7]:
        effects = np.array(list(step.coefficients.values())[1:])
        assert (np.abs(effects[effects != 0]) > 1e-12).all()
        used = np.c_[np.ones(300), columns[:, effects != 0]]
        assert step.effective_df == np.linalg.matrix_rank(used) - 1


def test_a_narrow_time_is_scaled_by_its_spread_with_no_intercept(client, tmp_path):
    random = np.random.default_rng(0)
    x, time = random.normal(size=ROWS), 1.7e9 + 100 * random.random(ROWS)
    y = 3 + x + random.normal(size=ROWS)
    data = write(tmp_path, {"y": y, "x": x, "time": time})
    model = client.fit(data, "y ~ 0 + x + time", method="lasso", penalty=0.01, route="gram")
    residuals = y - np.c_[x, time] @ list(model.coefficients.values())
    assert time @ residuals / ROWS == pytest.approx(0.01 * time.std(), rel=1e-3)  # optimality


def test_few_rows_of_many_levels_are_tuned_by_passes(client, tmp_path):
    random = np.random.default_rng(0)
    data = write(tmp_path, {"y": random.normal(size=6000), "g": np.arange(6000) % 2000})
    assert client.plan(data, "y ~ C(g)", method="ridge").route == "chunked"
    assert client.plan(data, "y ~ C(g)", method="ridge", penalty=0.1).route == "gram"

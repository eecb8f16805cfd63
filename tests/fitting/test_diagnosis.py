"""Diagnostics, unequal variances and smearing."""

import numpy as np
import pytest
import statsmodels.api as sm
from datasets import assert_same_fit, matrices, reference, refusal, shop, split, write
from numpy.testing import assert_allclose
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor

FRAME = shop(1200).assign(near=lambda f: f.x + 0.1 * f.u, y=lambda f: f.x + (f.y - f.x) * f.u / 3)
FORMULA = "y ~ x + near + g + z"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(FRAME, 3), row_group_size=90)


@pytest.mark.parametrize("covariance", [None, "hc1"])
def test_collinearity(client, data, covariance):
    model, (y, x) = client.fit(data, FORMULA, covariance=covariance), matrices(FORMULA, FRAME)
    columns = x.iloc[:, 1:]
    assert list(model.vif().values()) == pytest.approx(
        [variance_inflation_factor(x, j) for j in range(1, 6)]
    )
    assert_allclose(model.correlation().to_pandas().set_index(""), columns.corr(), atol=1e-12)
    scaled = (columns - columns.mean()) / columns.std()
    assert model.condition_number() == pytest.approx(np.linalg.cond(scaled))
    assert model.standardized() == pytest.approx(
        dict(sm.OLS((y - y.mean()) / y.std(), scaled).fit().params)
    )


def test_residuals_and_influence(client, data):
    model, kept = client.fit(data, FORMULA, where="k > 1", diagnose=True), FRAME[FRAME.k > 1]
    expected = reference(FORMULA, kept)
    table = model.details("residuals")
    assert_allclose(table["residual"], np.quantile(expected.resid, table["quantile"]))
    bins = model.details("binned_residuals").to_pandas()
    chunks = np.split(
        expected.resid.to_numpy()[np.argsort(expected.fittedvalues)], bins.rows.cumsum()[:-1]
    )
    assert_allclose(bins["mean"], [chunk.mean() for chunk in chunks])
    influence = sm.OLS(expected.model.endog, expected.model.exog).fit().get_influence()
    for name, values in {
        "leverage": influence.hat_matrix_diag,
        "cooks_distance": influence.cooks_distance[0],
    }.items():
        rows, order = model.details(name).to_pandas(), np.argsort(-values)[:20]
        assert_allclose(rows[name], values[order])
        assert list(rows.file.str[-9].astype(int) * 400 + rows.row) == list(kept.index[order])
    statistic, p_value, *_ = het_breuschpagan(expected.resid, expected.model.exog)
    assert model.statistics["breusch_pagan"] == pytest.approx(statistic)
    assert model.statistics["breusch_pagan_p_value"] == pytest.approx(p_value)


def test_influence_in_a_glm(client, data):
    model = client.fit(data, "f ~ x + g", family="poisson", diagnose=True)
    influence = sm.GLM(*matrices("f ~ x + g", FRAME), sm.families.Poisson()).fit().get_influence()
    assert_allclose(
        model.details("cooks_distance")["cooks_distance"],
        np.sort(influence.cooks_distance[0])[:-21:-1],
        1e-5,
    )


def test_feasible_weighted_least_squares(client, tmp_path):
    holed = FRAME.assign(u=FRAME.u.where(FRAME.index >= 10))
    model, frame = (
        client.fit(write(tmp_path, *split(holed, 3)), "y ~ x + g", variance="log(u) + h"),
        FRAME[10:],
    )
    z = matrices("y ~ log(u) + h", frame)[1]
    gamma = sm.families.Gamma(sm.families.links.Log())
    variances = sm.GLM(reference("y ~ x + g", frame).resid ** 2, z, gamma).fit(tol=1e-14).mu
    expected = reference("y ~ x + g", frame, 1 / variances)
    assert_same_fit(model, expected, rtol=1e-6)
    got = model.predict(frame, interval="prediction")
    assert_allclose(
        np.c_[got["lower"], got["upper"]], expected.get_prediction().conf_int(obs=True), atol=1e-6
    )
    assert model.details("variance")["estimate"][1].as_py() == pytest.approx(2, abs=0.3)
    assert model.predict({"x": [1.0], "g": ["red"]})["prediction"].null_count == 0


def test_smearing(client, data):
    model, expected = client.fit(data, "log(u) ~ near + g"), reference("log(u) ~ near + g", FRAME)
    got = model.predict(FRAME, scale="original", interval="prediction")
    assert_allclose(
        got["prediction"], np.exp(expected.fittedvalues) * np.exp(expected.resid).mean()
    )
    assert_allclose(got["upper"], np.exp(expected.get_prediction().conf_int(obs=True)[:, 1]))
    assert "log(y)" in refusal(client.fit(data, "u ~ x").predict, FRAME, scale="original")


def test_a_level_of_one_row_does_not_take_over_the_weights(client, tmp_path):
    lone = client.fit(
        write(tmp_path / "a", FRAME, FRAME[:1].assign(g="teal")), "y ~ x + g", variance="g"
    )
    rest = client.fit(write(tmp_path / "b", FRAME), "y ~ x + g", variance="g")
    assert lone.coefficients.pop("g[T.teal]") is not None
    assert lone.coefficients == pytest.approx(rest.coefficients)
    for terms in ("y", "x | g", "0 + x", "."):
        assert "must list its terms" in refusal(client.fit, tmp_path / "b", "y ~ x", variance=terms)


def test_the_original_scale_follows_each_rows_variance(client, tmp_path):
    random = np.random.default_rng(0)
    x = random.random(40_000)
    data = write(
        tmp_path, {"x": x, "y": np.exp(x + np.exp(1.7 * x - 1.5) * random.normal(size=len(x)))}
    )
    got = client.fit(data, "log(y) ~ x", variance="x").predict({"x": [0.0, 1.0]}, scale="original")
    assert_allclose(got["prediction"], np.exp([np.exp(-3) / 2, 1 + np.exp(0.4) / 2]), rtol=0.04)


def test_an_offset_does_not_move_the_bins(client, data):
    plain, moved = (
        client.fit(data, "y ~ x", diagnose=True, offset=o) for o in (None, "100 + 0 * x")
    )
    assert moved.details("binned_residuals")["rows"] == plain.details("binned_residuals")["rows"]

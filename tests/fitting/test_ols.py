import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import assert_same_fit, matrices, reference, refusal, shop, split, write
from numpy.testing import assert_allclose

FRAME, FORMULA = shop(), "y ~ x * g + z + h"


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + z - 1"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_statistics(client, tmp_path, formula, weights):
    model = client.fit(write(tmp_path, *split(FRAME, 3)), formula, weights=weights)
    fit = reference(formula, FRAME, FRAME.w if weights else 1.0)
    assert_same_fit(model, fit)
    assert_allclose(list(model.p_values.values()), fit.pvalues, rtol=1e-8)
    assert_allclose(list(model.confidence_intervals(0.9).values()), fit.conf_int(0.1), rtol=1e-9)
    assert_allclose(model.covariance(), fit.cov_params(), rtol=1e-8, atol=1e-15)
    expected = {
        "rows": 400, "df_residual": fit.df_resid, "rss": fit.ssr, "sigma": fit.scale**0.5,
        "r_squared": fit.rsquared, "adjusted_r_squared": fit.rsquared_adj,
        "f_statistic": fit.fvalue, "f_p_value": fit.f_pvalue, "log_likelihood": fit.llf,
        "aic": fit.aic + 2, "bic": fit.bic + np.log(400),  # R counts sigma as a parameter
    }  # fmt: skip
    assert {name: model.statistics[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_frequencies_equal_repeated_rows(client, tmp_path):
    frame, formula = FRAME.assign(f=FRAME.f - 1), "y ~ scale(x) * g"
    counted = client.fit(write(tmp_path / "a", frame), formula, weights="w", frequency="f")
    repeated = frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True)
    assert_same_fit(counted, reference(formula, repeated, repeated.w))
    spelt_out = client.fit(write(tmp_path / "b", repeated), formula, weights="w")
    assert counted.statistics == pytest.approx(spelt_out.statistics, rel=1e-10)


def test_a_row_of_weight_zero_counts_for_nothing(client, tmp_path):
    ignored = FRAME[:3].assign(w=0.0, g="only here", x=np.inf)
    model = client.fit(write(tmp_path, ignored, FRAME), FORMULA, weights="w")
    assert_same_fit(model, reference(FORMULA, FRAME, FRAME.w))


def test_bad_weights(client, tmp_path):
    write(tmp_path, FRAME)
    assert "negative" in refusal(client.fit, tmp_path, FORMULA, weights="x")
    assert "whole number" in refusal(client.fit, tmp_path, FORMULA, frequency="w")


def test_offset(client, tmp_path):
    model = client.fit(write(tmp_path, FRAME), FORMULA, offset="log(u)")
    expected = reference(FORMULA, FRAME.assign(y=FRAME.y - np.log(FRAME.u)))
    assert_same_fit(model, expected)
    assert_allclose(model.predict(FRAME)["prediction"], expected.fittedvalues + np.log(FRAME.u))


def later_collinear(x):
    """Find what R's lm drops: each column that adds nothing to the rank of those before it."""
    scaled = (x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)).to_numpy()
    ranks = [0] + [np.linalg.matrix_rank(scaled[:, : j + 1], 1e-9) for j in range(x.shape[1])]
    return list(x.columns[np.diff(ranks) == 0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + total + tenth + u",
        "y ~ by_level + h + x",
        "y ~ h + by_level + x",
        "y ~ h + coast + g",
        "y ~ coast * h",
        "y ~ lonely * x",
        "y ~ 0 + g + tenth + x",
        "y ~ tiny + huge + I(tiny + huge / 1e24)",
    ],
)
def test_later_collinear_columns_are_aliased(client, tmp_path, formula):
    frame = FRAME.assign(
        total=FRAME.x + FRAME.z,
        tenth=0.1,
        by_level=FRAME.h.map({"north": 0.3, "south": 1.7, "east": 0.1, "west": -2.2}),
        coast=np.where(FRAME.h.isin(["east", "west"]), "yes", "no"),
        lonely=["single", *FRAME.g[1:]],
        tiny=FRAME.x * 1e-12,
        huge=FRAME.z * 1e12,
    )
    model, (y, x) = (
        client.fit(write(tmp_path, *split(frame, 3)), formula, weights="w"),
        matrices(formula, frame),
    )
    aliased = later_collinear(x)
    assert aliased
    assert [name for name, value in model.coefficients.items() if value is None] == aliased
    assert aliased[0] in model.notices[-1]
    oracle = sm.WLS(y, x.drop(columns=aliased), frame.w)
    oracle.df_resid = len(y) - oracle.exog.shape[1]  # its own count of the rank depends on units
    expected = oracle.fit(method="qr")
    assert_same_fit(model, expected)
    assert_allclose(model.predict(frame)["prediction"], expected.fittedvalues, rtol=1e-8)


def test_a_total_rounded_to_float32_is_aliased(client, tmp_path):
    parts = FRAME[["x", "z"]].astype("float32") + 100
    frame = parts.assign(total=parts.x + parts.z, y=FRAME.y)
    assert client.fit(write(tmp_path, frame), "y ~ .").coefficients["total"] is None


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_no_more_rows_than_columns(client, tmp_path, rows):
    model = client.fit(write(tmp_path, FRAME[:rows]), "y ~ x + z + u + w")
    assert (model.statistics["rank"], model.statistics["df_residual"]) == (rows, 0)
    assert set(model.standard_errors.values()) == {None}
    assert_allclose(model.predict(FRAME[:rows])["prediction"], FRAME.y[:rows])


def test_a_constant_response(client, tmp_path):
    model = client.fit(write(tmp_path, FRAME.assign(y=0.1)), "y ~ x + g")
    assert list(model.coefficients.values()) == [0.1, 0, 0, 0]
    assert model.statistics["rss"] == 0


def test_thousands_of_levels(client, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": np.arange(30_000) % 4500, "x": random.normal(size=30_000)})
    frame["y"] = frame.x + np.sin(frame.a) + random.normal(size=30_000)
    model = client.fit(write(tmp_path, frame), "y ~ x + C(a)")
    within = frame[["x", "y"]] - frame.groupby("a").transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    error = np.sqrt(
        np.sum((within.y - slope * within.x) ** 2) / (30_000 - 4501) / (within.x @ within.x)
    )
    assert_allclose([model.coefficients["x"], model.standard_errors["x"]], [slope, error], 1e-10)
    message = refusal(client.fit, tmp_path, "y ~ x + C(a)", memory_budget="8MB")
    assert "C(a) has at least 4,500 levels" in message
    assert "1,000 columns" in message


def test_too_many_numbers_saved_as_text_get_the_better_message(client, tmp_path):
    write(tmp_path, {"price": [f"{i / 7:.3f}" for i in range(40_000)], "y": np.ones(40_000)})
    assert "number(price)" in refusal(client.fit, tmp_path, "y ~ price")


def test_an_integer_that_looks_like_an_id_gets_a_notice(client, tmp_path):
    write(tmp_path, FRAME.assign(shop_id=FRAME.k, paid=FRAME.f))
    (notice,) = client.fit(tmp_path, "y ~ shop_id + paid").notices
    assert "C(shop_id)" in notice

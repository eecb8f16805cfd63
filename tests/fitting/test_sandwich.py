"""Robust and clustered errors, against statsmodels and pyfixest."""

import numpy as np
import pyfixest
import pytest
import statsmodels.api as sm
from datasets import assert_same_fit, matrices, refusal, shop, split, write
from numpy.testing import assert_allclose

import tallfit

random = np.random.default_rng(1)
FRAME = shop(900).assign(
    firm=random.integers(0, 60, 900), week=random.choice([*"abcdefghijklmnopqrstuvwxyz"], 900)
)
FRAME["y"] += FRAME.x * random.normal(size=900) + np.sin(FRAME.firm) + FRAME.week.map(ord) % 3
FRAME["won"] = (FRAME.y > 1).astype(int)
FORMULA = "y ~ x * g + z + h"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(FRAME, 4))


def weighted(formula, frame=FRAME):
    """statsmodels' leverage ignores weights, so scale the rows by hand."""
    y, x = matrices(formula, frame)
    return sm.OLS(
        y * np.sqrt(frame.w), x.mul(np.sqrt(frame.w), axis=0), hasconst="0 +" not in formula
    )


@pytest.mark.parametrize("kind", ["hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + z", "y ~ 0 + g + x"])
def test_robust_errors(client, data, kind, formula):
    model = client.fit(data, formula, weights="w", covariance=kind)
    expected = weighted(formula).fit(cov_type=kind.upper(), use_t=True)
    assert_same_fit(model, expected)
    assert_allclose(model.covariance(), expected.cov_params(), rtol=1e-8, atol=1e-14)
    assert_allclose(list(model.p_values.values()), expected.pvalues, rtol=1e-7)
    got = model.predict(FRAME[:5], interval="confidence")
    bounds = expected.get_prediction(matrices(formula, FRAME)[1][:5]).conf_int()
    assert_allclose(np.c_[got["lower"], got["upper"]], bounds, rtol=1e-9)


def test_f_and_anova_use_the_fits_covariance(client, data):
    model = client.fit(data, FORMULA, weights="w", cluster="firm")
    expected = weighted(FORMULA).fit(
        cov_type="cluster", cov_kwds={"groups": FRAME.firm}, use_t=True
    )
    assert_same_fit(model, expected)
    overall = expected.f_test(np.eye(10)[1:])
    assert (model.statistics["f_statistic"], model.statistics["f_p_value"]) == pytest.approx(
        (overall.fvalue, overall.pvalue)
    )
    effects = np.linalg.qr(expected.model.exog, mode="r")  # its rows are the sequential contrasts
    for term, rows in {"g": [2, 3], "h": [5, 6, 7], "x:g": [8, 9]}.items():
        test, row = expected.f_test(effects[rows]), model.anova()[term]
        assert (row.statistic, row.p_value) == pytest.approx((test.fvalue, test.pvalue))


@pytest.mark.parametrize("options", [{"covariance": "hc3"}, {"cluster": "firm"}])
def test_frequencies_equal_repeated_rows(client, data, tmp_path, options):
    repeated = write(tmp_path, FRAME.loc[FRAME.index.repeat(FRAME.f)].reset_index(drop=True))
    counted = client.fit(data, FORMULA, weights="w", frequency="f", **options)
    assert counted.standard_errors == pytest.approx(
        client.fit(repeated, FORMULA, weights="w", **options).standard_errors
    )


@pytest.mark.parametrize("budget", [None, 4000], ids=["whole", "partitioned"])
def test_two_way_clusters(client, data, budget):
    model = client.fit(
        data, "y ~ x + z + g", weights="w", cluster=["firm", "week"], memory_budget=budget
    )
    expected = pyfixest.feols("y ~ x + z + g", FRAME, weights="w", vcov={"CRV1": "firm+week"})
    assert model.statistics["clusters"] == 26
    for name in ("Intercept", "x", "z"):
        assert model.standard_errors[name] == pytest.approx(expected.se()[name], rel=1e-9)
        assert model.p_values[name] == pytest.approx(expected.pvalue()[name], rel=1e-6)


def test_an_indefinite_two_way_covariance_loses_its_negative_eigenvalues(client, data):
    model = client.fit(data, "y ~ x + week", cluster=["firm", "week"])
    values, vectors = np.linalg.eigh(
        pyfixest.feols("y ~ x + week", FRAME, vcov={"CRV1": "firm+week"})._vcov
    )
    assert values[0] < 0
    assert_allclose(model.covariance(), vectors * np.maximum(values, 0) @ vectors.T, atol=1e-9)
    assert "negative eigenvalues" in model.notices[-1]


@pytest.mark.parametrize("options", [{"covariance": "hc3"}, {"cluster": "firm"}])
def test_ill_conditioned_columns_keep_their_digits(client, tmp_path, options):
    data = write(tmp_path, FRAME.assign(far=FRAME.x + 3000))
    near = client.fit(data, "y ~ g + poly(x, 3, raw=True)", **options)
    far = client.fit(data, "y ~ g + poly(far, 3, raw=True)", **options)
    assert list(far.standard_errors.values())[-1] == pytest.approx(
        list(near.standard_errors.values())[-1], rel=1e-6
    )


@pytest.mark.parametrize("kind", ["hc0", "hc3"])
def test_logistic(client, data, kind):
    y, x = matrices("won ~ x + g", FRAME)
    mean = sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-13).mu
    x, weights = x.to_numpy(), mean * (1 - mean)
    bread = np.linalg.inv(x.T * weights @ x)
    scores = (y - mean).to_numpy() / (1 - (kind == "hc3") * weights * np.sum(x @ bread * x, axis=1))
    model = client.fit(data, "won ~ x + g", family="binomial", covariance=kind)
    assert_allclose(model.covariance(), bread @ (x.T * scores**2 @ x) @ bread, rtol=1e-5)


def test_too_few_clusters(client, data):
    assert "two clusters" in refusal(client.fit, data, "y ~ x", cluster="g", where="g == 'red'")
    model = client.fit(data, FORMULA, cluster="g")
    assert "f_statistic" not in model.statistics
    with pytest.raises(tallfit.FailedPrecondition, match="too few clusters"):
        model.test(["x", "z", "h[T.west]"])


def test_errors_that_are_only_rounding_are_not_reported(client, data):
    model = client.fit(data, "y ~ g", cluster="g")
    assert set(model.p_values.values()) == {None}
    assert model.effect("g")["red"].p_value is None
    assert "f_statistic" not in model.statistics


def test_hc3_does_not_trust_a_level_of_one_row(client, tmp_path):
    data = write(tmp_path, FRAME, FRAME[:1].assign(g="teal"))
    robust, usual = (client.fit(data, "y ~ g", covariance=kind) for kind in ("hc3", "classical"))
    name = "g[T.teal]"
    assert robust.standard_errors[name] == pytest.approx(usual.standard_errors[name], rel=0.01)

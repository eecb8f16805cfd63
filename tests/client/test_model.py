"""What the client reads from a model, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import tallfit

FORMULA = "y ~ g + x + z"  # statsmodels puts categories first


@pytest.fixture(scope="module")
def model(client, sales):
    return client.fit(sales, FORMULA)


@pytest.fixture(scope="module")
def reference(sales):
    return smf.ols(FORMULA, pd.read_parquet(sales)).fit()


def test_the_coefficient_table(model, reference):
    assert model.coefficients == pytest.approx(dict(reference.params))
    assert model.standard_errors == pytest.approx(dict(reference.bse))
    assert model.t_values == pytest.approx(dict(reference.tvalues))
    assert model.p_values == pytest.approx(dict(reference.pvalues))
    assert_allclose(list(model.confidence_intervals(0.8).values()), reference.conf_int(0.2))
    assert_allclose(model.covariance(), reference.cov_params())


def test_tests(model, reference, sales):
    wald = reference.f_test("x = 2, z = 0")
    assert model.test(["x = 2", "z = 0"]) == tallfit.FTest(
        pytest.approx(wald.fvalue), pytest.approx(wald.pvalue), 2, 295
    )
    nested = reference.compare_f_test(smf.ols("y ~ x + z", pd.read_parquet(sales)).fit())
    assert model.test(terms="g").statistic == pytest.approx(nested[0])
    expected = dict(sm.stats.anova_lm(reference)["F"].dropna())
    assert {term: row.statistic for term, row in model.anova().items()} == pytest.approx(expected)


def test_the_summary(model, reference):
    lines = [line.split() for line in model.summary().splitlines()]
    x = [f"{reference.params['x']:.6g}", f"{reference.bse['x']:.6g}"]
    assert ["x", *x, f"{reference.tvalues['x']:.2f}", "<2e-16", "***"] in lines
    assert f"F-statistic: {reference.fvalue:.4g} on 4 and 295 DF" in model.summary()
    assert "... and 3 more" in model.summary(max_coefficients=2)


def test_an_aliased_coefficient_is_none(client, sales):
    model = client.fit(sales, "y ~ x + I(2 * x)")
    assert model.coefficients["I(2 * x)"] is None and model.p_values["I(2 * x)"] is None
    assert model.confidence_intervals()["I(2 * x)"] is None
    assert np.isnan(model.covariance()[2]).all()
    assert any("I(2 * x)" in notice and notice in model.summary() for notice in model.notices)


def test_revisions_and_aliases(client, sales):
    def served(reference):
        return client.predict(reference, {"x": [1.0], "z": [1.0]}).schema.metadata[b"model"]

    first = client.fit(sales, "y ~ x", name="sales")
    assert served("sales") == b"sales@1"
    client.fit(sales, "y ~ z", name="sales")
    client.set_alias("sales@1", "prod")
    assert (served("sales"), served("sales@prod")) == (b"sales@2", b"sales@1")
    assert first.predict({"x": [1.0]}).schema.metadata[b"model"] == b"sales@1"
    history = [(m.reference, m.aliases, m.inputs) for m in client.list_revisions("sales")]
    assert history == [("sales@2", [], {"z": "number"}), ("sales@1", ["prod"], {"x": "number"})]

    client.set_alias("sales", "prod")
    assert served("sales@prod") == b"sales@2"
    client.delete_model("sales")
    assert "sales" not in [model.name for model in client.list_models()]
    with pytest.raises(tallfit.NotFound):
        served("sales")


def test_relative_paths_are_the_callers(client, sales, monkeypatch):
    monkeypatch.chdir(sales.parent)
    assert client.fit("*.parquet", "y ~ x").statistics["rows"] == 300


def test_a_bad_formula_is_refused_at_once_and_bad_data_by_the_job(client, sales):
    with pytest.raises(tallfit.InvalidArgument) as caught:
        client.submit(sales, "y ~ x +")
    assert caught.value.field == "formula" and caught.value.reason
    job = client.submit(sales, "y ~ nothing")
    with pytest.raises(tallfit.InvalidArgument, match="nothing"):
        job.wait()
    assert client.get_job(job.name).state == "failed"


@pytest.mark.parametrize("timeout", [float("inf"), 1e10])
def test_an_endless_timeout_waits(client, sales, timeout):
    assert client.submit(sales, "y ~ x").wait(timeout).statistics["rows"] == 300


def test_an_argument_of_the_wrong_kind_is_named(client, model, sales, tmp_path):
    calls = {
        "address": lambda: tallfit.connect(None),
        "cache": lambda: client.plan(sales, "y ~ x", cache=pd.Series([True, False])),
        "limit": lambda: client.list_jobs(-1),
        "model": lambda: client.predict(model, {"x": [1.0]}),
        "path": lambda: model.export(tmp_path / ("long" * 100)),
        "timeout": lambda: next(client.get_job(model.job).watch("5")),
    }
    for field, call in calls.items():
        with pytest.raises(tallfit.InvalidArgument) as caught:
            call()
        assert caught.value.field == field

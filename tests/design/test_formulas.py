"""Formulas through the whole service, against formulaic's model matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import assert_same_fit, matrices, reference, refusal, seeded, shop, split, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

FRAME = shop(1500)
variables = st.sampled_from(["x", "z", "g", "h", "C(k)", "b", "log(u)", "poly(w, 2, raw=True)"])
terms = st.lists(variables, min_size=1, max_size=3, unique=True).map(":".join)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(FRAME, 3))


@seeded(60)
@given(terms=st.lists(terms, min_size=1, max_size=4), intercept=st.booleans())
def test_any_terms_give_formulaics_columns(client, data, terms, intercept):
    formula = f"y ~ {int(intercept)} + {' + '.join(terms)}"
    model, expected = client.fit(data, formula), reference(formula, FRAME)
    assert_same_fit(model, expected, rtol=1e-7)
    got = model.predict(FRAME[:20], interval="prediction")
    bounds = expected.get_prediction(expected.model.exog[:20], weights=1).conf_int(obs=True)
    assert_allclose(np.c_[got["lower"], got["upper"]], bounds, rtol=1e-7, atol=1e-9)


def test_functions(client, data):
    formula = "sqrt(u) ~ log1p(w) + exp(x) + abs(x) + sin(z) + cos(z) + I(x > 0) + I(g == 'red')"
    f = FRAME
    columns = [
        np.log1p(f.w),
        np.exp(f.x),
        f.x.abs(),
        np.sin(f.z),
        np.cos(f.z),
        f.x > 0,
        f.g == "red",
    ]
    expected = sm.OLS(np.sqrt(f.u), sm.add_constant(np.column_stack(columns))).fit()
    assert_allclose(list(client.fit(data, formula).coefficients.values()), expected.params, 1e-9)


def test_center_and_scale_keep_their_training_state(client, data):
    formula = "y ~ center(z) * g + scale(log(u)) + I(scale(center(x)) ** 2)"
    model, kept = client.fit(data, formula, where="k > 1"), FRAME[FRAME.k > 1]
    expected = reference(formula, kept)
    assert_same_fit(model, expected)
    assert_allclose(model.predict(kept[:2])["prediction"], expected.fittedvalues[:2], 1e-10)


def test_reference_level(client, data):
    model = client.fit(data, "y ~ C(g, ref='red') + C(k, ref=10)")
    expected = reference("y ~ C(g, contr.treatment('red')) + C(k, contr.treatment(10))", FRAME)
    assert list(model.coefficients)[1:4:2] == ["C(g, ref='red')[T.blue]", "C(k, ref=10)[T.1]"]
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-10)
    assert "Did you mean 'red'" in refusal(client.fit, data, "y ~ C(g, ref='Red')")


def test_dot_leaves_out_the_response_and_option_columns(client, tmp_path):
    frame = FRAME[["x", "g", "w", "u", "y"]].sample(200, random_state=0)  # pandas saves this index
    frame.to_parquet(tmp_path / "a.parquet")
    model = client.fit(tmp_path, "y ~ .", weights="w", offset="log(u)")
    assert list(model.coefficients) == ["Intercept", "x", "g[T.green]", "g[T.red]"]


def test_a_prediction_needs_no_fold_column(client, data):
    model = client.fit(data, "y ~ x", method="pls", components=1, fold_column="k")
    expected = reference("y ~ x", FRAME).fittedvalues[:2]
    assert_allclose(model.predict(FRAME[["x"]][:2])["prediction"], expected, 1e-9)


def test_parts_of_time(client, tmp_path):
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 900)
    t = pd.Series(pd.to_datetime(seconds, unit="s", utc=True))
    frame = pd.DataFrame({"t": t.dt.tz_convert("Asia/Tokyo"), "y": FRAME.y[:900]})
    model = client.fit(write(tmp_path, frame), "y ~ hour(t) + C(weekday(t)) + C(month(t))")
    parts = frame.assign(a=t.dt.hour, b=t.dt.day_of_week, c=t.dt.month)
    y, x = matrices("y ~ a + C(b) + C(c)", parts)
    assert_allclose(list(model.coefficients.values()), sm.OLS(y, x).fit().params, 1e-9)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ x - nothing", "'nothing'"),
        ("y ~ np.log(u)", "Did you mean 'log'"),
        ("g ~ x", "g is text"),
        ("y ~ log(g)", "number(g)"),
        ("y ~ hour(x)", "timestamp"),
        ("y ~ y + x", "also on the right"),
        ("y ~ 0", "no term"),
        ("y ~ log(C(k))", "only stand as a term"),
        ("y ~ C(g, reff='red')", "Did you mean 'ref'"),
    ],
)
def test_bad_formulas_name_the_cause(client, data, formula, words):
    assert words in refusal(client.fit, data, formula)


@pytest.mark.parametrize(
    "term", ["log(v)", "sqrt(v)", "I(1 / v)", "e", "g:e", "number(text)", "C(log(v))"]
)
def test_the_filter_offered_for_a_value_that_is_not_finite_works(client, tmp_path, term):
    frame = FRAME[:50].assign(v=[0, -1] + [1, 2] * 24, text=["n/a"] + ["1", "2.5"] * 24 + ["3"])
    data = write(tmp_path, frame.assign(e=np.r_[np.inf, frame.x[1:]]))
    message = refusal(client.fit, data, f"y ~ {term}")
    assert "part-0.parquet" in message
    where = message.split('where="')[1].split('"')[0]
    assert 48 <= client.fit(data, f"y ~ {term}", where=where).statistics["rows"] < 50

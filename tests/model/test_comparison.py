"""Combinations, effects, nested models and adjusted p-values."""

import formulaic
import numpy as np
import pytest
import statsmodels.api as sm
from datasets import matrices, reference, refusal, shop, write
from scipy.stats import chi2
from statsmodels.stats.multitest import multipletests

import tallfit

FRAME = shop(800).assign(
    total=lambda f: f.x + f.z, y=lambda f: f.y + 10, v=lambda f: f.u.where(f.u > 2)
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), FRAME)


def test_combinations_and_their_estimability(client, data):
    model, expected = client.fit(data, "y ~ x + z + total"), reference("y ~ x + z", FRAME)
    test, got = expected.t_test([0, 1, -1]), model.estimate("x - z", level=0.9)
    assert (got.estimate, got.p_value) == pytest.approx((test.effect[0], float(test.pvalue)))
    assert [got.lower, got.upper] == pytest.approx(test.conf_int(0.1)[0])
    assert model.estimate("Intercept + x + total + 1").estimate == pytest.approx(
        expected.params[:2].sum() + 1
    )
    assert not model.estimate("x").estimable
    assert model.test("x + total = 1").p_value == pytest.approx(expected.t_test("x = 1").pvalue)


def test_drop_one(client, data):
    table, full = client.fit(data, "y ~ x + g + h").drop_one(), reference("y ~ x + g + h", FRAME)
    for term, rest in {"x": "g + h", "g": "x + h"}.items():
        smaller = reference(f"y ~ {rest}", FRAME)
        assert (table[term].statistic, table[term].p_value, table[term].df) == pytest.approx(
            full.compare_f_test(smaller)
        )
        assert table[term].sum_of_squares == pytest.approx(smaller.ssr - full.ssr)


@pytest.mark.parametrize(("ours", "theirs"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_adjusted_p_values(client, data, ours, theirs):
    model, p_values = client.fit(data, "y ~ g * h + u"), reference("y ~ g * h + u", FRAME).pvalues
    assert list(model.adjusted_p_values(ours).values()) == pytest.approx(
        multipletests(p_values[1:], method=theirs)[1]
    )
    assert list(model.adjusted_p_values(ours, "g:h").values()) == pytest.approx(
        multipletests(p_values[-6:], method=theirs)[1]
    )


def test_effects_average_over_the_covariates(client, data):
    formula = "y ~ g * z + g * h + x"
    model = client.fit(data, formula, covariance="hc1")
    y, x = matrices(formula, FRAME)
    expected = sm.OLS(y, x).fit(cov_type="HC1", use_t=True)
    base, red = mean_row(formula, "blue"), mean_row(formula, "red")
    test, got = expected.t_test(red - base), model.effect("g")
    assert list(got) == ["green", "red"]
    assert [got["red"].lower, got["red"].upper] == pytest.approx(test.conf_int()[0])
    lift = model.effect("g", relative=True)["red"]
    a, b = red @ expected.params, base @ expected.params
    gradient = red / b - base * a / b**2
    assert lift.estimate == pytest.approx(a / b - 1)
    assert lift.standard_error == pytest.approx(
        np.sqrt(gradient @ expected.cov_params() @ gradient)
    )
    assert "no category 'x'" in refusal(model.effect, "x")


def mean_row(formula, level):
    spec = formulaic.model_matrix(formula, FRAME).rhs.model_spec
    return spec.get_model_matrix(FRAME.assign(g=level)).astype(float).mean().to_numpy()


def test_a_flag_is_a_category_too(client, data):
    flag, category = (client.fit(data, f"I(y - 20) ~ {term} + x") for term in ("b", "C(b)"))
    got, expected = (model.effect("b", relative=True)["True"] for model in (flag, category))
    assert (got.estimate, got.lower) == pytest.approx((expected.estimate, expected.lower))
    assert np.sign(got.estimate) == np.sign(flag.coefficients["b"])
    assert "offset" in refusal(client.fit(data, "y ~ g", offset="u").effect, "g", relative=True)


def test_the_lift_of_a_log_model_is_a_ratio(client, data):
    expected = reference("log(y) ~ C(k) + x", FRAME)
    got = client.fit(data, "log(y) ~ C(k) + x").effect("k", relative=True)["10"]
    assert [got.lower, got.upper] == pytest.approx(np.expm1(expected.conf_int().loc["C(k)[T.10]"]))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("x", "x + g"),
        ("k + x", "x + C(k)"),
        ("x + I(x ** 2)", "poly(x, 4, raw=True)"),
        ("0 + x", "x"),
        ("x + g", "0 + g + center(x) + z"),
    ],
)
def test_nested_models(client, data, small, large):
    got = client.fit(data, f"y ~ {large}").compare(client.fit(data, f"y ~ {small}"))
    expected = reference(f"y ~ {large}", FRAME).compare_f_test(reference(f"y ~ {small}", FRAME))
    assert (got.statistic, got.p_value, got.df) == pytest.approx(expected)


def test_likelihood_ratio(client, data):
    models = [client.fit(data, formula, family="binomial") for formula in ("b ~ x", "b ~ x + h")]
    small, large = (sm.Logit(*matrices(model.formula, FRAME)).fit(disp=0).llf for model in models)
    got = models[0].compare(models[1])
    assert (got.kind, got.p_value) == (
        "likelihood_ratio",
        pytest.approx(chi2.sf(2 * (large - small), 3)),
    )


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + v", {}, "same rows"),
        ("y ~ z + g", {}, "lacks x"),
        ("y ~ 0 + center(x) + z + u", {}, "lacks an intercept"),
        ("y ~ C(x, hash=4) + z", {}, "lacks x"),
        ("y ~ x:z + x:u + g", {}, "lacks x"),
        ("u ~ x + g", {}, "response"),
        ("y ~ x + g", {"weights": "w"}, "weights"),
        ("y ~ x + g", {"method": "ridge", "penalty": 1}, "p-values"),
    ],
)
def test_models_that_cannot_be_compared(client, data, formula, options, words):
    with pytest.raises(tallfit.FailedPrecondition, match=words):
        client.fit(data, "y ~ x").compare(client.fit(data, formula, **options))


def test_as_many_rows_are_not_the_same_rows(client, tmp_path):
    data = write(tmp_path, FRAME.assign(i=np.arange(800)))
    with pytest.raises(tallfit.FailedPrecondition, match="same rows"):
        client.fit(data, "y ~ x", where="i > 0").compare(
            client.fit(data, "y ~ x + g", where="i != 1")
        )


def test_effects_do_not_follow_the_weights_of_the_fit(client, tmp_path):
    random = np.random.default_rng(0)
    x, treated = random.normal(size=40_000), random.random(40_000) < 0.5
    y = 2 * x + treated * (1 + x) + random.normal(size=len(x)) * np.exp(x)
    data = write(tmp_path, {"x": x, "g": np.where(treated, "b", "a"), "y": y})
    assert client.fit(data, "y ~ g * x", variance="x").effect("g")["b"].estimate == pytest.approx(
        1, abs=0.05
    )


def test_a_binomial_effect_is_in_the_probability(client, data):
    expected = sm.Logit(*matrices("b ~ g + z", FRAME)).fit(disp=0, tol=1e-12)
    base, red = mean_row("b ~ g + z", "blue"), mean_row("b ~ g + z", "red")
    p, q = expected.predict(np.array([base, red]))
    gradient = q * (1 - q) * red / p - q * (1 - p) * base / p
    model = client.fit(data, "b ~ g + z", family="binomial")
    assert model.effect("g")["red"].estimate == pytest.approx(q - p)
    lift = model.effect("g", relative=True)["red"]
    assert (lift.estimate, lift.standard_error) == pytest.approx(
        (q / p - 1, np.sqrt(gradient @ expected.cov_params() @ gradient)), rel=1e-5
    )


def test_there_is_no_lift_over_a_mean_of_zero(client, data):
    assert "no lift" in refusal(client.fit(data, "y ~ b - 1").effect, "b", relative=True)

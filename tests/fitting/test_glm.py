"""Unpenalized GLMs, against statsmodels and the optimality conditions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import assert_same_fit, matrices, refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy import special, stats

import tallfit

FAMILIES = {
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
    "gamma": lambda: sm.families.Gamma(sm.families.links.Log()),
}


def outcomes(family, rows=600, seed=0):
    frame, random = shop(rows, seed), np.random.default_rng(seed + 1)
    eta = 0.6 * frame.x - 0.1 * frame.z + 0.7 * (frame.g == "red") + 0.1 * frame.u
    draws = {
        "binomial": lambda: random.random(rows) < special.expit(eta),
        "poisson": lambda: random.poisson(np.exp(eta)),
        "gamma": lambda: random.gamma(2, np.exp(eta) / 2),
    }
    return frame.assign(y=np.asarray(draws[family](), float), o=0.1 * frame.u)


def glm(formula, frame, family, **options):
    model = sm.GLM(*matrices(formula, frame), FAMILIES[family](), **options)
    return model.fit(tol=1e-12, tol_criterion="params", maxiter=300)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("terms", ["x + z + g * h + g:x", "0 + g + x", "0 + x", "1"])
def test_weights_and_offsets_give_statsmodels_answers(client, tmp_path, family, terms):
    frame, formula = outcomes(family), f"y ~ {terms}"
    data = write(tmp_path, *split(frame, 3))
    model = client.fit(data, formula, family=family, weights="w", offset="o")
    options = {"var_weights": frame.w, "offset": frame.o}
    expected = glm(formula, frame, family, **options)
    assert_same_fit(model, expected, rtol=1e-6)
    assert_allclose([model.p_values[n] for n in expected.params.index], _p(expected, family), 1e-4)
    null = glm("y ~ 1", frame, family, **options).deviance
    if terms.startswith("0"):
        kind = FAMILIES[family]()
        null = kind.deviance(frame.y, kind.link.inverse(frame.o), frame.w)
    found = [model.statistics[name] for name in ("deviance", "null_deviance")]
    assert_allclose(found, [expected.deviance, null], rtol=1e-9)


def _p(expected, family):
    tail = stats.t(expected.df_resid) if family == "gamma" else stats.norm
    return 2 * tail.sf(abs(expected.tvalues))


@pytest.mark.parametrize("family", FAMILIES)
def test_frequency_repeats_rows_and_the_likelihood_is_rs(client, tmp_path, family):
    frame = outcomes(family)
    model = client.fit(write(tmp_path, frame), "y ~ x + g", family=family, frequency="f")
    long = frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True)
    expected = glm("y ~ x + g", long, family)
    assert_same_fit(model, expected, rtol=1e-6)
    likelihood, count = expected.llf, 4
    if family == "gamma":
        shape = len(long) / expected.deviance
        likelihood, count = stats.gamma.logpdf(long.y, shape, scale=expected.mu / shape).sum(), 5
        assert_allclose(model.statistics["dispersion"], expected.scale, rtol=1e-8)
    names = ["rows", "df_residual", "log_likelihood", "aic", "bic"]
    penalties = np.array([2, np.log(len(long))]) * count
    want = [len(long), len(long) - 4, likelihood, *(penalties - 2 * likelihood)]
    assert_allclose([model.statistics[name] for name in names], want, rtol=1e-10)


def test_a_rate_with_trials_is_a_binomial_count(client, tmp_path):
    frame, random = shop(), np.random.default_rng(1)
    trials = random.integers(1, 50, len(frame))
    wins = random.binomial(trials, special.expit(frame.x))
    data = write(tmp_path, frame.assign(trials=trials, wins=wins))
    model = client.fit(data, "I(wins / trials) ~ x + g", family="binomial", weights="trials")
    _, x = matrices("y ~ x + g", frame)
    expected = sm.GLM(np.c_[wins, trials - wins], x, FAMILIES["binomial"]()).fit(tol=1e-13)
    assert_same_fit(model, expected, rtol=1e-6)
    likelihood = stats.binom.logpmf(wins, trials, expected.mu).sum()
    assert_allclose(model.statistics["log_likelihood"], likelihood, rtol=1e-10)
    assert "weights" in refusal(client.fit, data, "I(wins / trials) ~ x", family="binomial")


def test_poisson_takes_costs_with_zeros_and_an_exposure(client, tmp_path):
    frame = outcomes("poisson").eval("y = 0.37 * y")
    model = client.fit(write(tmp_path, frame), "y ~ x + g", family="poisson", exposure="u")
    expected = glm("y ~ x + g", frame, "poisson", exposure=frame.u)
    assert_same_fit(model, expected, rtol=1e-6)
    assert_allclose(model.statistics["log_likelihood"], expected.llf, rtol=1e-10)
    link = model.predict(frame, scale="link")["prediction"]
    assert_allclose(np.exp(link), expected.mu, rtol=1e-8)
    assert_allclose(model.predict(frame)["prediction"], expected.mu, rtol=1e-8)


@pytest.mark.parametrize(
    ("response", "sign"),
    [("flag", 1), ("word", 1), ("C(word, ref='yes')", -1), ("C(code)", 1), ("digit", 1)],
)
def test_labels_are_coded_in_rs_order(client, tmp_path, response, sign):
    frame = outcomes("binomial").sort_values("y", ascending=False)
    frame = frame.assign(
        flag=frame.y == 1,
        word=np.where(frame.y, "yes", "no"),
        code=np.where(frame.y, 10, 2),
        digit=np.where(frame.y, "1", "0"),
    )
    model = client.fit(write(tmp_path, *split(frame, 4)), f"{response} ~ x", family="binomial")
    expected = glm("y ~ x", frame, "binomial").params
    assert_allclose(list(model.coefficients.values()), sign * expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "good", "bad"),
    [
        ("binomial", ["no", "yes"], "maybe"),
        ("binomial", [0, 1], -1),
        ("poisson", [0, 3], -2),
        ("gamma", [0.5, 2.0], 0.0),
    ],
)
def test_a_stray_value_in_the_last_file_is_named(client, tmp_path, family, good, bad):
    parts = [{"x": np.arange(21.0), "result": [*good * 10, last]} for last in (*good, bad)]
    message = refusal(client.fit, write(tmp_path, *parts), "result ~ x", family=family)
    assert "result" in message
    assert (bad if isinstance(bad, str) else f"value {bad:g}") in message


@pytest.mark.parametrize("family", FAMILIES)
def test_the_analysis_of_deviance_is_that_of_the_nested_fits(client, tmp_path, family):
    frame, terms = outcomes(family).eval("twin = 2 * x"), ["1", "x", "g", "h", "g:h"]
    data = write(tmp_path, frame)
    table = client.fit(data, "y ~ x + twin + g * h", family=family, offset="o").anova()
    fits = [glm("y ~ " + "+".join(terms[:k]), frame, family, offset=frame.o) for k in range(1, 6)]
    falls, dfs = -np.diff([fit.deviance for fit in fits]), np.array([1, 2, 3, 6])
    assert [(term, row.df) for term, row in table.items()] == list(zip(terms[1:], dfs, strict=True))
    assert_allclose([row.sum_of_squares for row in table.values()], falls, rtol=1e-8)
    p = stats.chi2.sf(falls, dfs)
    if family == "gamma":
        p = stats.f.sf(falls / dfs / fits[-1].scale, dfs, fits[-1].df_resid)
    assert_allclose([row.p_value for row in table.values()], p, rtol=1e-6)
    with pytest.raises(tallfit.FailedPrecondition, match="anova=True"):
        client.fit(data, "y ~ x + g", family=family, anova=False).anova()


@pytest.mark.parametrize("family", FAMILIES)
def test_huge_means_and_collinear_powers_keep_their_digits(client, tmp_path, family):
    frame = outcomes(family)
    frame = frame.assign(t=1.7e12 + frame.x, v=frame.u + 300)
    model = client.fit(
        write(tmp_path, frame), "y ~ t + v + I(v ** 2) + I(v ** 3) + g", family=family
    )
    plain = frame.assign(t=frame.t - 1.7e12)
    expected = glm("y ~ t + u + I(u ** 2) + I(u ** 3) + g", plain, family)
    for ours, theirs in [("t", "t"), ("I(v ** 3)", "I(u ** 3)")]:
        assert_allclose(model.coefficients[ours], expected.params[theirs], rtol=1e-6)
        assert_allclose(model.standard_errors[ours], expected.bse[theirs], rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_responses_of_any_size_and_spread_converge(client, tmp_path, family, unit):
    frame, random = shop(), np.random.default_rng(2)
    frame["y"] = unit * np.exp(4 * frame.x + 9 * (frame.g == "red") + 2 * random.normal(size=400))
    model = client.fit(write(tmp_path, frame), "y ~ x + g", family=family)
    y, x = matrices("y ~ x + g", frame)
    mean = np.exp(x @ list(model.coefficients.values()))
    pull, size = (y - mean, y) if family == "poisson" else (y / mean - 1, y / mean)
    assert (abs(x.T @ pull) < 1e-9 * abs(x).T @ size).all()


def test_too_few_iterations_fail(client, tmp_path):
    with pytest.raises(tallfit.FailedPrecondition, match="did not converge in 2"):
        client.fit(
            write(tmp_path, outcomes("poisson")), "y ~ x", family="poisson", max_iterations=2
        )


def test_an_exposure_given_as_an_offset_is_refused(client, tmp_path):
    data = write(tmp_path, outcomes("poisson").eval("views = 1000 * u"))
    assert "exposure" in refusal(client.fit, data, "y ~ x", family="poisson", offset="views")


def test_a_saturated_fit_has_no_deviance(client, tmp_path):
    data = write(tmp_path, {"g": ["a", "b", "c"], "y": [2, 6, 18]})
    model = client.fit(data, "y ~ g", family="poisson")
    assert_allclose(list(model.coefficients.values()), np.log([2, 3, 9]))
    assert_allclose(model.standard_errors["Intercept"], 0.5**0.5)
    assert model.statistics["deviance"] == 0


def test_a_sampled_start_and_a_small_budget_change_nothing(client, tmp_path):
    random, rows = np.random.default_rng(3), 900_000
    site = np.sort(random.integers(0, 30, rows))  # so that the sample lacks levels
    x = random.normal(size=rows)
    y = random.random(rows) < special.expit(-4 + x + np.sin(site))
    data = write(tmp_path, *split(pd.DataFrame({"site": site, "x": x, "y": y}), 3))
    fits = [
        client.fit(data, "y ~ x + C(site)", family="binomial", memory_budget=budget)
        for budget in (None, "2MB")
    ]
    assert fits[0].coefficients == fits[1].coefficients
    intercept, slope, *effects = fits[0].coefficients.values()
    residuals = y - special.expit(intercept + slope * x + np.r_[0, effects][site])
    assert_allclose([residuals @ x, *np.bincount(site, residuals)], 0, atol=1e-7)


class TestSeparation:
    @pytest.mark.parametrize(
        ("family", "level", "value"),
        [("binomial", "red", 0), ("binomial", "red", 1), ("poisson", "green", 0)],
    )
    def test_a_one_sided_level_is_set_aside(self, client, tmp_path, family, level, value):
        frame = outcomes(family)
        frame.loc[frame.g == level, "y"] = value
        model = client.fit(write(tmp_path, *split(frame, 3)), "y ~ x + g + h", family=family)
        rest = frame[frame.g != level]
        expected = glm("y ~ x + g + h", rest, family)
        assert_same_fit(model, expected, rtol=1e-6)
        assert model.coefficients[f"g[T.{level}]"] is None
        assert model.statistics["rows"] == len(rest)
        assert_allclose(model.statistics["null_deviance"], expected.null_deviance, rtol=1e-8)
        assert all(word in model.notices[0] for word in (f"g[{level}]", "penalty", "pool"))
        predictions = model.predict(frame)["prediction"].to_numpy()
        assert (np.isnan(predictions) == (frame.g == level)).all()

    def test_the_reference_moves_if_it_is_set_aside(self, client, tmp_path):
        frame = outcomes("binomial")
        frame.loc[frame.g == "blue", "y"] = 0
        name = client.fit(write(tmp_path, frame), "y ~ x * g", family="binomial").name
        model, rest = client.get_model(name), frame[frame.g != "blue"]
        expected = glm("y ~ x * g", rest, "binomial")
        assert_same_fit(model, expected, rtol=1e-6)
        assert model.coefficients["g[T.blue]"] is None
        assert_allclose(model.predict(rest)["prediction"], expected.mu, rtol=1e-8)

    @pytest.mark.parametrize("cell", [("blue", "east"), ("red", "west")])
    def test_a_cell_of_an_interaction_is_set_aside(self, client, tmp_path, cell):
        frame = outcomes("binomial")
        inside = (frame.g == cell[0]) & (frame.h == cell[1])
        frame.loc[inside, "y"] = 0
        model = client.fit(write(tmp_path, frame), "y ~ x + g * h", family="binomial")
        rest = frame[~inside].assign(cell=frame.g + frame.h)
        expected = glm("y ~ x + cell", rest, "binomial")
        predictions = model.predict(frame)["prediction"].to_numpy()
        assert np.isnan(predictions[inside]).all()
        assert_allclose(predictions[~inside], expected.mu, rtol=1e-8)
        assert "g[{}]:h[{}]".format(*cell) in model.notices[0]

    def test_a_tag_with_no_clicks_is_set_aside(self, client, tmp_path):
        frame = outcomes("binomial")
        flags = {"new": frame.b, "odd": frame.k == 1, "spam": frame.u > 8}
        frame.loc[flags["spam"], "y"] = 0
        tags = [[tag for tag in flags if flags[tag][row]] for row in frame.index]
        model = client.fit(
            write(tmp_path, frame.assign(tags=tags)), "y ~ x + tags", family="binomial"
        )
        expected = glm("y ~ x + new + odd", frame.assign(**flags).query("not spam"), "binomial")
        *found, spam = model.coefficients.values()
        assert spam is None
        assert_allclose(found, expected.params, rtol=1e-8)

    def test_robust_errors_leave_out_the_same_rows(self, client, tmp_path):
        frame = outcomes("poisson")
        frame.loc[frame.g == "blue", "y"] = 0
        data, options = write(tmp_path, frame), {"family": "poisson", "covariance": "hc1"}
        whole = client.fit(data, "y ~ x + g", **options).standard_errors
        rest = client.fit(data, "y ~ x + g", where="g != 'blue'", **options).standard_errors
        assert_allclose([whole[name] for name in rest], list(rest.values()), rtol=1e-7)

    def test_setting_one_level_aside_may_expose_another(self, client, tmp_path):
        frame = outcomes("binomial")
        frame.loc[frame.h == "west", "y"] = 1
        frame.loc[frame.g == "red", "y"] = 0  # until these rows go, west has both outcomes
        model = client.fit(write(tmp_path, frame), "y ~ x + g + h", family="binomial")
        rest = frame.query("g != 'red' and h != 'west'")
        assert_same_fit(model, glm("y ~ x + g + h", rest, "binomial"), rtol=1e-6)

    @pytest.mark.parametrize(
        ("response", "terms", "family", "culprit"),
        [
            ("I(x > 0.3)", "x + z + g", "binomial", "x"),
            ("I(x + z > 5)", "x + z", "binomial", "z"),
            ("I(k > 2 or k == 2 and y > 0)", "x + k", "binomial", "k"),
            ("I(k > 2 or k == 2 and y > 0)", "x + I(k + 1e9)", "binomial", "k"),
            ("I(y * b)", "x + b + g", "poisson", "b"),
            ("I(y * (x < 1))", "z + I(x * (x >= 1))", "poisson", "x"),
            ("I(y * (g != 'red' or x > 0))", "g + g:I(x > 0)", "poisson", "g[red]"),
            ("I(g == 'red')", "x + g", "binomial", "g"),
            ("I(0 * y)", "x", "poisson", "every row"),
        ],
    )
    def test_any_other_is_refused_by_name(self, client, tmp_path, response, terms, family, culprit):
        data = write(tmp_path, outcomes(family))
        message = refusal(client.fit, data, f"{response} ~ {terms}", family=family)
        assert "separation" in message.lower()
        assert culprit in message.partition(" predicts ")[0]

    def test_more_columns_than_rows_are_separated(self, client, tmp_path):
        x = np.random.default_rng(0).normal(size=(12, 8))
        data = write(tmp_path, {f"x{j}": x[j] for j in range(12)} | {"y": [0, 1] * 4})
        assert "Separation" in refusal(client.fit, data, "y ~ .", family="binomial")

    @pytest.mark.parametrize("kind", ["outlier", "overlap"])
    def test_what_only_looks_separated_is_fitted(self, client, tmp_path, kind):
        frame = outcomes("binomial")
        if kind == "outlier":
            frame.loc[0, ["x", "y"]] = 1e9, 1
        else:
            frame["y"] = 1.0 * (frame.x > 0)
            frame.loc[[0, 1], ["x", "y"]] = [(1e-3, 0), (-1e-3, 1)]
        model = client.fit(write(tmp_path, frame), "y ~ x", family="binomial")
        intercept, slope = model.coefficients.values()
        residuals = frame.y - special.expit(intercept + slope * frame.x)
        assert_allclose([residuals.sum(), residuals @ frame.x], 0, atol=1e-8)

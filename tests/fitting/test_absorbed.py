"""Absorbed effects, against their dummies and pyfixest."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from datasets import reference, refusal, shop, split, write
from numpy.testing import assert_allclose

import tallfit

random = np.random.default_rng(2)
FRAME = shop(1200).assign(
    user=random.integers(0, 90, 1200), site=random.choice([*"abcdefghijkl"], 1200)
)
FRAME = FRAME.assign(town=FRAME.user // 3, age=np.cos(FRAME.user), x=FRAME.x + np.sin(FRAME.user))
FRAME["y"] += np.sin(FRAME.user) + FRAME.site.map(ord) % 4
FRAME["n"] = random.poisson(np.exp(0.3 * FRAME.x + np.sin(FRAME.user) - 1))
# A chain of singletons: taking one away leaves the next alone.
SPARSE = FRAME.copy()
SPARSE.loc[:3, "user"], SPARSE.loc[:3, "site"], SPARSE.loc[:3, "n"] = (
    [100, 101, 101, 102],
    [*"yyaz"],
    2,
)
SPARSE["town"] = SPARSE.user // 3
TIGHT = pyfixest.MapDemeaner(fixef_tol=1e-12)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("panel"), *split(FRAME, 3))


@pytest.mark.parametrize("budget", [None, 3000], ids=["tables", "passes"])
@pytest.mark.parametrize(
    ("effects", "dummies"),
    [
        ("user", "C(user)"),
        ("user + site", "C(user) + site"),
        ("site + user + h:k", "site + C(user) + h * C(k)"),
    ],
)
def test_effects_equal_their_dummies(client, data, effects, dummies, budget):
    model = client.fit(data, f"y ~ x + g | {effects}", weights="w", memory_budget=budget)
    expected = reference(f"y ~ x + g + {dummies}", FRAME, FRAME.w)
    assert list(model.coefficients) == ["x", "g[T.green]", "g[T.red]"]
    assert model.coefficients == pytest.approx(dict(expected.params[1:4]), rel=1e-9)
    assert model.standard_errors == pytest.approx(dict(expected.bse[1:4]), rel=1e-9)
    wanted = {
        "df_residual": expected.df_resid,
        "r_squared": expected.rsquared,
        "log_likelihood": expected.llf,
    }
    assert {name: model.statistics[name] for name in wanted} == pytest.approx(wanted, rel=1e-9)
    assert_allclose(model.predict(FRAME)["prediction"], expected.fittedvalues, atol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("options", "vcov"),
    [
        ({}, "iid"),
        ({"covariance": "hc1"}, "hetero"),
        ({"cluster": "h"}, {"CRV1": "h"}),
        ({"cluster": "town"}, {"CRV1": "town"}),
        ({"cluster": ["user", "site"]}, {"CRV1": "user+site"}),
    ],
    ids=["classical", "hc1", "crossed", "nested", "two-way"],
)
def test_singletons_and_nesting_follow_fixest(client, tmp_path, options, vcov, weights):
    formula = "y ~ x + z | user + site"
    model = client.fit(write(tmp_path, *split(SPARSE, 3)), formula, weights=weights, **options)
    expected = pyfixest.feols(formula, SPARSE, vcov=vcov, weights=weights, demeaner=TIGHT)
    assert (model.statistics["rows"], model.statistics["singletons"]) == (expected._N, 4)
    assert model.standard_errors == pytest.approx(dict(expected.se()), rel=1e-8)
    assert model.p_values == pytest.approx(dict(expected.pvalue()), rel=1e-5, abs=1e-14)
    found = model.statistics["r_squared"], model.statistics["within_r_squared"]
    assert found == pytest.approx((expected._r2, expected._r2_within))


@pytest.mark.parametrize("budget", [None, 3000], ids=["tables", "passes"])
@pytest.mark.parametrize(
    ("options", "vcov"), [({}, "iid"), ({"cluster": "town"}, {"CRV1": "town"})]
)
def test_poisson(client, tmp_path, options, vcov, budget):
    formula = "n ~ x + z | user + site"
    model = client.fit(
        write(tmp_path, *split(SPARSE, 3)),
        formula,
        family="poisson",
        memory_budget=budget,
        **options,
    )
    plain = pyfixest.ssc(
        k_adj=bool(options)
    )  # fixest scales even classical errors, and glm does not
    expected = pyfixest.fepois(
        formula, SPARSE, vcov=vcov, ssc=plain, iwls_tol=1e-12, demeaner=TIGHT
    )
    assert model.statistics["rows"] == expected._N < 1196
    assert model.coefficients == pytest.approx(dict(expected.coef()), rel=1e-7)
    assert model.standard_errors == pytest.approx(dict(expected.se()), rel=1e-5)
    assert model.statistics["deviance"] == pytest.approx(expected.deviance)
    predictions = model.predict(SPARSE)["prediction"].drop_null()
    assert_allclose(predictions, expected.predict(type="response"), rtol=1e-6)


def test_leverage_of_one_factor(client, data):
    model = client.fit(data, "y ~ x + z | user", covariance="hc3")
    expected = reference("y ~ x + z + C(user)", FRAME).HC3_se
    assert model.standard_errors == pytest.approx(dict(expected[1:3]))
    assert "hc1" in refusal(client.fit, data, "y ~ x | user + site", covariance="hc3")


def test_regressors_that_the_effects_absorb_are_aliased(client, data):
    model = client.fit(data, "y ~ age + x + C(town) + I(age + x) | user + site")
    expected = reference("y ~ x + C(user) + site", FRAME)
    assert {name: value for name, value in model.coefficients.items() if value} == pytest.approx(
        {"x": expected.params["x"]}
    )
    assert model.standard_errors["x"] == pytest.approx(expected.bse["x"])
    got = model.predict(FRAME[:2].assign(age=[FRAME.age[0], 5]))["prediction"].to_pylist()
    assert got == [pytest.approx(expected.fittedvalues[0]), None]


def test_disconnected_sets_of_levels(client, tmp_path):
    frame = FRAME[(FRAME.user < 40) == (FRAME.site < "e")].reset_index(drop=True)
    model = client.fit(write(tmp_path, frame), "y ~ x | user + site")
    assert model.statistics["df_residual"] == len(frame) - 1 - (frame.user.nunique() + 12 - 2)
    got = model.predict({"x": [0.0] * 3, "user": [1, 1, 999], "site": ["a", "k", "a"]}).to_pydict()
    assert [value is None for value in got["prediction"]] == [False, True, True]


def test_the_effects_can_be_read(client, data):
    model = client.fit(data, "y ~ x | user + site")
    effects = model.details("effects").to_pandas().set_index(["factor", "level"]).effect
    fitted = (
        effects["user"][FRAME.user.astype(str)].to_numpy() + effects["site"][FRAME.site].to_numpy()
    )
    expected = reference("y ~ x + C(user) + site", FRAME)
    assert_allclose(fitted + model.coefficients["x"] * FRAME.x, expected.fittedvalues, atol=1e-8)
    assert client.fit(data, "y ~ 1 | user").coefficients == {}


def test_a_poisson_anova_is_refused_with_advice_that_can_be_followed(client, tmp_path):
    model = client.fit(write(tmp_path, shop()), "f ~ x | g", family="poisson")
    with pytest.raises(tallfit.FailedPrecondition, match="absorbed effects"):
        model.anova()


def test_zeros_that_two_factors_separate_together_are_set_aside(client, tmp_path):
    """Three sets of levels. Zeros join a and b both ways, and so hold them; c only one way."""
    random = np.random.default_rng(0)
    sets = np.repeat(list("abc"), 60)
    pairs = [(f"{s}{random.integers(4)}", f"{s}{random.integers(3)}") for s in sets]
    frame = pd.DataFrame([*pairs, ("a0", "b0"), ("b1", "a1"), ("a2", "c0")], columns=["w", "f"])
    frame["x"] = random.normal(size=len(frame))
    frame["n"] = np.r_[1 + random.poisson(np.exp(frame.x[:180] / 2)), 0, 0, 0]
    model = client.fit(write(tmp_path, frame), "n ~ x | w + f", family="poisson")
    expected = smf.glm("n ~ x + w + f", frame[:-1], family=sm.families.Poisson()).fit(tol=1e-12)
    assert model.statistics["rows"] == 182 and "Set aside 1 row" in model.notices[0]
    assert model.coefficients["x"] == pytest.approx(expected.params["x"], rel=1e-7)
    assert model.statistics["deviance"] == pytest.approx(expected.deviance)
    *held, separated = model.predict(frame[-3:])["prediction"].to_pylist()
    assert held == pytest.approx(expected.mu[-2:], rel=1e-5) and separated is None


def test_a_panel_with_few_movers_and_uneven_weights_converges_soon(client, tmp_path):
    random, workers, firms = np.random.default_rng(0), 1500, 150
    w = np.arange(workers).repeat(4)
    moves = random.random(len(w)) < 0.05
    f = np.where(moves, random.integers(firms, size=len(w)), w % firms)
    x, weight = random.normal(size=len(w)), random.lognormal(0, 3, workers)[w]
    y = x + random.normal(size=firms)[f] + random.normal(size=len(w))
    data = write(tmp_path, {"y": y, "x": x, "w": w, "f": f, "weight": weight})
    model = client.fit(data, "y ~ x | w + f", weights="weight", max_iterations=1000)
    columns = np.c_[y, x, np.eye(firms)[f]].reshape(workers, 4, -1)  # a worker has one weight
    within = (columns - columns.mean(axis=1, keepdims=True)).reshape(len(w), -1)
    within *= np.sqrt(weight)[:, None]
    expected = np.linalg.lstsq(within[:, 1:], within[:, 0])[0][0]
    assert model.coefficients["x"] == pytest.approx(expected, rel=1e-8)

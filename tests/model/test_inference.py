import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from datasets import reference, refusal, shop, write

FRAME = shop().assign(by_level=lambda frame: frame.h.str.len() + (frame.h == "west") * 0.37)
FORMULA = "y ~ x + I(z - 1) + g + h + x:g"
FULL = reference(FORMULA, FRAME)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), FRAME)


@pytest.fixture(scope="module")
def model(client, data):
    return client.fit(data, FORMULA)


@pytest.mark.parametrize(
    ("hypotheses", "rows", "targets"),
    [
        (["x"], [{1: 1}], [0]),
        (["I(z - 1) = -0.3", "Intercept - 1 == x / 2"], [{2: 1}, {0: 1, 1: -0.5}], [-0.3, 1]),
        (["2*(g[T.green]-I(z-1))=`x:g[T.red]`"], [{3: 2, 2: -2, 9: -1}], [0]),
        (["h[T.north] = h[T.south] = h[T.west]"], [{5: 1, 6: -1}, {6: 1, 7: -1}], [0, 0]),
        (["x = 1", "3 * x = 3"], [{1: 1}], [1]),
    ],
)
def test_wald(model, hypotheses, rows, targets):
    contrasts = np.array([[row.get(j, 0) for j in range(10)] for row in rows])
    expected, got = FULL.f_test((contrasts, targets)), model.test(hypotheses)
    assert (got.statistic, got.p_value) == pytest.approx(
        (expected.fvalue, expected.pvalue), rel=1e-8
    )
    assert got.df == len(rows)


@pytest.mark.parametrize(
    ("hypotheses", "words"),
    [
        (["g[T.gren] = 0"], "Did you mean 'g[T.green]'"),
        (["x * x = 1"], "by a number"),
        (["x / 0 = 1"], "by a number"),
        (["x = 1", "x = 2"], "contradict"),
        (["x = x"], "says nothing"),
        (["x ="], "expected"),
        (["(" * 500 + "x"], "nested"),
    ],
)
def test_bad_hypotheses(model, hypotheses, words):
    assert words in refusal(model.test, hypotheses)


def test_nested_f(model):
    f, p, df = FULL.compare_f_test(reference("y ~ x + I(z - 1) + g", FRAME))
    got = model.test(terms=["h", "g:x"])
    assert (got.statistic, got.p_value, got.df) == pytest.approx((f, p, df), rel=1e-8)


def test_nested_f_counts_only_what_other_terms_cannot_replace(client, data):
    model = client.fit(data, "y ~ h + by_level + x")
    f, p, df = reference("y ~ h + x", FRAME).compare_f_test(reference("y ~ by_level + x", FRAME))
    got = model.test(terms="h")
    assert (got.statistic, got.p_value, got.df) == pytest.approx((f, p, df), rel=1e-8)
    assert "changes nothing" in refusal(model.test, terms="by_level")
    assert "aliased" in refusal(model.test, "by_level = 0")


def test_anova_is_sequential(model):
    terms = ["x", "I(z - 1)", "g", "h", "x:g"]
    fits = [reference("y ~ " + " + ".join(["1", *terms[:k]]), FRAME) for k in range(6)]
    expected, table = sm.stats.anova_lm(*fits)[1:], model.anova()
    assert list(table) == terms
    assert [row.sum_of_squares for row in table.values()] == pytest.approx(list(expected.ss_diff))
    assert [row.statistic for row in table.values()] == pytest.approx(list(expected.F))


@pytest.mark.parametrize("rows", [40, 20_000])
@pytest.mark.parametrize("copy", ["a + b", "1.1 * a"])
def test_a_rounded_copy_leaves_the_tests_of_other_terms_alone(client, rows, copy):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.gamma(2, 10, (rows, 3)), columns=["a", "b", "x"])
    frame["h"] = random.choice(["p", "q", "r"], rows)
    frame["y"] = frame.a + frame.x / 10 + (frame.h == "q") + random.normal(size=rows)
    frame["rounded"] = frame.eval(copy).astype("float32")
    model = client.fit(frame, "y ~ a + b + x + h + rounded")
    expected = smf.ols("y ~ a + b + x + h", frame).fit()
    table = sm.stats.anova_lm(expected, typ=2)
    for term in ("x", "h"):
        found = model.test(terms=[term])
        assert (found.df, found.statistic) == pytest.approx((table.df[term], table.F[term]))
    assert model.estimate("x").estimate == pytest.approx(expected.params["x"])
    assert model.estimate("a").estimate is None
    assert model.predict(frame)["prediction"].null_count == 0


def test_a_rare_level_stays_estimable_beside_a_rounded_function_of_the_levels(client):
    random = np.random.default_rng(0)
    level = np.r_[random.integers(2, size=400_000), 2]
    year = np.float32([2000, 2010, 2000.1])[level]
    frame = pd.DataFrame({"g": np.array(list("abc"))[level], "year": year})
    frame["y"] = level + random.normal(size=len(level))
    for formula in ("y ~ g + year", "y ~ g + g:year"):
        predicted = client.fit(frame, formula).predict(frame[-1:])["prediction"]
        assert predicted.to_pylist() == pytest.approx([frame.y.iloc[-1]])


def test_an_effect_is_refused_where_its_category_enters_twice(client, data):
    twice = client.fit(data, "y ~ g + x + I(g == 'red'):x")
    assert "also changes with g" in refusal(twice.effect, "g")
    jump = client.fit(data, "y ~ C(x > 0) + x")  # x is held where it is
    assert jump.effect("x > 0")["True"].estimate == pytest.approx(
        jump.coefficients["C(x > 0)[T.True]"]
    )

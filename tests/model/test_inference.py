import numpy as np
import pytest
import statsmodels.api as sm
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

"""A list column as a multi-hot term, against the same fit on explicit indicators."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from datasets import refusal, shop, write
from numpy.testing import assert_allclose

WORDS = ["boots", "cheap", "red", "shoes", "size 9"]
FRAME = shop(600)
RANDOM = np.random.default_rng(1)
LISTS = [RANDOM.choice(WORDS, RANDOM.integers(0, 5)).tolist() for _ in FRAME.index]
HOT = np.array([[word in words for word in WORDS] for words in LISTS], float)
Y = FRAME.y.to_numpy() + HOT @ np.arange(5)
X, G = FRAME.x.to_numpy()[:, None], FRAME.g.to_numpy()[:, None]


def table(lists=LISTS, kind=pa.list_(pa.string())):  # noqa: B008
    return pa.table({"kw": pa.array(lists, kind), "x": FRAME.x, "g": FRAME.g, "y": Y})


def ols(*blocks, rows=slice(None)):
    return sm.OLS(Y[rows], np.column_stack([np.ones(len(Y)), *blocks])[rows]).fit()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("lists"), table()[:250], table()[250:], row_group_size=90)


@pytest.mark.parametrize(
    ("formula", "blocks"),
    [
        ("kw", [HOT]),
        ("kw * x", [HOT, X, HOT * X]),
        ("kw + kw:g", [HOT, HOT * (G == "green"), HOT * (G == "red")]),
        ("kw:g:x", [HOT * X * (level == G) for level in ("blue", "green", "red")]),
    ],
)
def test_fit_and_intervals_match_indicators(client, data, formula, blocks):
    model, expected = client.fit(data, f"y ~ {formula}"), ols(*blocks)
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-9)
    assert_allclose(list(model.standard_errors.values()), expected.bse, 1e-9)
    for rows in (table()[:40], table()[:4].to_pydict()):
        got = model.predict(rows, interval="confidence")
        bounds = expected.get_prediction().conf_int()[: len(got)]
        assert_allclose(np.c_[got["lower"], got["upper"]], bounds, 1e-9)
        assert_allclose(model.predict(rows)["prediction"], bounds.mean(axis=1), 1e-9)


@pytest.mark.parametrize("use_dictionary", [True, False])
@pytest.mark.parametrize(
    "kind",
    [
        pa.large_list(pa.large_string()),
        pa.list_(pa.binary()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
        pa.list_view(pa.string()),
    ],
    ids=str,
)
def test_any_list_type(client, tmp_path, kind, use_dictionary):
    data = write(tmp_path, table(kind=kind), row_group_size=70, use_dictionary=use_dictionary)
    model, expected = client.fit(data, "y ~ kw", where="x > -1"), ols(HOT, rows=X[:, 0] > -1)
    assert list(model.coefficients) == ["Intercept", *(f"kw[{word}]" for word in WORDS)]
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-9)
    got = model.predict(table(kind=kind)[3:9])["prediction"]
    assert_allclose(got, expected.params[0] + HOT[3:9] @ expected.params[1:], 1e-9)


def test_a_null_list_is_null_and_a_null_item_is_nothing(client, tmp_path):
    null = np.arange(len(Y)) % 7 == 0
    lists = [None if gone else [None, *words] for words, gone in zip(LISTS, null, strict=True)]
    data = write(tmp_path, table(lists))
    dropped, imputed = client.fit(data, "y ~ kw"), client.fit(data, "y ~ kw", missing="impute")
    assert_allclose(list(dropped.coefficients.values()), ols(HOT, rows=~null).params, 1e-9)
    expected = ols(HOT * ~null[:, None], null)
    assert_allclose(list(imputed.coefficients.values()), expected.params, 1e-9)
    rows = {"kw": [None, []]}
    assert dropped.predict(rows)["reason"].to_pylist() == ["kw is null", None]
    assert_allclose(
        imputed.predict(rows)["prediction"], expected.params[0] + [expected.params[-1], 0]
    )


def test_unseen_keywords(client, data):
    model, b = client.fit(data, "y ~ kw"), ols(HOT).params
    assert model.inputs == {"kw": "list"}
    rows = {"kw": [["red", "hat", "cap", "hat"], ["red", "red"]]}
    got = model.predict(rows).to_pydict()
    assert got["prediction"] == [None, pytest.approx(b[0] + b[3])]
    assert got["reason"] == ["kw has the unseen level 'hat'", None]
    average = np.average(b[1:], weights=HOT.sum(axis=0))
    got = model.predict(rows, unseen="average")["prediction"]
    assert_allclose(got, [b[0] + b[3] + 2 * average, b[0] + b[3]])
    assert "should be a list" in refusal(model.predict, {"kw": ["red"]})


def test_rare_keywords_share_one_column(client, tmp_path):
    rare = np.arange(len(Y)) % 3 == 0
    lists = [[*words, *[f"a{i}", f"b{i}"] * 5 * int(rare[i])] for i, words in enumerate(LISTS)]
    model = client.fit(write(tmp_path, table(lists)), "y ~ C(kw, min_count=2)")
    b = ols(HOT, rare).params
    assert_allclose(list(model.coefficients.values()), b, 1e-9)
    got = model.predict({"kw": [["red", "new", "a0"]]}).to_pylist()[0]
    assert got["prediction"] == pytest.approx(b[0] + b[3] + b[6]) and "'new'" in got["reason"]


def test_a_list_within_groups(client, data):
    red = G[:, 0] == "red"
    got = client.fit(data, "y ~ kw", by="g").predict(table().filter(red))["prediction"]
    assert_allclose(got, ols(HOT, rows=red).fittedvalues, 1e-9)


def test_lists_that_are_all_empty_add_no_column(client, tmp_path):
    model = client.fit(write(tmp_path, table([[]] * len(Y))), "y ~ x + kw")
    assert_allclose(list(model.coefficients.values()), ols(X).params)
    assert model.predict({"x": [1.0], "kw": [["a"]]})["prediction"].null_count == 1


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ log(kw)", {}, "kw is a list"),
        ("kw ~ x", {}, "kw is a list"),
        ("y ~ x", {"where": "kw == 'red'"}, "kw is a list"),
        ("y ~ C(kw, ref='red')", {}, "no reference level"),
        ("y ~ kw:C(kw, hash=3)", {}, "two lists"),
        ("y ~ x", {"cluster": "kw"}, "cannot be a key"),
    ],
)
def test_a_list_stands_only_as_a_term(client, data, formula, options, words):
    assert words in refusal(client.fit, data, formula, **options)

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
from datasets import matrices, reference, refusal, shop, write
from numpy.testing import assert_allclose

FRAME = shop(900)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), FRAME.assign(total=FRAME.x + FRAME.z, year=2024))


@pytest.mark.parametrize("form", [dict, pa.table])
def test_each_row_gets_an_answer_or_a_reason(client, data, form):
    model = client.fit(data, "y ~ log(u) + g + C(k)")
    rows = {
        "u": [2.0, None, 0.0, 2.0, 2.0, 2.0, 2.0, float("nan")],
        "g": ["red", "red", "red", "pink", None, "red", "red", "red"],
        "k": [10, 1, 1, 1, 1, 3, 1.5, 1],
    }
    got = model.predict(form(rows), interval="confidence").to_pydict()
    assert got["reason"] == [
        None, "u is null", "log(u) is not finite", "g has the unseen level 'pink'", "g is null",
        "C(k) has the unseen level '3'", "C(k) has the unseen level '1.5'", "u is null",
    ]  # fmt: skip
    assert got["prediction"][1:] == got["lower"][1:] == [None] * 7
    expected = reference("y ~ log(u) + g + C(k)", FRAME).get_prediction([1, np.log(2), 0, 1, 0, 1])
    assert_allclose([got["lower"][0], got["upper"][0]], expected.conf_int()[0])
    assert "pink" in refusal(model.predict, form(rows), unseen="error")


def test_an_unseen_level_may_take_the_average_effect(client, data):
    model = client.fit(data, "y ~ g * h + g * x", weights="w")
    shares = FRAME.groupby("g").w.sum() / FRAME.w.sum()
    rows = {"g": [*shares.index, "pink"], "h": ["west"] * 4, "x": [2.0] * 4}
    got = model.predict(rows, unseen="average", interval="confidence").to_pydict()
    assert got["prediction"][3] == pytest.approx(shares @ got["prediction"][:3])
    expected = reference("y ~ g * h + g * x", FRAME, FRAME.w)
    x = matrices(
        "y ~ g * h + g * x",
        pd.concat([pd.DataFrame(rows)[:3].assign(y=0), FRAME], ignore_index=True),
    )[1][:3]
    bounds = expected.get_prediction(shares.to_numpy() @ np.asarray(x, float), weights=1).conf_int()
    assert_allclose([got["lower"][3], got["upper"][3]], bounds[0])


def test_rows_that_break_a_relation_of_the_training_rows_are_not_estimable(client, data):
    model = client.fit(data, "y ~ year + x + z + total")
    rows = {"year": [2024, 2024, 2025], "x": [0.1] * 3, "z": [0.2] * 3, "total": [0.3, 0.4, 0.3]}
    got = model.predict(rows).to_pydict()
    assert got["prediction"][0] == pytest.approx(
        reference("y ~ x + z", FRAME).params @ [1, 0.1, 0.2]
    )
    assert got["prediction"][1:] == [None, None]
    assert "not estimable" in got["reason"][1]


def test_an_empty_cell_is_not_predicted(client, data):
    model = client.fit(data, "y ~ g * h", where="not (g == 'blue' and h == 'east')")
    got = model.predict({"g": ["blue", "red"], "h": ["east", "east"]}).to_pydict()
    assert got["reason"] == ["g:h has the unseen level 'blue:east'", None]
    assert got["prediction"][1] == pytest.approx(FRAME.query("g == 'red' and h == 'east'").y.mean())


def test_bad_rows_name_the_column(client, data):
    model = client.fit(data, "y ~ x + g")
    assert "'g' is missing" in refusal(model.predict, {"x": [1.0]})
    assert "'x' should be a number" in refusal(model.predict, {"x": ["tall"], "g": ["red"]})
    assert "'g' should be text" in refusal(model.predict, {"x": [1.0], "g": [0.5]})


def test_no_rows_and_no_inputs(client, data):
    for formula in ("y ~ x * g + C(k)", "y ~ 1", "y ~ x + z + total"):
        model = client.fit(data, formula)
        frame = FRAME.assign(total=FRAME.x + FRAME.z)
        assert len(model.predict(frame[:0], interval="prediction")) == 0
        assert model.predict(frame[:3], interval="prediction")["lower"].null_count == 0


def test_python_values_mean_the_same_at_any_length(client, data):
    model = client.fit(data, "y ~ x + g")
    short, long = (model.predict({"x": [1.0, 2.0] * k, "g": ["red", np.nan] * k}) for k in (1, 20))
    assert long.to_pylist()[:2] == short.to_pylist()
    assert model.predict([{"x": 1.0, "g": "red"}, {"x": 2.0}]).to_pylist() == short.to_pylist()
    assert "'g' is one value" in refusal(model.predict, {"x": [1.0, 2.0, 3.0], "g": "red"})
    assert "interval" in refusal(model.predict, FRAME, level=0.9)


@pytest.mark.parametrize("spread", [1, 1e-4], ids=["plain", "nearly collinear"])
def test_intervals_of_many_rows_match_the_hat_matrix(client, tmp_path, spread):
    """Many rows go through the covariance itself, unless that would cancel their digits."""
    random = np.random.default_rng(0)
    x, other, y = random.normal(size=(3, 500))
    z, g = x + spread * other, random.choice(list("abcdef"), 500)
    pq.write_table(table := pa.table({"y": y, "x": x, "z": z, "g": g}), tmp_path / "data.parquet")
    model = client.fit(tmp_path / "data.parquet", "y ~ x + z + g")
    q, _ = np.linalg.qr(np.c_[x, other, g[:, None] == list("abcdef")])
    many = model.predict(table, interval="confidence")
    margins = many["upper"].to_numpy() - many["prediction"].to_numpy()
    scale = scipy.stats.t.ppf(0.975, 492) * model.statistics["sigma"]
    assert_allclose(margins, scale * np.linalg.norm(q, axis=1), rtol=1e-6)  # the fit's own accuracy
    few = model.predict(table.slice(0, 5), interval="confidence")
    assert_allclose(many["upper"][:5], few["upper"], rtol=0, atol=1e-11)


def test_an_infinite_mean_and_a_missing_interval_have_reasons(client):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 500))
    rows = {"x": x, "z": z, "y": random.poisson(np.exp(x))}
    counts = client.fit(rows, "y ~ x", family="poisson")
    assert counts.predict({"x": [1e4]}).to_pylist() == [
        {"prediction": np.inf, "reason": "the prediction overflows"}
    ]
    assert counts.evaluate({"x": [1e4, 0], "y": [1, 0]}).mean_loss == np.inf
    model = client.fit(rows, "y ~ x", variance="z")
    lacking, whole = model.predict({"x": [1, 1], "z": [None, 1]}, interval="prediction").to_pylist()
    assert lacking["prediction"] == whole["prediction"] and whole["reason"] is None
    assert lacking["lower"] is None and "variance" in lacking["reason"]

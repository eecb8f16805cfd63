"""Every form of rows, and every route to the server, gives the same predictions."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import tallfit

FORMS = {
    "lists": lambda frame: frame.to_dict("list"),
    "arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "arrow": pa.Table.from_pandas,
    "pandas": lambda frame: frame.assign(unused=object()),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
}


@pytest.fixture(scope="module")
def model(client, sales):
    return client.fit(sales, "y ~ x + g")


@pytest.mark.parametrize("count", [1, 50, 70_000], ids=["plain", "unary", "stream"])
@pytest.mark.parametrize("form", FORMS)
def test_predictions_match_statsmodels(model, sales, form, count):
    frame = pd.read_parquet(sales)
    rows = frame.sample(count, replace=True, random_state=0)
    expected = smf.ols("y ~ x + g", frame).fit().get_prediction(rows).summary_frame(alpha=0.1)
    got = model.predict(FORMS[form](rows), interval="prediction", level=0.9)
    assert got.column_names == ["prediction", "lower", "upper", "reason"]
    assert got["reason"].null_count == count
    assert_allclose(got.to_pandas().iloc[:, :3], expected[["mean", "obs_ci_lower", "obs_ci_upper"]])


@pytest.mark.parametrize("interval", [None, "confidence"])
def test_rows_without_a_prediction_are_null_with_a_reason(model, interval):
    rows = {"x": [1, None, 2.5], "g": ["a", "b", "new"]}
    plain, arrow = model.predict(rows, interval), model.predict(pa.table(rows), interval)
    assert plain.schema.equals(arrow.schema, check_metadata=True)
    for table in (plain, arrow):
        assert table["prediction"].is_null().to_pylist() == [False, True, True]
        assert table["reason"][0].as_py() is None and "new" in table["reason"][2].as_py()
    with pytest.raises(tallfit.InvalidArgument, match="new"):
        model.predict(rows, unseen="error")


def test_each_kind_of_plain_value_means_what_it_does_in_parquet(client, tmp_path):
    random, start = np.random.default_rng(0), datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    hours = [datetime.timedelta(hours=int(h)) for h in random.integers(9000, size=80)]
    columns = {
        "y": random.normal(size=40).tolist(),
        "id": (2**60 + random.integers(2, size=40)).tolist(),  # equal as floats
        "flag": (random.random(40) < 0.5).tolist(),
        "blob": [[b"\xff", b"b"][i] for i in random.integers(2, size=40)],
        "at": [start + step for step in hours[:40]],
        "day": [(start + step).date() for step in hours[40:]],
    }
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    model = client.fit(tmp_path, "y ~ C(id) + flag + blob + at + day")
    few = model.predict({name: values[:10] for name, values in columns.items()})["prediction"]
    fitted = model.predict(pa.table(columns))["prediction"].to_numpy()
    assert ((columns["y"] - fitted) ** 2).sum() == pytest.approx(model.statistics["rss"])
    assert_allclose(few.to_numpy(), fitted[:10])


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_more_text_than_one_request_may_hold(model, kind):
    labels = ["a", *(f"{i}".ljust(4000, "x") for i in range(20_000))]  # 80 MB
    rows = pl.DataFrame({"x": np.zeros(len(labels)), "g": pl.Series(labels, dtype=kind)})
    got = model.predict(rows)["prediction"]
    assert got.null_count == 20_000
    assert got[0].as_py() == pytest.approx(model.coefficients["Intercept"])


def test_no_rows_and_no_inputs(client, sales, model):
    assert model.predict({"x": [], "g": []}).num_rows == 0
    mean = client.fit(sales, "y ~ 1").predict({"x": [1.0, 2.0]})["prediction"].to_pylist()
    assert mean == pytest.approx([pd.read_parquet(sales)["y"].mean()] * 2)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"x": [1.0]}, {}, "g"),
        ({"x": [1.0, 2.0], "g": ["a"]}, {}, "equally long"),
        ({"x": 1.0, "g": "a"}, {}, "equally long"),
        (7, {}, "Rows must be"),
        ({"x": [1.0], "g": ["a"]}, {"interval": "predict"}, "Did you mean 'prediction'"),
        ({"x": [1.0], "g": ["a"]}, {"interval": "prediction", "level": 95}, "level"),
    ],
)
def test_bad_requests(model, rows, options, message):
    with pytest.raises(tallfit.InvalidArgument, match=message):
        model.predict(rows, **options)


@pytest.mark.parametrize("x", [{0: 1.5, 1: 2.5}, {1.5, 2.5}], ids=["by index", "set"])
def test_a_column_without_an_order_of_values_is_refused(client, model, x):
    rows = {"x": x, "g": ["a", "b"]}  # the first is as `DataFrame.to_dict()` gives it
    for use in (model.predict, client.upload):
        with pytest.raises(tallfit.InvalidArgument, match="give its values as a list"):
            use(rows)


def test_a_column_given_twice_is_refused(model):
    with pytest.raises(tallfit.InvalidArgument, match="'x' is given twice"):
        model.predict(pa.table([[1.0], [2.0], ["a"]], names=["x", "x", "g"]))

"""Tables from memory."""

import datetime
import os
import time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import tallfit
from tallfit.v1 import data_pb2 as pb
from tallfit_service.data import storage, uploads
from tallfit_service.data.uploads import Uploads
from tallfit_service.errors import InvalidArgument, ResourceExhausted

KINDS = {
    "arrow": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(7),
    "pandas": lambda table: table.to_pandas().astype({"g": "category"}).iloc[::-1],
    "pandas, indexed": lambda table: table.to_pandas().sort_values("x"),
    "polars": pl.from_arrow,
    "polars, categorical": lambda table: pl.from_arrow(table).cast({"g": pl.Categorical}),
    "lists": lambda table: table.to_pydict(),
    "arrays": lambda table: {name: table[name].to_numpy() for name in table.column_names},
    "rows": lambda table: table.to_pylist(),
}


def numbers(rows, seed=0):
    return pa.table({"x": np.random.default_rng(seed).normal(size=rows)})


def add(store, *tables, digest="0"):
    return store.add(tables, lambda: digest * 32).location


def folders(top):
    return set(storage.at(top).children(top)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_fits_as_least_squares_does(client, sales, kind):
    table = pq.read_table(sales)
    y, x, z, g = (column.to_numpy() for column in table.columns)
    expected = np.linalg.lstsq(np.c_[np.ones(len(y)), x, z, g == "b", g == "c"], y)[0]
    model = client.fit(KINDS[kind](table), "y ~ .")
    assert list(model.coefficients) == ["Intercept", "x", "z", "g[T.b]", "g[T.c]"]
    assert_allclose(list(model.coefficients.values()), expected, rtol=1e-9)


def test_a_table_is_evaluated_scored_in_order_and_refitted(client, sales, tmp_path):
    model = client.fit(sales, "y ~ x")
    x = np.random.default_rng(0).normal(size=2_500_000)  # several messages and parts
    frame = pd.DataFrame({"x": x, "y": 3 * x})
    expected = model.coefficients["Intercept"] + model.coefficients["x"] * x
    rmse = np.sqrt(np.mean((3 * x - expected) ** 2))
    assert model.evaluate(frame).rmse == pytest.approx(rmse, rel=1e-9)
    model.score(frame, tmp_path / "scores")
    assert_allclose(pq.read_table(tmp_path / "scores")["prediction"], expected, atol=1e-12)
    assert model.refit(data=frame).coefficients["x"] == pytest.approx(3)


def test_types_and_nulls_survive_the_trip(client):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "flag": [True, None],
            "x": [np.nan, 1.0],
            "at": pd.to_datetime(["2026-01-01", None], utc=True),
            "day": [datetime.date(2026, 1, 1), None],
            "tags": [["a"], []],
            7: ["a", None],
        }
    ).rename(columns=str)
    found = client.describe(frame).columns.values()
    kinds = ["integer", "boolean", "number", "timestamp", "date", "list", "text"]
    assert [column.kind for column in found] == kinds
    assert [column.nulls for column in found] == [1, 1, 1, 1, 1, None, 1]


def test_polars_lists_and_enums_are_labels(client):
    types = {"tags": pl.List(pl.String), "kinds": pl.List(pl.Categorical), "e": pl.Enum(["b", "a"])}
    frame = pl.DataFrame({"tags": [["a", "b"]], "kinds": [["c"]], "e": ["a"]}).cast(types)
    assert [c.kind for c in client.describe(frame).columns.values()] == ["list", "list", "text"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"y": [1, 2], "x": [1]}, "equally long"),
        ({"y": [], "x": []}, "no rows"),
        ({}, "no rows"),
        (pd.DataFrame({"y": [1, 2], "x": [1, "a"]}), "column x"),
        (pa.table({"y": [1], "x": [pa.MonthDayNano([1, 2, 3])]}), "Parquet cannot hold 'x';"),
        (pl.LazyFrame({"y": [1], "x": [1]}), "collect it first"),
        (pa.table([[1.0], [2.0], [3.0]], ["y", "x", "x"]), "two columns named 'x'"),
        (np.ones((3, 2)), "data"),
    ],
)
def test_a_bad_table_is_refused(client, table, words):
    with pytest.raises(tallfit.InvalidArgument, match=words):
        client.fit(table, "y ~ x")


def test_a_stream_that_is_cut_short_or_malformed_leaves_nothing(tmp_path):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, numbers(9).schema) as writer:
        writer.write_table(numbers(9))
    good = pb.UploadDataRequest(arrow=sink.getvalue().to_pybytes())
    bad = pb.UploadDataRequest(arrow=good.arrow[:-30], last=True)
    with tallfit.local(home=tmp_path) as client:
        connection = client._connection
        for requests, words in [([good], "before its last"), ([good, bad], "not a valid Arrow")]:
            with pytest.raises(tallfit.InvalidArgument, match=words):
                connection.call(connection.data.UploadData, iter(requests))
        assert not list(tmp_path.glob("uploads/*"))
        assert client.upload(numbers(9)) == client.upload(numbers(9)) != client.upload(numbers(8))
        assert len(list(tmp_path.glob("uploads/*/*.parquet"))) == 2


def test_a_server_with_roots_reads_its_own_uploads(serve, s3, sales, tmp_path):
    flags = "--data-roots", tmp_path, "--upload-root", s3.url("uploads"), "--max-upload-size", "1MB"
    with tallfit.connect(serve(*flags)[1]) as client:
        assert client.fit(pq.read_table(sales), "y ~ x").statistics["rows"] == 300
        with pytest.raises(tallfit.PermissionDenied):
            client.fit(sales, "y ~ x")
        with pytest.raises(tallfit.PermissionDenied):
            client.describe(sales)
        with pytest.raises(tallfit.ResourceExhausted, match="max_upload_size"):
            client.upload(numbers(3_000_000))
    assert sum(key.endswith(".parquet") for key in s3.keys("uploads")) == 1


def test_an_upload_that_fails_after_some_parts_leaves_none(top, monkeypatch):
    monkeypatch.setattr(uploads, "PART_BYTES", 1000)
    with pytest.raises(ResourceExhausted, match="over the server's"):
        add(Uploads(top, 50_000, 60, set), *[numbers(1000)] * 10)
    assert not folders(top)
    with pytest.raises(InvalidArgument):
        add(Uploads(top, 50_000, 60, set))


@pytest.fixture
def later(monkeypatch):
    def move(seconds):
        now = time.time() + seconds
        monkeypatch.setattr(uploads, "time", type("Clock", (), {"time": lambda: now}))

    return move


def test_uploads_expire_unless_a_job_needs_them(top, later):
    needed = set()
    store = Uploads(top, 1 << 20, 3600, lambda: needed)
    storage.at(top).write(f"{top}/someone's/file", b"")
    first, second = add(store, numbers(9), digest="1"), add(store, numbers(9, 1), digest="2")
    needed.add(first)
    later(3000)
    store.sweep()
    assert folders(top) == {first, second, f"{top}/someone's"}
    later(4000)
    store.sweep()
    assert folders(top) == {first, f"{top}/someone's"}
    assert add(store, numbers(9, 1), digest="2") != second


def test_when_space_is_short_the_oldest_go_and_new_ones_stay(tmp_path, later):
    store = Uploads(str(tmp_path), 100_000, 86_400, set)
    first, second = (add(store, numbers(9000), digest=digit) for digit in "12")
    with pytest.raises(ResourceExhausted, match="Other uploads"):
        add(store, numbers(9000), digest="3")
    later(2 * uploads.GRACE_SECONDS)
    add(store, numbers(9000), digest="3")
    assert (os.path.exists(first), os.path.exists(second)) == (False, True)


def test_a_frame_may_have_unused_structs_and_a_relation_may_be_predicted(client):
    frame = pl.DataFrame({"x": np.arange(3000.0), "y": 2 * np.arange(3000.0) + 1})
    model = client.fit(frame.with_columns(u=pl.struct(pl.col("x").cast(pl.String))), "y ~ x")
    predicted = model.predict(duckdb.sql("select i x, 'a' other from range(3) t(i)"))
    assert_allclose(predicted["prediction"], [1, 3, 5], atol=1e-9)

"""Filters against DuckDB, on files whose partitions and row groups invite skipping."""

import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import refusal, seeded, write
from hypothesis import given
from hypothesis import strategies as st

import tallfit

BIG = 2**60


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random, n = tmp_path_factory.mktemp("filters"), np.random.default_rng(0), 60

    def column(values, kind=None):
        return pa.array(np.sort(values), kind, mask=random.random(n) < 0.15)

    for part, unit in [("1", "ms"), ("2", "ns"), ("__HIVE_DEFAULT_PARTITION__", "us")]:
        hours = np.datetime64("2024-01-01T00", "h") + random.integers(0, 96, n)
        columns = {
            "i": column(random.integers(-3, 6, n)),
            "id": column(BIG + random.integers(0, 4, n)),
            "f": column(random.integers(0, 8, n) / 4),
            "s": column(random.choice(["a", "b", "é", "it's", ""], n)),
            "t": column(hours.astype(f"M8[{unit}]")),
            "d": column(hours.astype("M8[D]")),
            "b": column(random.random(n) < 0.5),
            "y": random.normal(size=n),
        }
        write(folder / f"p={part}", columns, row_group_size=7)
    return folder


def comparisons(column, *values):
    relation, value = st.sampled_from(["=", "<>", "<", "<=", ">", ">="]), st.sampled_from(values)
    listed = st.lists(value, min_size=1, max_size=3).map(", ".join)
    return st.one_of(
        st.builds(f"{column} {{}} {{}}".format, relation, value),
        st.builds(f"{{}} {{}} {column}".format, value, relation),
        st.builds(f"{column} {{}} ({{}})".format, st.sampled_from(["in", "not in"]), listed),
        st.builds(f"{column} between {{}} and {{}}".format, value, value),
        st.sampled_from([f"{column} is null", f"{column} is not null"]),
    )


filters = st.recursive(
    st.one_of(
        comparisons("i", "-3", "0", "2", "2.5", "900"),
        comparisons("id", str(BIG + 1), str(BIG + 2)),
        comparisons("f", "0.25", "1", "1.1"),
        comparisons("s", "'a'", "'é'", "'it''s'", "''", "'c'"),
        comparisons("t", "'2024-01-02'", "'2024-01-03 05:00:00'", "'2024-01-03T05:30:00.5'"),
        comparisons("d", "'2024-01-02'", "'2024-01-04'"),
        comparisons("p", "1", "2"),
        st.sampled_from(["b", "b = false", "i < f", "id % 2 = 1", "d < t", "i + p > 2"]),
    ),
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "OR"]), inner)
    ),
    max_leaves=4,
)


@seeded(250)
@given(where=filters)
def test_filters_keep_the_rows_that_sql_keeps(client, data, where):
    table = f"read_parquet('{data}/*/*.parquet', hive_types = {{'p': int}}, union_by_name = true)"
    count, mean = duckdb.sql(f"select count(*), avg(y) from {table} where {where}").fetchall()[0]
    if count == 0:
        assert "No rows" in refusal(client.fit, data, "y ~ 1", where=where)
    else:
        model = client.fit(data, "y ~ 1", where=where)
        assert model.statistics["rows"] == count
        assert model.coefficients["Intercept"] == pytest.approx(mean, abs=1e-12)


def rows(client, data, where):
    return client.fit(data, "y ~ 1", where=where).statistics["rows"]


def test_nan_is_null_although_statistics_ignore_it(client, tmp_path):
    write(tmp_path, {"x": [3, np.nan, 3, 4], "y": [1.0, 2, 3, 4]}, row_group_size=3)
    counts = [rows(client, tmp_path, w) for w in ("x != 3", "x is null", "not x > 3", "x < 10")]
    assert counts == [1, 1, 2, 3]


def test_a_constant_is_rounded_as_a_float32_column_was(client, tmp_path):
    write(tmp_path, {"x": np.float32([0.1, 0.1, 0.2]), "y": [1.0, 2, 3]}, row_group_size=1)
    assert [rows(client, tmp_path, w) for w in ("x <= 0.1", "x == 0.1", "x in [0.2]")] == [2, 2, 1]


def test_today(client, tmp_path):
    today = datetime.datetime.now(datetime.UTC).date()
    days = [today - datetime.timedelta(back) for back in (1, 2, 60)]
    assert rows(client, write(tmp_path, {"day": days, "y": [1.0, 2, 3]}), "day > today() - 30") == 2


def test_excluded_partitions_are_never_opened(client, tmp_path):
    write(tmp_path / "day=2024-01-02", {"y": [1.0, 2]})
    (write(tmp_path / "day=2024-02-01") / "part-0.parquet").write_text("broken")
    assert rows(client, tmp_path, "month(day) == 1 and y > 0") == 2
    assert "day=2024-02-01" in refusal(rows, client, tmp_path, "month(day) == 1 or y > 0")


def test_excluded_row_groups_are_never_read(client, tmp_path):
    write(tmp_path, {"i": np.arange(200), "y": np.arange(200.0)}, row_group_size=100)
    path = tmp_path / "part-0.parquet"
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(1).dictionary_page_offset)
        file.write(b"\xff" * 40)
    assert rows(client, tmp_path, "i < 100") == 100
    with pytest.raises(tallfit.InvalidArgument, match="part-0"):
        rows(client, tmp_path, "i <= 100")


@pytest.mark.parametrize(
    ("where", "words"),
    [("s > 3", "quotes"), ("i == '3'", "quotes"), ("t > 'May'", "ISO"), ("i", "true or false"),
     ("i == null", "is null"), ("'s' == 'a'", "backticks"), ("p == 'x'", "quotes")],
)  # fmt: skip
def test_bad_filters_name_the_cause(client, data, where, words):
    assert words in refusal(rows, client, data, where)

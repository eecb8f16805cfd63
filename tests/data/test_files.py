"""Files as people write them give the fit of a clean file, or an error that names the cause."""

import datetime
import os
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import assert_same_fit, reference, refusal, shop, split, write
from numpy.testing import assert_allclose

FRAME = shop(300).assign(x=lambda frame: (frame.x * 8).round() / 4)  # exact at every width
FORMULA = "y ~ x + g + C(k) + b"
EXPECTED = reference(FORMULA, FRAME)


def recast(table, **types):
    fields = [(field.name, types.get(field.name, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields))


@pytest.mark.parametrize(
    "types",
    [
        {"x": pa.float16(), "k": pa.uint8(), "g": pa.binary()},
        {"x": pa.float32(), "k": pa.float64(), "g": pa.string_view(), "b": pa.int8()},
        {
            "x": pa.decimal128(9, 2),
            "k": pa.decimal128(38, 0),
            "g": pa.dictionary(pa.int8(), pa.string()),
        },
        {"x": pa.decimal256(50, 20), "k": pa.uint64(), "g": pa.large_binary()},
    ],
    ids=["narrow", "float", "decimal", "wide"],
)
def test_types_may_differ_between_files(client, tmp_path, types):
    first, second = (pa.table(part) for part in split(FRAME, 2))
    assert_same_fit(client.fit(write(tmp_path, recast(first, **types), second), FORMULA), EXPECTED)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd", "data_page_version": "2.0", "row_group_size": 7},
        {"compression": "gzip", "use_dictionary": False, "write_statistics": False},
        {"use_dictionary": False, "column_encoding": {"g": "DELTA_BYTE_ARRAY"}},
        {"dictionary_pagesize_limit": 1, "write_batch_size": 2, "store_schema": False},
    ],
    ids=["zstd", "plain", "delta", "fallback"],
)
def test_encodings(client, tmp_path, options):
    assert_same_fit(client.fit(write(tmp_path, FRAME, **options), FORMULA), EXPECTED)


def test_other_writers_and_names(client, tmp_path):
    a, b, c = split(FRAME, 3)
    pl.from_pandas(a).with_columns(pl.col("g").cast(pl.Categorical)).write_parquet(
        tmp_path / "A.PARQUET"
    )
    duckdb.from_df(b.rename(columns=str.upper)).write_parquet(str(tmp_path / "000000_0"))
    c.astype({"g": "category", "k": "category"}).to_parquet(tmp_path / "[c] é.pq")
    assert_same_fit(client.fit(tmp_path, FORMULA), EXPECTED)
    assert client.fit(tmp_path / "[c] é.pq", FORMULA).statistics["rows"] == len(c)


def test_empty_files_and_leftovers_add_nothing(client, tmp_path):
    write(tmp_path, {"other": pa.array([], pa.int8())}, FRAME)
    write(tmp_path / "_temporary", FRAME)
    (tmp_path / "blank.parquet").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    model = client.fit([tmp_path, tmp_path / "*-1.*"], FORMULA)
    assert_same_fit(model, EXPECTED)
    assert "blank.parquet" in model.notices[0]


def test_a_column_of_only_nulls_may_have_any_type(client, tmp_path):
    hollow = FRAME[:5].assign(g=np.nan, x=pd.array([None] * 5, "string"))
    assert_same_fit(client.fit(write(tmp_path, hollow, FRAME, hollow), FORMULA), EXPECTED)


def test_conflicting_types_name_both_files(client, tmp_path):
    message = refusal(client.fit, write(tmp_path, FRAME, FRAME.astype({"x": str})), FORMULA)
    assert all(word in message for word in ("'x'", "part-0", "part-1"))


def test_names_that_differ_in_case_are_distinct_if_one_file_has_both(client, tmp_path):
    frame = FRAME.assign(X=FRAME.z)
    assert_same_fit(client.fit(write(tmp_path, frame), "y ~ x + X"), reference("y ~ x + X", frame))
    assert "absent" in refusal(client.fit, write(tmp_path, frame, FRAME), "y ~ X")


def test_times_count_seconds_and_days_in_any_unit(client, tmp_path):
    seconds = 1_700_000_000 + np.arange(300) * 4000
    frame = FRAME.assign(t=seconds, d=seconds**2 % 900)
    parts = []
    for part, unit in zip(split(frame, 3), ["ms", "ns", "us"], strict=True):
        t = pa.array(
            part.t.to_numpy().astype("M8[s]").astype(f"M8[{unit}]"), pa.timestamp(unit, "CET")
        )
        parts.append({"t": t, "d": part.d.to_numpy().astype("M8[D]"), "y": part.y})
    write(tmp_path / "old", parts[2], use_deprecated_int96_timestamps=True)
    model, expected = (
        client.fit(write(tmp_path, *parts[:2]), "y ~ t + d"),
        reference("y ~ t + d", frame),
    )
    assert_same_fit(model, expected, rtol=1e-8)
    moment, day = (
        datetime.datetime(2023, 11, 20, 9, tzinfo=datetime.UTC),
        datetime.date(1970, 1, 11),
    )
    wanted = expected.params @ [1, moment.timestamp(), 10]
    assert "should be a date" in refusal(model.predict, {"t": [moment], "d": [20240131]})
    for row in (
        {"t": [moment], "d": [day]},
        {"t": ["2023-11-20T10:00+01:00"], "d": ["1970-01-11"]},
    ):
        assert_allclose(model.predict(row)["prediction"], wanted, rtol=1e-8)
        assert_allclose(model.predict(pa.table(row))["prediction"], wanted, rtol=1e-8)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (pa.array([2**63 + 1, 2**63, 5], pa.uint64()), [str(2**63), str(2**63 + 1)]),
        (pa.array([2**53 + 1, 2**53, -5]), [str(2**53), str(2**53 + 1)]),
        (pa.array([0.1, -0.0, -2], pa.float32()), ["0.0", "0.1"]),
        (pa.array([Decimal("0.07"), Decimal("1.10"), Decimal("0.01")]), ["0.07", "1.1"]),
        (pa.array([b"\xff", b"Z", b"a"]), ["a", "\\xff"]),
        (pa.array([datetime.date(2024, 1, d) for d in (3, 2, 1)]), ["2024-01-02", "2024-01-03"]),
    ],
    ids=["unsigned", "large", "float32", "decimal", "binary", "date"],
)
def test_levels_are_exact_and_sorted(client, tmp_path, values, names):
    model = client.fit(write(tmp_path, *[{"c": values, "y": [1.0, 2, 4]}] * 2), "y ~ C(c)")
    assert list(model.coefficients)[1:] == [f"C(c)[T.{name}]" for name in names]
    for rows in (pa.table({"c": values}), {"c": values.to_pylist()}):
        assert_allclose(model.predict(rows)["prediction"], [1, 2, 4])


@pytest.mark.parametrize(
    ("folders", "formula", "names"),
    [
        (["09", "10", "8"], "y ~ C(key)", ["C(key)[T.9]", "C(key)[T.10]"]),
        (["1.5", "2", "3"], "y ~ key", ["key"]),
        (["007", "7", "8"], "y ~ C(key)", ["C(key)[T.7]", "C(key)[T.8]"]),
        (["2024-01-01", "2024-01-02", "2024-02-01"], "y ~ key", ["key"]),
        (["a%2Fb", "1", "x y"], "y ~ .", ["key[T.a/b]", "key[T.x y]"]),
    ],
)
def test_hive_folders_are_columns(client, tmp_path, folders, formula, names):
    root = tmp_path / "run=3"
    for number, folder in enumerate(folders):
        write(root / f"key={folder}", {"y": [number, number + 0.5]})
    for data in (root, root / "*" / "*.parquet", sorted(root.iterdir())):
        assert list(client.fit(data, formula, where="run == 3").coefficients)[1:] == names


@pytest.mark.parametrize("marker", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_table_formats_are_refused_however_they_are_reached(client, tmp_path, marker):
    table = tmp_path / "table"
    write(table / "data", FRAME)
    (table / marker).parent.mkdir()
    (table / marker).write_text("{}")
    for data in (tmp_path, table, table / "data", table / "*" / "*.parquet"):
        assert "table" in refusal(client.fit, data, FORMULA).replace(str(table), "")


def test_unreadable_files_are_named(client, tmp_path):
    write(tmp_path, FRAME)
    (tmp_path / "notes.csv").write_text("x,y\n1,2\n3,4\n")
    assert "notes.csv" in refusal(client.fit, tmp_path, FORMULA)
    (tmp_path / "notes.csv").unlink()
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(client.fit, tmp_path, FORMULA)
    assert "no file or folder" in refusal(client.fit, tmp_path / "nowhere", FORMULA)


def test_page_checksums_are_verified(client, tmp_path):
    write(
        tmp_path, {"y": FRAME.y}, compression="none", use_dictionary=False, write_page_checksum=True
    )
    with (tmp_path / "part-0.parquet").open("r+b") as file:
        file.seek(1000)
        file.write(b"\0\0")
    assert "part-0" in refusal(client.fit, tmp_path, "y ~ 1")


def test_nulls_count_alike_in_batches_with_and_without_them(client, tmp_path):
    random, rows = np.random.default_rng(0), 700_000
    values = {name: random.integers(1, 99, rows) for name in "abcy"}
    stretch = np.arange(rows) // 140_000  # more than a batch
    nulls = {name: (random.random(rows) < 0.2) & (stretch % 3 == 1) for name in values}
    nulls["a"] |= (random.random(rows) < 0.2) & (stretch == 2)
    kept, weights = random.random(rows) < 0.9, random.integers(0, 9, rows)
    table = {name: pa.array(values[name], mask=nulls[name]) for name in values}
    table["a"] = np.where(nulls["a"], np.nan, values["a"])
    table["c"] = table["c"].cast(pa.uint8())
    data = write(tmp_path, table | {"kept": kept, "w": weights})
    model = client.fit(data, "y ~ a + log(b) + c", where="kept", weights="w")
    incomplete = np.any(list(nulls.values()), axis=0)
    used = kept & ~incomplete & (weights > 0)
    x = np.c_[np.ones(rows), values["a"], np.log(values["b"]), values["c"], values["y"]]
    x = (x * np.sqrt(weights[:, None]))[used]
    assert_allclose(list(model.coefficients.values()), np.linalg.lstsq(x[:, :4], x[:, 4])[0])
    assert model.statistics["rows"] == used.sum()
    assert f"Dropped {np.sum(kept & incomplete):,} rows" in model.notices[0]
    for name, mask in nulls.items():
        assert f"{name} ({np.sum(kept & mask):,})" in model.notices[0]


def test_nulls_are_dropped_and_counted_or_refused(client, tmp_path):
    frame = FRAME.copy()
    frame.loc[:9, "x"], frame.loc[5:19, "g"], frame.loc[:, "z"] = np.nan, None, np.nan
    table = pa.table(frame).set_column(0, "x", pa.array(frame.x.to_numpy()))  # NaN, not null
    model = client.fit(write(tmp_path, table), FORMULA)
    assert_same_fit(model, reference(FORMULA, FRAME[20:]))
    assert model.notices == ["Dropped 20 rows with a null or NaN in: g (15), x (10)."]
    assert "'x'" in refusal(client.fit, tmp_path, FORMULA, missing="error")
    assert "'z'" in refusal(client.fit, tmp_path, "y ~ z")


def test_many_files_are_planned_on_the_cluster(client, tmp_path):
    assert_same_fit(client.fit(write(tmp_path, *split(FRAME, 300)), FORMULA), EXPECTED)


def test_row_groups_of_many_columns(client, tmp_path):
    """These are decoded a few columns at a time, and not streamed."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(130_000, 30))).add_prefix("x")
    frame = frame.assign(
        g=random.choice(["a", "b"], len(frame)), i=frame.index, y=frame.x3 + frame.x0**2
    )
    model = client.fit(
        write(tmp_path, frame, row_group_size=60_000), "y ~ . - i", where="i > 70000"
    )
    assert_same_fit(model, reference("y ~ . - i", frame[70_001:]))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["", "NA", "null", "1.5", "2"], "number(c)"),
        ([1e200, 2.0, 3.0], "overflow"),
    ],
)
def test_values_that_cannot_be_used_as_they_stand(client, tmp_path, values, words):
    write(tmp_path, {"c": values, "y": np.arange(len(values))})
    assert words in refusal(client.fit, tmp_path, "y ~ c")


def test_large_unsigned_levels_do_not_wrap_beside_signed_ones(client, tmp_path):
    write(tmp_path, {"c": pa.array([2**64 - 1], pa.uint64()), "y": [1]}, {"c": [-1], "y": [2]})
    assert "2**63" in refusal(client.fit, tmp_path, "y ~ C(c)")


def test_nulls_and_nans_are_counted_alike_where_they_share_rows(client, tmp_path):
    row = np.arange(len(FRAME))
    frame = FRAME.assign(x=FRAME.x.mask(row % 2 == 0), y=FRAME.y.mask(row % 3 == 0))
    frame = frame.assign(g=FRAME.g.mask(row % 5 == 0))
    with_nans = pa.table(frame).drop(["x"]).append_column("x", pa.array(frame.x.to_numpy()))
    assert with_nans["x"].null_count == 0
    for name, rows in {"nulls": frame, "nans": with_nans}.items():
        model = client.fit(write(tmp_path / name, rows), "y ~ x + z + g")
        assert_same_fit(model, reference("y ~ x + z + g", frame.dropna()))
        (message,) = model.notices
        assert all(f"{c} ({frame[c].isna().sum():,})" in message for c in "xyg"), message


def test_files_may_hold_their_text_in_other_places(client, tmp_path):
    orders = ["g", "x", "y", "h"], ["x", "h", "g", "y"], ["h", "y", "x", "g"]
    data = write(tmp_path, *(part[o] for part, o in zip(split(FRAME, 3), orders, strict=True)))
    assert_same_fit(client.fit(data, "y ~ x + g", cache=False), reference("y ~ x + g", FRAME))


def test_floats_with_no_range_widen_integers_even_beside_a_hollow_file(client, tmp_path):
    hollow = {"c": pa.array([None], pa.string()), "y": [9.0]}
    write(tmp_path, {"c": [1, 1], "y": [1.0, 1.0]}, hollow)
    pq.write_table(pa.table({"c": [np.nan], "y": [9.0]}), tmp_path / "nans.parquet")
    assert client.describe(tmp_path).columns["c"].kind == "number"

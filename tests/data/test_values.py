"""Values that are awkward to name or to compare."""

import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from datasets import refusal, seeded, write
from hypothesis import given
from hypothesis import strategies as st

from tallfit_service.design import decimals

Y = [1.0, 2.0, 4.0]


def test_uuids_are_named_and_matched_as_text(client, tmp_path):
    ids = [uuid.UUID(int=k * 2**120 + 200) for k in range(3)]
    column = pa.array([value.bytes for value in ids], pa.uuid())
    data = write(tmp_path, {"id": column, "y": Y})
    model = client.fit(data, "y ~ 0 + id", where=f"id != '{ids[0]}'")
    assert model.coefficients == pytest.approx({f"id[{ids[1]}]": 2, f"id[{ids[2]}]": 4})
    for ids_given in ([str(ids[2])], column[2:]):
        assert model.predict({"id": ids_given})["prediction"].to_pylist() == pytest.approx([4])


@pytest.mark.parametrize("kind", [pa.decimal128(38, 18), pa.decimal128(38, 25)], ids=str)
@pytest.mark.parametrize("most", [900, 10**7])
def test_wide_decimals_equal_the_floats_that_spell_them(client, tmp_path, kind, most):
    cents = np.unique(np.random.default_rng(0).integers(0, most, 200)).tolist()
    column = pa.array([Decimal(value) / 100 for value in cents], kind)
    data = write(tmp_path, {"price": column, "y": np.arange(len(cents))})
    model = client.fit(data, "y ~ 1", where=f"price in {[value / 100 for value in cents]}")
    assert model.statistics["rows"] == len(cents)


def test_a_timestamp_past_the_year_9999_has_a_name(client, tmp_path):
    moments = pa.array([0, 1500, 253_402_300_800_000], pa.timestamp("ms"))
    model = client.fit(write(tmp_path, {"t": moments, "y": Y}), "y ~ 0 + C(t)")
    expected = ["1970-01-01 00:00:00", "1970-01-01 00:00:01.500000", "10000-01-01 00:00:00"]
    assert list(model.coefficients) == [f"C(t)[{text}]" for text in expected]


def test_a_column_cannot_hide_the_intercept(client, tmp_path):
    data = write(tmp_path, {"Intercept": [0, 1, 3], "y": Y})
    assert "I(Intercept)" in refusal(client.fit, data, "y ~ .")
    got = client.fit(data, "y ~ I(Intercept)").coefficients
    assert got == pytest.approx({"Intercept": 1, "I(Intercept)": 1})


@pytest.mark.parametrize("stored", ["int64", "float64"])
def test_a_number_in_a_file_is_not_taken_for_a_time(client, tmp_path, stored):
    moments = np.arange(50).astype("datetime64[s]")
    model = client.fit(write(tmp_path / "fit", {"y": np.arange(50.0) % 7, "t": moments}), "y ~ t")
    new = write(tmp_path / "new", {"y": [1.0], "t": np.array([20240131], stored)})
    assert "'t'" in refusal(model.score, new, tmp_path / "scores")
    assert "'t'" in refusal(model.evaluate, new)


@pytest.mark.parametrize(
    "kind", [pa.decimal128(20, 0), pa.decimal128(38, 10), pa.decimal256(50, 0)], ids=str
)
@pytest.mark.parametrize("first", [10**18, 10**19, -(10**19)])
def test_long_decimal_ids_are_exact_in_filters(client, tmp_path, kind, first):
    ids = [first + row % 4 for row in range(40)] + [2 * 10**19, -1, None]
    column = pa.array([value and Decimal(value) for value in ids], kind)
    data = write(tmp_path, {"id": column, "y": np.arange(len(ids))})
    for where, holds in {
        f"id == {first + 1}": lambda value: value == first + 1,
        f"id > {first + 1}": lambda value: value > first + 1,
        f"id in ({first}, {first + 3})": lambda value: value in (first, first + 3),
        "id % 4 == 1": lambda value: value % 4 == 1,
    }.items():
        rows = [row for row, value in enumerate(ids[:-1]) if holds(value)]
        model = client.fit(data, "y ~ 1", where=where)
        assert model.statistics["rows"] == len(rows), where
        assert model.coefficients["Intercept"] == pytest.approx(np.mean(rows))


@pytest.mark.parametrize(
    ("column", "formula", "options"),
    [
        (pa.array([Decimal(10**19 + k) for k in range(4)]), "y ~ C(id)", {}),
        (pa.array([Decimal(10**19 + k) for k in range(4)]), "y ~ 1", {"cluster": "id"}),
        (pa.array([Decimal(10**16 + k) for k in range(4)], pa.decimal128(38, 10)), "y ~ C(id)", {}),
        (pa.array([10**17 + k for k in range(4)]), "y ~ C(id + 1)", {}),
        (pa.array([-(2**53) - k % 2 for k in range(4)]), "y ~ C(id + 0)", {}),
        (pa.array([Decimal(-(2**53) - 1)] * 4, pa.decimal128(38, 10)), "y ~ C(id)", {}),
    ],
)
def test_ids_too_long_to_tell_apart_are_refused_as_levels(
    client, tmp_path, column, formula, options
):
    data = write(tmp_path, {"id": column, "y": np.arange(4.0)})
    message = refusal(client.fit, data, formula, **options)
    assert "category id" in message and "part-0.parquet" in message


def test_a_long_id_that_the_filter_drops_leaves_the_others_exact(client, tmp_path):
    ids = [10**18 + row % 3 for row in range(9)] + [10**19]
    data = write(tmp_path, {"id": pa.array(map(Decimal, ids)), "y": np.arange(10.0) % 3})
    model = client.fit(data, "y ~ 0 + C(id)", where="id < 5000000000000000000")
    assert model.coefficients == pytest.approx({f"C(id)[{10**18 + k}]": k for k in range(3)})


@seeded(60)
@given(
    kind=st.sampled_from(
        [pa.decimal32(9, 2), pa.decimal64(18, 6), pa.decimal128(38, 18), pa.decimal256(70, 30)]
    ),
    data=st.data(),
)
def test_decimals_of_any_width_come_out_as_python_has_them(kind, data):
    most = 10 ** data.draw(st.integers(1, kind.precision)) - 1
    unscaled = data.draw(st.lists(st.integers(-most, most), min_size=1, max_size=5))
    exact = [Decimal(f"{value}e-{kind.scale}") for value in unscaled]
    found = decimals.values_of(pa.array([None, None, *exact], kind)[1:])[1:].astype(float)
    np.testing.assert_allclose(found, list(map(float, exact)), rtol=1.5e-15)


@pytest.mark.parametrize("kind", [pa.decimal128(38, 18), pa.decimal256(70, 30)], ids=str)
def test_decimals_of_15_digits_are_the_nearest_floats(kind):
    random = np.random.default_rng(0)
    digits, places = random.integers(-(10**15), 10**15, 20_000), random.integers(1, 19, 20_000)
    exact = [Decimal(f"{value}e-{k}") for value, k in zip(digits, places, strict=True)]
    assert decimals.values_of(pa.array(exact, kind)).tolist() == list(map(float, exact))


def test_bytes_that_stand_for_numbers_are_not_taken_for_labels(client, tmp_path):
    rows = "select i::double y, i x, to_seconds(i) wait, i::bignum big from range(9) t(i)"
    duckdb.sql(rows).to_parquet(str(path := tmp_path / "waits.parquet"))
    assert "calendar interval" in refusal(client.fit, path, "y ~ wait")
    assert client.fit(path, "y ~ x").coefficients["x"] == pytest.approx(1)
    assert "'big'" in refusal(client.fit, duckdb.sql(rows).select("y", "big"), "y ~ big")
    twelve = pa.array([b"a" * 12, b"b" * 12, b"b" * 12], pa.binary(12))
    model = client.fit(write(tmp_path / "labels", {"g": twelve, "y": Y}), "y ~ 0 + g")
    assert list(model.coefficients.values()) == pytest.approx([1, 3])

"""Small files are encoded together, which nothing that a user sees may show."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import assert_same_fit, reference, refusal, shop, split, write

FRAME = shop(900)


def test_partitions_nulls_and_changing_types(client, tmp_path):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.f > 1), day=np.arange(900) // 30 % 7)
    for number, part in enumerate(split(frame, 30)):
        part = part.astype({"k": "int8" if number % 11 else "float32"})
        write(tmp_path / f"batch={number}" / f"day={number % 7}", part.drop(columns="day"))
    formula = "y ~ x + k + g + C(day)"
    model = client.fit(tmp_path, formula, where="z > 3", cache=False)
    assert_same_fit(model, reference(formula, frame[frame.z > 3].dropna()))


def test_a_row_keeps_its_fold(client, tmp_path):
    data = write(tmp_path, *split(FRAME, 9))
    options = {"method": "ridge", "where": "u > 2", "folds": 4}
    joined, apart = (
        client.fit(data, "y ~ x + g", cache=cache, **options) for cache in (False, True)
    )
    assert joined.statistics["cv_error"] == pytest.approx(apart.statistics["cv_error"], 1e-12)


def test_a_refusal_names_the_file_at_fault(client, tmp_path):
    data = write(tmp_path, *split(FRAME.assign(u=FRAME.u.mask(FRAME.index == 650, 0)), 9))
    assert "part-6.parquet" in refusal(client.fit, data, "y ~ log(u)", cache=False)


def test_labels_that_together_outgrow_their_codes(client, tmp_path):
    frame = FRAME.assign(g=[f"g{row // 3:03}" for row in range(900)])
    parts = [pa.table(part.astype({"g": pd.CategoricalDtype()})) for part in split(frame, 3)]
    assert parts[0]["g"].type.index_type == pa.int8()
    model = client.fit(write(tmp_path, *parts, use_dictionary=False), "y ~ x + g", cache=False)
    assert_same_fit(model, reference("y ~ x + g", frame), 1e-8)


def test_tiny_row_groups_of_text_keep_their_rows_in_order(client, tmp_path):
    data = write(tmp_path / "data", FRAME, row_group_size=7)
    model = client.fit(data, "y ~ x + g", where="z > 3")
    assert_same_fit(model, reference("y ~ x + g", FRAME[FRAME.z > 3]))
    model.score(data, tmp_path / "scores")
    scores = pd.read_parquet(tmp_path / "scores")["prediction"]
    np.testing.assert_allclose(scores, model.predict(FRAME)["prediction"])


def test_a_column_that_files_lack_or_fill_with_nan_is_null(client, tmp_path):
    first, second, third = split(FRAME, 3)
    nans = pa.table(third.drop(columns="g")).append_column("g", pa.array(np.full(300, np.nan)))
    data = write(tmp_path, first, second.drop(columns="x"), nans)
    model = client.fit(data, "y ~ x + g", absent_columns="null")
    assert_same_fit(model, reference("y ~ x + g", first))

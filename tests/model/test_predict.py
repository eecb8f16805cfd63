import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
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

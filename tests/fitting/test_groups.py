"""Each group's model is the one that its rows give alone."""

import numpy as np
import pandas as pd
import pytest
from datasets import assert_same_fit, reference, refusal, shop, split, write
from numpy.testing import assert_allclose

import tallfit

FRAME = shop(1500).assign(
    shop=lambda f: np.arange(1500) % 25, fold=lambda f: np.arange(1500) // 25 % 3
)
FRAME = FRAME[~((FRAME.shop == 3) & (FRAME.g == "blue"))]  # this one lacks the reference level
FRAME = pd.concat([FRAME, FRAME[:2].assign(shop=99)], ignore_index=True).assign(
    total=lambda f: f.x + f.z
)


def known(values):
    return {name: value for name, value in values.items() if value is not None}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shops"), *split(FRAME, 3))


@pytest.mark.parametrize("formula", ["y ~ x * g + z", "y ~ x + z"])
def test_least_squares(client, data, formula):
    job = client.submit(data, formula, by="shop", weights="w")
    model = job.wait()
    assert job.progress.pass_number == 1
    assert model.groups == [str(k) for k in range(25)]
    assert "99 (too few rows: 2)" in model.notices[0]
    got = model.predict(FRAME, interval="confidence").to_pandas()
    for k, rows in FRAME[FRAME.shop < 25].groupby("shop"):
        expected = reference(formula, rows, rows.w)
        assert_same_fit(model.group(k), expected)
        assert model.coefficients[f"shop[{k}]:x"] == pytest.approx(expected.params["x"])
        assert_allclose(
            got.loc[rows.index, ["lower", "upper"]], expected.get_prediction().conf_int()
        )
    assert list(got.reason[-2:]) == ["shop '99' has no model"] * 2


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + total + g", {"covariance": "hc3"}),
        ("log(u) ~ x + g:h", {}),
        ("y ~ x + z + g", {"method": "lasso", "fold_column": "fold"}),
        ("y ~ x + z + u + g", {"method": "forward", "folds": 3, "test": "fold == 0"}),
    ],
)
def test_any_method_and_further_passes(client, data, formula, options):
    job = client.submit(data, formula, by="shop", **options)
    model = job.wait()
    assert job.progress.pass_number <= 3
    for k in (3, 24):
        alone, own = client.fit(data, formula, where=f"shop == {k}", **options), model.group(k)
        assert known(own.coefficients) == pytest.approx(known(alone.coefficients), 1e-6, 1e-9)
        assert own.statistics == pytest.approx(alone.statistics, rel=1e-6)
        if not model.no_inference:
            assert known(own.standard_errors) == pytest.approx(known(alone.standard_errors))


def test_rows_and_questions_with_no_group(client, data):
    model = client.fit(data, "y ~ x", by="h")
    got = model.predict({"x": [1.0] * 3, "h": ["east", None, "up"]}).to_pydict()
    assert got["reason"] == [None, "h is null", "h 'up' has no model"]
    assert model.group("east").test("x = 0").p_value < 0.01
    with pytest.raises(tallfit.FailedPrecondition, match=r"model.group\('east'\)"):
        model.test("x = 0")
    with pytest.raises(tallfit.NotFound, match="Did you mean 'east'"):
        model.group("East")
    assert "too few rows" in refusal(client.fit, data, "y ~ x + z", by="u")
    assert "likewise in 3 others" in client.fit(data, "y ~ x + z + total", by="h").notices[0]


def test_an_id_is_refused_as_a_group(client, tmp_path):
    data = write(tmp_path, {"i": np.arange(150_000), "y": np.ones(150_000)})
    assert "100,000" in refusal(client.fit, data, "y ~ 1", by="i")


def test_a_statistic_that_the_first_group_lacks_is_listed_for_the_others(client, tmp_path):
    frame = FRAME[FRAME.shop < 2].assign(y=lambda f: f.y.where(f.shop == 1, 1.0))
    table = client.fit(write(tmp_path, frame), "y ~ x", by="shop").details("groups")
    expected = reference("y ~ x", frame[frame.shop == 1]).rsquared
    assert table["r_squared"].to_pylist() == [None, pytest.approx(expected)]


def test_a_refit_that_turns_diagnosis_off_keeps_its_groups(client, data):
    model = client.fit(data, "y ~ x", by="shop")
    assert model.refit(diagnose=False).coefficients == pytest.approx(model.coefficients)


def test_a_step_of_each_groups_path_can_be_evaluated(client, tmp_path):
    frame = FRAME[FRAME.shop < 2]
    data = write(tmp_path, frame)
    model = client.fit(data, "y ~ x + z", by="shop", method="lasso", penalties=[1e3, 0.01], folds=3)
    about_means = frame.y - frame.groupby("shop").y.transform("mean")
    assert model.evaluate(data, step=0).rmse == pytest.approx(np.sqrt(np.mean(about_means**2)))

"""Pooled and hashed categories, against fits on labels that pandas grouped."""

import numpy as np
import pandas as pd
import pytest
from datasets import reference, refusal, shop, split, write
from numpy.testing import assert_allclose

from tallfit_service.stats.label_counts import MAX_LABELS

IDS = np.random.default_rng(3).zipf(1.4, 2000)
FRAME = shop(2000).assign(id=IDS, site=[f"site {i:020}" for i in IDS])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sites"), *split(FRAME, 3))


@pytest.mark.parametrize("column", ["id", "site"])
@pytest.mark.parametrize("option", ["min_count=25", "top=4"])
def test_rare_and_unseen_levels_share_the_pool(client, data, column, option):
    model = client.fit(data, f"y ~ x * C({column}, {option})", where="z > 3")
    frame = FRAME[FRAME.z > 3]
    counts = frame.id.value_counts()
    kept = counts.index[:4] if option == "top=4" else counts.index[counts >= 25]
    expected = reference("y ~ x * C(p)", frame.assign(p=frame.id.where(frame.id.isin(kept), 999)))
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-9)
    assert list(model.coefficients)[-1] == f"x:C({column}, {option})[T.<other>]"
    got = model.predict(frame)
    assert_allclose(got["prediction"], expected.fittedvalues, 1e-9)
    assert got["reason"].is_null().to_pylist() == list(frame.id.isin(kept))

    rows = {"x": [0.0, 0.0], column: [-5 if column == "id" else "new", None]}
    unseen, null = model.predict(rows).to_pylist()
    assert unseen["prediction"] == pytest.approx(
        expected.params[["Intercept", "C(p)[T.999]"]].sum()
    )
    assert f"'{rows[column][0]}', which is pooled" in unseen["reason"]
    assert null == {"prediction": None, "reason": f"{column} is null"}


def test_levels_are_counted_by_frequency_among_the_rows_that_are_used(client, tmp_path):
    frame = pd.DataFrame(
        {
            "g": ["a", "a", "a", "b", "c", "c", "c", "<other>", None],
            "f": [1, 1, 1, 3, 1, 1, 1, 3, 1],
            "y": [1, 2, 3, 4, 5, None, 6, 7, 8],
        }
    )
    formula = "y ~ 0 + C(g, min_count=3)"
    got = client.fit(write(tmp_path, frame), formula, frequency="f", missing="impute").coefficients
    levels = {name.split("[")[1][:-1]: value for name, value in got.items()}
    assert levels == pytest.approx({"'<other>'": 7, "a": 2, "b": 4, "<null>": 8, "<other>": 5.5})


def test_more_labels_than_one_pass_can_count(client, tmp_path):
    ids = np.r_[np.arange(MAX_LABELS + 500_000), np.repeat(np.arange(40), 2)]
    got = client.fit(write(tmp_path, {"id": ids, "y": ids * 1.0}), "y ~ 0 + C(id, min_count=3)")
    assert_allclose(list(got.coefficients.values())[:-1], np.arange(40), atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "buckets"),
    [
        (["", "a", "shoes", "a label of many bytes", "größe"], [0, 285, 811, 220, 501]),
        ([0, 1, -7, 2**53 + 1], [796, 412, 841, 104]),
        ([0.0, 1.0, -7.0], [796, 412, 841]),
    ],
)
def test_hashes_never_change(client, tmp_path, labels, buckets):
    data = write(tmp_path, {"g": labels, "y": np.arange(len(labels))})
    got = client.fit(data, "y ~ 0 + C(g, hash=1000)").coefficients
    assert [int(name.split("[")[1][:-1]) for name in sorted(got, key=got.get)] == buckets


def test_hashing_fits_the_mean_of_each_bucket_and_answers_any_label(client, data):
    model = client.fit(data, "y ~ C(site, hash=8)")
    assert list(model.coefficients)[1:] == [f"C(site, hash=8)[T.{k}]" for k in range(1, 8)]
    fitted = model.predict(FRAME)["prediction"].to_numpy()
    assert len(set(fitted)) == 8 and (pd.Series(fitted).groupby(IDS).nunique() == 1).all()
    assert_allclose(fitted, FRAME.y.groupby(fitted).transform("mean"))
    new, null = model.predict({"site": ["new", None]})["prediction"].to_pylist()
    assert new in fitted and null is None


@pytest.mark.parametrize(
    ("option", "words"), [("top=0", "from 1 to"), ("hash=9, top=2", "does not go with")]
)
def test_bad_options(client, data, option, words):
    assert words in refusal(client.fit, data, f"y ~ C(id, {option})")

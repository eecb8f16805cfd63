"""missing="impute", against fits on frames that pandas filled."""

import numpy as np
import pytest
from datasets import reference, refusal, shop, split, write
from numpy.testing import assert_allclose


def with_gaps(frame, *names):
    random = np.random.default_rng(2)
    return frame.assign(**{c: frame[c].mask(random.random(len(frame)) < 0.15) for c in names})


FRAME = with_gaps(shop(900), "x", "u", "g", "k", "w", "y")
USED = FRAME.dropna(subset="y")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("gaps"), *split(FRAME, 3))


def filled(column):
    return column.fillna(column.mean())


def test_numbers_get_their_mean_and_an_indicator_and_labels_a_level(client, data):
    model = client.fit(data, "y ~ x * g + z + log(u) + C(k)", missing="impute")
    frame = USED.assign(
        x=filled(USED.x), v=filled(np.log(USED.u)), a=USED.x.isna(), b=USED.u.isna()
    )
    frame = frame.assign(g=frame.g.fillna("zzz"), k=frame.k.fillna(99))
    expected = reference("y ~ x * g + z + v + C(k) + a + b", frame)
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-9)
    assert {"g[T.<null>]", "C(k)[T.<null>]", "I(x is null)"} <= {*model.coefficients}
    assert model.statistics["rows"] == len(USED)
    got = model.predict(USED, interval="confidence")
    assert_allclose(got["lower"], expected.get_prediction().conf_int()[:, 0], 1e-8)
    assert got["reason"].is_valid().to_pylist() == list(USED[[*"xguk"]].isna().any(axis=1))


def test_a_column_without_nulls_in_training_is_imputed_at_predict(client, data):
    model = client.fit(data, "y ~ z + h", missing="impute")
    got = model.predict({"z": [None, USED.z.mean(), 1.0], "h": ["east", "east", None]}).to_pydict()
    assert got["prediction"] == [pytest.approx(got["prediction"][1])] * 2 + [None]
    assert got["reason"] == ["z is null, and is imputed", None, "h has the unseen level '<null>'"]


def test_a_basis_takes_its_knots_from_the_values_that_are_there(client, data):
    model = client.fit(data, "y ~ bs(u, df=4)", missing="impute")
    frame = USED.assign(u=filled(USED.u), a=USED.u.isna())
    bounds = f"lower_bound={FRAME.u.min()}, upper_bound={FRAME.u.max()}"
    expected = reference(f"y ~ bs(u, knots=[{FRAME.u.median()}], {bounds}) + a", frame)
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-8)


@pytest.mark.parametrize("option", ["weights", "offset"])
def test_weights_and_offsets_are_never_imputed(client, data, option):
    model = client.fit(data, "y ~ x + w", missing="impute", **{option: "w"})
    assert model.statistics["rows"] == USED.w.count()
    assert list(model.coefficients) == ["Intercept", "x", "w", "I(x is null)"]
    assert model.predict({"x": [1.0], "w": [None]})["reason"].to_pylist() == ["w is null"]


def test_a_value_outside_a_functions_domain_is_not_taken_for_a_null(client, data):
    for term in ("u:log(x)", "C(floor(log(x)))"):
        assert 'where="x > 0"' in refusal(client.fit, data, f"y ~ {term}", missing="impute")
    model = client.fit(data, "y ~ log(u) + C(floor(sqrt(u)))", missing="impute")
    assert model.predict({"u": [-1.0, None]})["prediction"].is_null().to_pylist() == [True, False]

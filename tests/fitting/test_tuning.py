"""The one tuning mechanism, through the lasso, against scikit-learn."""

import numpy as np
import pytest
from datasets import reference, refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso

import tallfit

FRAME = shop(600).assign(fold=lambda f: np.arange(600) % 4, user=lambda f: np.arange(600) // 3)
COLUMNS, PENALTIES = ["x", "z", "u", "k"], [0.6, 0.3, 0.1, 0.03, 0.003]
FORMULA, OPTIONS = (
    "y ~ x + z + u + k",
    {"method": "lasso", "standardize": False, "penalties": PENALTIES},
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(FRAME, 3))


def lasso(rows, penalty):
    return Lasso(penalty, tol=1e-13).fit(rows[COLUMNS], rows.y, sample_weight=rows.w)


def errors(train, held, penalty):
    return (held.y - lasso(train, penalty).predict(held[COLUMNS])) ** 2


def test_folds_and_the_rule_of_one_standard_error(client, data):
    model = client.fit(
        data, FORMULA, weights="w", fold_column="fold", criterion="cv_1se", **OPTIONS
    )
    folds = [rows for _, rows in FRAME.groupby("fold")]
    losses = np.array(
        [
            [np.average(errors(FRAME.drop(f.index), f, p), weights=f.w) for p in PENALTIES]
            for f in folds
        ]
    )
    weights = [f.w.sum() for f in folds]
    mean = np.average(losses, axis=0, weights=weights)
    error = np.sqrt(np.average((losses - mean) ** 2, axis=0, weights=weights) / 3)
    assert_allclose(
        [[step.cv_error, step.cv_standard_error] for step in model.path], np.c_[mean, error], 1e-6
    )
    assert model.chosen_step == np.argmax(mean <= mean.min() + error[mean.argmin()]) < mean.argmin()


def test_validation_and_test_sets(client, data):
    model = client.fit(
        data, FORMULA, weights="w", validation="fold >= 2", test="fold == 3", **OPTIONS
    )
    train, validation, test = FRAME[FRAME.fold < 2], FRAME[FRAME.fold == 2], FRAME[FRAME.fold == 3]
    expected = [np.average(errors(train, validation, p), weights=validation.w) for p in PENALTIES]
    assert_allclose([step.cv_error for step in model.path], expected, 1e-6)
    losses = errors(FRAME[FRAME.fold < 3], test, PENALTIES[np.argmin(expected)])
    mean = np.average(losses, weights=test.w)
    error = np.std(test.w * (losses - mean), ddof=1) * np.sqrt(150) / test.w.sum()
    found = [
        model.statistics[name]
        for name in ("rows", "test_rows", "test_error", "test_standard_error")
    ]
    assert found == pytest.approx([450, 150, mean, error])


def test_random_parts_follow_the_seed_and_the_key(client, data):
    def fit(**options):
        return client.fit(data, FORMULA, validation=0.2, test=0.3, **OPTIONS, **options).statistics

    assert fit() == fit() != fit(seed=1)
    assert fit()["test_rows"] == pytest.approx(180, abs=35)
    assert all(fit(fold_by="user", seed=seed)["test_rows"] % 3 == 0 for seed in range(6))


@pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "gcv"])
def test_criteria(client, data, criterion):
    model, frame = client.fit(data, FORMULA, criterion=criterion, **OPTIONS), FRAME.assign(w=1.0)
    rss = np.array([errors(frame, frame, p).sum() for p in PENALTIES])
    df = np.array([1 + np.count_nonzero(lasso(frame, p).coef_) for p in PENALTIES])
    misfit = 600 * (np.log(2 * np.pi * rss / 600) + 1)
    expected = {
        "aic": misfit + 2 * (df + 1),
        "bic": misfit + np.log(600) * (df + 1),
        "cp": rss / reference(FORMULA, FRAME).scale - 600 + 2 * df,
        "gcv": rss / 600 / (1 - df / 600) ** 2,
    }[criterion]
    assert_allclose([step.statistics[criterion] for step in model.path], expected, 1e-5)
    assert model.chosen_step == expected.argmin()


def test_any_step_predicts_and_relaxing_refits(client, data):
    model, expected = client.fit(data, FORMULA, weights="w", **OPTIONS), lasso(FRAME, 0.3)
    assert_allclose(list(model.path[1].coefficients.values())[1:], expected.coef_, atol=1e-7)
    assert_allclose(
        model.predict(FRAME, step=1)["prediction"], expected.predict(FRAME[COLUMNS]), atol=1e-6
    )
    assert "steps 0 to 4" in refusal(model.predict, FRAME, step=5)
    relaxed = client.fit(data, FORMULA, method="lasso", penalty=0.2, relax=True).coefficients
    assert {k: v for k, v in relaxed.items() if v} == pytest.approx(
        dict(reference("y ~ x + z", FRAME).params)
    )


def test_the_empty_model_is_a_candidate(client, data):
    model = client.fit(data, "w ~ x + z + u", method="pcr", criterion="bic")
    assert model.coefficients == pytest.approx(
        {"Intercept": FRAME.w.mean(), "x": 0, "z": 0, "u": 0}
    )


def test_no_naive_inference(client, data):
    model = client.fit(data, "y ~ x + g", method="lasso")
    for ask in (
        lambda: model.p_values,
        model.anova,
        lambda: model.predict(FRAME, interval="confidence"),
    ):
        with pytest.raises(tallfit.FailedPrecondition, match="inference="):
            ask()
    got = model.predict({"x": [0.0], "g": ["pink"]}).to_pylist()[0]
    assert got["prediction"] == pytest.approx(model.coefficients["Intercept"])
    assert "pink" in got["reason"]


def test_inference_uses_only_rows_that_took_no_part_in_selection(client, tmp_path):
    frame = FRAME.assign(half=np.arange(600) % 2)
    options = {"method": "forward", "size": 2, "inference": 0.5, "fold_by": "half", "seed": 2}
    model = client.fit(write(tmp_path, frame), FORMULA, **options)  # this seed parts the halves
    halves = [reference("y ~ x + z", rows) for _, rows in frame.groupby("half")]
    expected = min(halves, key=lambda fit: abs(fit.params["x"] - model.coefficients["x"]))
    assert {k: v for k, v in model.standard_errors.items() if v} == pytest.approx(
        dict(expected.bse)
    )
    assert (model.coefficients["u"], model.p_values["u"]) == (0, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"test": "x > 99"}, "No rows fall in the test set"),
        ({"validation": "x < 99"}, "none to train on"),
        ({"validation": 0.6, "test": 0.5}, "none to train on"),
        ({"fold_column": "user"}, "fold_by"),
        ({"fold_column": "fold", "where": "fold == 1"}, "two folds"),
        ({"size": 3}, "does not apply"),
        ({"folds": 5, "criterion": "aic"}, "does not apply"),
    ],
)
def test_bad_tuning(client, data, options, words):
    assert words in refusal(client.fit, data, FORMULA, method="lasso", **options)


def test_components_of_unscaled_columns_keep_their_digits(client, tmp_path):
    data = write(tmp_path, FRAME.assign(u=FRAME.u * 1e9, twice=2 * FRAME.x))
    model = client.fit(data, "y ~ x + z + u + twice", method="pcr", components=3, standardize=False)
    assert model.statistics["rss"] == pytest.approx(reference("y ~ x + z + u", FRAME).ssr)


def test_a_level_that_only_the_test_rows_have_is_not_predicted(client, data):
    model = client.fit(data, "y ~ x + g", method="stepwise", test="g == 'red'")
    assert model.predict({"x": [0.0, 0.0], "g": ["blue", "red"]})["prediction"].null_count == 1


@pytest.mark.parametrize("route", ["gram", "chunked"])
def test_relaxing_keeps_the_signs(client, tmp_path, route):
    """The penalty on a lets its near twin b in, which least squares would then make negative."""
    a, gap, c, noise = np.random.default_rng(0).normal(size=(4, 200))
    b = a + 0.3 * gap
    y = 3 * a - 0.5 * b - c + 0.1 * noise
    model = client.fit(
        write(tmp_path, {"y": y, "a": a, "b": b, "c": c}),
        "y ~ a + b + c",
        method="lasso",
        penalty=0.05,
        penalty_factors={"a": 6},
        signs={"b": "positive"},
        relax=True,
        route=route,
    )
    lowest = [-np.inf, -np.inf, 0, -np.inf]
    expected = lsq_linear(np.c_[np.ones(200), a, b, c], y, (lowest, np.inf), method="bvls").x
    assert list(model.coefficients.values()) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("method", ["forward", "best_subset", "lars", "pls"])
@pytest.mark.parametrize("slope", [2, 0])
def test_cp_finds_a_fit_that_leaves_no_noise(client, tmp_path, method, slope):
    x, z = np.tile([-1.0, 1.0], 8), np.repeat([-1.0, 1.0], 8)
    data = write(tmp_path, {"y": 1 + slope * x, "x": x, "z": z})
    model = client.fit(data, "y ~ x + z", method=method, criterion="cp")
    assert model.coefficients == pytest.approx({"Intercept": 1, "x": slope, "z": 0})


def test_a_refit_keeps_fold_by_just_while_it_draws_rows(client, data):
    model = client.fit(data, FORMULA, method="lasso", fold_by="x", folds=3)
    tested = model.refit(criterion="bic", test=0.3)
    assert tested.spec["fold_by"] == "x"
    assert "fold_by" not in tested.refit(criterion="aic", test=None).spec

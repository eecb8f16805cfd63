"""Kernel ridge, Gaussian processes and support vector regression, through the client."""

import numpy as np
import pandas as pd
import pytest
from datasets import refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

import tallfit

RAW = {"standardize": False}
NEW = pd.DataFrame({"a": np.linspace(-5, 5, 21), "b": np.linspace(1, -1, 21)})


def waves(rows):
    random = np.random.default_rng(1)
    a, b = random.uniform(-3, 3, (2, rows))
    truth = 5 + np.sin(2 * a) + a * b / 4
    columns = {"a": a, "b": b, "truth": truth, "y": truth + random.normal(0, 0.2, rows)}
    amounts = {"w": random.uniform(0.5, 2, rows), "f": random.integers(1, 3, rows)}
    return pd.DataFrame(columns | amounts | {"fold": np.arange(rows) % 3})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return waves(150), write(tmp_path_factory.mktemp("small"), *split(waves(150), 2))


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    return waves(15_000), write(tmp_path_factory.mktemp("tall"), *split(waves(15_000), 3))


def predicted(model, rows=NEW, column="prediction", **options):
    return model.predict(rows, **options)[column].to_numpy()


def dual(x, y, w, penalty, new, gamma):
    """Solve (K + n penalty / w) a + intercept = y with sum a = 0, and predict."""
    system = np.pad(
        rbf_kernel(x, gamma=gamma) + np.diag(w.sum() * penalty / w),
        (0, 1),
        "constant",
        constant_values=1,
    )
    system[-1, -1] = 0
    solution = np.linalg.solve(system, np.r_[y, 0])
    return rbf_kernel(new, x, gamma=gamma) @ solution[:-1] + solution[-1]


def test_an_exact_fit_solves_the_dual_even_beyond_the_rows(client, small):
    frame, data = small
    options = {"sigma": 1.0, "penalty": 1e-5, "weights": "w", "frequency": "f", "offset": "b"}
    model = client.fit(data, "y ~ a", method="kernel_ridge", **options, **RAW)
    expected = dual(frame[["a"]], frame.y - frame.b, frame.w * frame.f, 1e-5, NEW[["a"]], 0.5)
    assert_allclose(predicted(model), expected + NEW.b, atol=1e-6)
    assert "exact" in str(model.notices) and list(model.coefficients) == ["Intercept"]
    residuals = frame.y - predicted(model, frame)
    assert_allclose(model.statistics["rss"], (frame.w * frame.f) @ residuals**2)


def test_folds_and_steps_match_separate_fits(client, small):
    frame, data = small
    x, penalties = frame[["a", "b"]], [0.1, 1e-3, 1e-7]
    options = {"sigma": 1.0, "penalties": penalties, "fold_column": "fold", **RAW}
    model = client.fit(data, "y ~ a + b", method="kernel_ridge", **options)
    errors = np.zeros(3)
    for step, penalty in enumerate(penalties):
        for out in (frame.fold == fold for fold in range(3)):
            fitted = dual(x[~out], frame.y[~out], np.ones(100), penalty, x[out], 0.5)
            errors[step] += np.sum((frame.y[out] - fitted) ** 2) / 150
        expected = dual(x, frame.y, np.ones(150), penalty, NEW, 0.5)
        assert_allclose(predicted(model, step=step), expected, atol=1e-6)
    assert model.statistics["penalty"] == penalties[errors.argmin()]
    assert_allclose(model.statistics["cv_error"], errors.min())


def test_frequency_repeats_the_kernel_columns(client, small):
    frame, data = small
    options = {"sigma": 1.0, "penalty": 0.01, "norm": "coefficients", "frequency": "f", **RAW}
    model = client.fit(data, "y ~ a + b", method="kernel_ridge", **options)
    rows = frame.loc[frame.index.repeat(frame.f)]
    expected = Ridge(0.01 * len(rows)).fit(rbf_kernel(rows[["a", "b"]], gamma=0.5), rows.y)
    new = rbf_kernel(NEW, rows[["a", "b"]], gamma=0.5)
    assert_allclose(predicted(model), expected.predict(new), atol=1e-8)


@pytest.mark.parametrize("sigma", [0.5, 0.9], ids=["whitened last", "whitened first"])
def test_nystrom_is_ridge_on_its_centres(client, tall, sigma):
    frame, data = tall
    options = {"sigma": sigma, "penalty": 1e-7, "centres": 150, "test": "fold == 0", **RAW}
    model = client.fit(data, "y ~ a + b", method="kernel_ridge", **options)
    centres = model.details("centres").to_pandas()[["a", "b"]]
    assert len(centres) == model.statistics["centres"] == 150 and "Nyström" in str(model.notices)
    values, vectors = np.linalg.eigh(rbf_kernel(centres, gamma=0.5 / sigma**2))
    whiten = vectors / np.sqrt(values)
    z, test = rbf_kernel(frame[["a", "b"]], centres, gamma=0.5 / sigma**2) @ whiten, frame.fold == 0
    expected = Ridge(1e-7 * 10_000).fit(z[~test], frame.y[~test]).predict(z[test])
    assert_allclose(predicted(model, frame[test]), expected, atol=1e-5)
    assert_allclose(model.statistics["test_error"], np.mean((frame.y[test] - expected) ** 2), 1e-6)


@pytest.mark.parametrize("method", ["kernel_ridge", "gaussian_process", "svr"])
def test_tuning_finds_the_function_in_any_units(client, tall, tmp_path, method):
    frame = tall[0].assign(a=tall[0].a * 1e3 + 1e9, y=tall[0].y * 1e4 + 1e9, flat=1.0)
    options = {"centres": 120} | ({"folds": 2} if method == "svr" else {})
    model = client.fit(write(tmp_path, frame), "y ~ a + b + flat", method=method, **options)
    errors = (predicted(model, frame) - 1e9) / 1e4 - frame.truth
    assert np.sqrt(np.mean(errors**2)) < 0.03  # the noise is 0.2


def test_a_gaussian_process_matches_scikit_learn(client, small):
    frame, data = small
    model = client.fit(data, "y ~ a + b - 1", method="gaussian_process", **RAW)
    expected = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), alpha=0)
    expected.fit(frame[["a", "b"]], frame.y)
    mean, sd = expected.predict(NEW, return_std=True)
    assert_allclose(
        model.statistics["log_likelihood"], expected.log_marginal_likelihood_value_, 1e-6
    )
    # Two searches find the same flat maximum to about four digits.
    assert_allclose(model.statistics["kernel_sigma"], expected.kernel_.k1.k2.length_scale, 1e-3)
    upper = predicted(model, column="upper", interval="prediction")
    assert_allclose([predicted(model), upper], [mean, mean + 1.959964 * sd], atol=5e-3)


def test_a_free_mean_and_weights_give_the_kriging_variance(client, small):
    frame, data = small
    options = {"sigma": 1.0, "penalty": 1e-3, "weights": "w", **RAW}
    model = client.fit(data, "y ~ a + b", method="gaussian_process", **options)
    noise = model.statistics["sigma"] ** 2
    kernel = ConstantKernel(noise / (frame.w.sum() * 1e-3)) * RBF(1.0) + ConstantKernel(1e6)
    expected = GaussianProcessRegressor(kernel, alpha=noise / frame.w.to_numpy(), optimizer=None)
    mean, sd = expected.fit(frame[["a", "b"]], frame.y).predict(NEW, return_std=True)
    lower = predicted(model, column="lower", interval="confidence")
    assert_allclose(lower, mean - 1.959964 * sd, atol=1e-5)


def test_nystrom_intervals_cover_and_widen_away_from_the_rows(client, tall):
    frame, data = tall
    model = client.fit(data, "y ~ a + b", method="gaussian_process", centres=120, sigma=0.7)
    bounds = model.predict(frame, interval="prediction").to_pandas()
    assert 0.94 < frame.y.between(bounds.lower, bounds.upper).mean() < 0.96
    away = model.predict({"a": [0.0, 4, 6, 50], "b": [0.0] * 4}, interval="confidence").to_pandas()
    widths = (away.upper - away.lower).to_numpy()
    assert (np.diff(widths) > 0).all() and widths[-1] > 50 * widths[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"sigma": 1.0}, {"gamma": 0.5}),
        ({"kernel": "linear"}, {"kernel": "linear"}),
        ({"kernel": "polynomial", "degree": 3}, {"kernel": "poly", "gamma": 1, "coef0": 1}),
    ],
    ids=["gaussian", "linear", "polynomial"],
)
def test_svr_matches_scikit_learn(client, small, ours, theirs):
    frame, data = small
    options = {"epsilon": 0.15, "penalty": 0.01, "weights": "w", **ours, **RAW}
    model = client.fit(data, "y ~ a + b", method="svr", **options)
    expected = SVR(C=1 / (0.01 * frame.w.sum()), epsilon=0.15, tol=1e-6, **theirs)
    expected.fit(frame[["a", "b"]], frame.y, frame.w)
    # libsvm keeps the kernel in single precision.
    assert_allclose(predicted(model, frame), expected.predict(frame[["a", "b"]]), atol=2e-3)


def test_svr_by_passes_ignores_outliers(client, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(30_000, 2))
    y = x @ [2, -1] + random.normal(size=30_000) + 1e6 * (random.random(30_000) < 0.02)
    data = write(tmp_path, {"a": x[:, 0], "b": x[:, 1], "y": y})
    options = {"method": "svr", "kernel": "linear", "epsilon": 0.3, "penalty": 0.01, **RAW}
    model = client.fit(data, "y ~ a + b - 1", **options)

    def objective(b):  # how far out an outlier lies only adds a constant
        return np.maximum(np.abs(np.minimum(y, 99) - x @ b) - 0.3, 0).mean() + 0.01 * b @ b / 2

    expected = minimize(objective, [2, -1], method="Nelder-Mead", tol=1e-10).x
    # Rounding the loss's corners moves a coefficient by less than a third of its standard error.
    assert_allclose(list(model.coefficients.values()), expected, atol=2e-3)
    assert_allclose(model.statistics["rss"], np.sum((y - x @ expected) ** 2), 1e-6)
    with pytest.raises(tallfit.TallfitError, match="did not converge"):
        client.fit(data, "y ~ a + b", max_iterations=1, **options)


def test_categories_nulls_and_unseen_levels(client, tmp_path):
    frame = shop(120)
    options = {"method": "kernel_ridge", "sigma": 2.0, "penalty": 0.01}
    model = client.fit(write(tmp_path, frame), "y ~ x + g", **options)
    x = np.c_[frame.x, pd.get_dummies(frame.g)].astype(float)  # blue, green, red
    new = np.c_[np.ones(3), np.eye(3)]
    scaled = [(points - x.mean(axis=0)) / x.std(axis=0) for points in (x, new)]
    expected = dual(scaled[0], frame.y, np.ones(120), 0.01, scaled[1], 1 / 8)
    average = x[:, 1:].mean(axis=0) @ expected
    rows = {"x": [None, 1.0, 1.0], "g": ["red", "red", "pink"]}
    assert_allclose(predicted(model, rows), [np.nan, expected[2], average])
    assert_allclose(predicted(model, rows, unseen="average")[2], average)
    null, known, unseen = model.predict(rows)["reason"].to_pylist()
    assert null == "x is null" and known is None and "'pink'" in unseen
    with pytest.raises(tallfit.TallfitError, match="gaussian_process"):
        model.predict(rows, interval="confidence")


def test_unseen_levels_in_an_interaction_average_the_known_ones(client, tmp_path):
    frame = shop(120)
    options = {"method": "gaussian_process", "sigma": 2.0}
    model = client.fit(write(tmp_path, frame), "y ~ x + g * h", **options)
    known = frame[["g", "h"]].drop_duplicates().assign(x=1.0)
    shares = [known[c].map(frame[c].value_counts(normalize=True)) for c in "gh"]
    found = model.predict({"x": [1.0], "g": ["pink"], "h": ["up"]}, interval="confidence")
    assert_allclose(found["prediction"], (shares[0] * shares[1]) @ predicted(model, known))
    assert found["upper"][0].as_py() > found["prediction"][0].as_py()


def test_repeated_rows_that_hide_the_noise_get_a_notice(client, small):
    for option in ("frequency", "weights"):
        model = client.fit(small[1], "y ~ a + b", method="gaussian_process", **{option: "f"})
        assert ("passes through every row" in str(model.notices)) == (option == "frequency")


@pytest.mark.parametrize("method", ["kernel_ridge", "gaussian_process", "svr"])
def test_nothing_to_fit_gives_the_centre(client, tmp_path, method):
    data = write(tmp_path, {"y": [1.0, 2, 3] * 4, "flat": [1.0] * 12, "x": np.arange(12.0)})
    row = {"flat": [1.0], "x": [3.0]}
    assert_allclose(predicted(client.fit(data, "y ~ flat", method=method), row), 2, atol=0.16)
    assert_allclose(predicted(client.fit(data, "flat ~ x", method=method), row), 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "kernel_ridge", "kernel": "sigmoid", "norm": "rkhs"}, "indefinite"),
        ({"method": "gaussian_process", "kernel": "sigmoid"}, "indefinite"),
        ({"method": "svr", "kernel": "polynomial", "coef0": -1}, "indefinite"),
        ({"method": "kernel_ridge", "degree": 3}, "degree does not apply"),
        ({"method": "svr", "kernel": "linear", "centres": 5}, "no centres"),
        ({"method": "svr", "criterion": "aic"}, "use cv"),
        ({"method": "gaussian_process", "penalty": 0}, "above 0"),
        ({"method": "kernel_ridge", "memory_budget": 100_000}, "too many"),
    ],
)
def test_refusals(client, small, options, words):
    assert words in refusal(client.fit, small[1], "y ~ a + b", **options)

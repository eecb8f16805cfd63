"""Penalized fits that go back to the rows, checked by their optimality conditions in NumPy."""

import numpy as np
import pandas as pd
import pytest
from datasets import refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import tallfit

TINY = {"route": "chunked", "memory_budget": 200}  # a Hessian of five columns or so
TERMS = ["x", "z", "g", "h", "g:u"]
FORMULA = " + ".join(TERMS)
RESPONSES = {"gaussian": "y", "binomial": "won", "poisson": "count", "gamma": "cost"}


@pytest.fixture(scope="module")
def frame():
    frame, random = shop(500), np.random.default_rng(1)
    eta = 0.4 * frame.y
    return frame.assign(
        won=(random.random(500) < expit(eta)).astype(int),
        count=random.poisson(np.exp(eta)),
        cost=random.gamma(2, np.exp(eta) / 2),
        o=random.normal(0, 0.3, 500),
        fold=np.arange(500) % 4,
    )


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(frame, 2))


def column(frame, name):
    values = np.ones(len(frame))
    for piece in name.split(":"):
        variable, _, level = piece.rstrip("]").partition("[")
        if not level:
            values = values * frame[variable].to_numpy()
        else:
            values = values * [
                level in v if isinstance(v, list) else v == level for v in frame[variable]
            ]
    return values


def pulls(model, frame, family, weights=1.0, offset=0.0, response=None):
    """Return each standardized coefficient, and the loss's negative gradient in it."""
    names = [name for name in model.coefficients if name != "Intercept"]
    x = np.column_stack([column(frame, name) for name in names])
    b, y = np.array([model.coefficients[n] for n in names]), frame[response or RESPONSES[family]]
    eta = x @ b + model.coefficients.get("Intercept", 0) + offset
    means = {"gaussian": lambda: eta, "binomial": lambda: expit(eta)}
    mean = means.get(family, lambda: np.exp(eta))()
    w = np.broadcast_to(weights, len(y)) / np.sum(np.broadcast_to(weights, len(y)))
    scores = w * np.asarray((y - mean) / (mean if family == "gamma" else 1))
    if "Intercept" in model.coefficients:
        assert abs(scores.sum()) < 1e-7
    sd = np.sqrt(w @ (x - w @ x) ** 2)
    return names, b * sd, scores @ x / sd


def assert_optimal(b, pull, penalty, l1_ratio=1.0):
    rest, bar = pull - penalty * (1 - l1_ratio) * b, penalty * l1_ratio
    # The solver stops at 1e-8 of a score's size, and uncentred columns add the intercept's share.
    assert_allclose(rest, np.where(b != 0, bar * np.sign(b), np.clip(rest, -bar, bar)), atol=3e-7)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize(
    ("method", "l1_ratio", "route"),
    [("lasso", 1, {"route": "chunked"}), ("elastic_net", 0.5, TINY), ("ridge", 0, TINY)],
    ids=["working set", "blocks", "conjugate gradients"],
)
def test_weighted_fits_with_an_offset_are_optimal(
    client, data, frame, family, method, l1_ratio, route
):
    options = {"weights": "w", "frequency": "f", "offset": "o", "standardize": True, **route}
    formula = f"{RESPONSES[family]} ~ {FORMULA}"
    model = client.fit(data, formula, family=family, method=method, penalty=0.01, **options)
    _, b, pull = pulls(model, frame, family, frame.w * frame.f, frame.o.to_numpy())
    assert np.count_nonzero(b) > 3
    assert_optimal(b, pull, 0.01, l1_ratio)


@pytest.mark.parametrize("route", [{"route": "gram"}, TINY], ids=["gram", "blocks"])
def test_a_group_lasso_without_an_intercept_is_optimal(client, data, frame, route):
    options = {"family": "poisson", "method": "group_lasso", "penalty": 0.08, **route}
    model = client.fit(data, "count ~ 0 + x + z + u + g + h", **options)
    names, b, pull = pulls(model, frame, "poisson")
    terms = np.array([name[0] for name in names])
    for group in (terms == term for term in "xzugh"):
        bar, norm = 0.08 * np.sqrt(group.sum()), np.linalg.norm(b[group])
        if norm:
            assert_allclose(pull[group], bar * b[group] / norm, atol=3e-7)
        else:
            assert np.linalg.norm(pull[group]) <= bar


def test_factors_and_signs_hold(client, data, frame):
    options = {"penalty_factors": {"h": 0, "x": 2}, "signs": {"z": "positive"}, "standardize": True}
    model = client.fit(
        data, "won ~ x + z + h", family="binomial", method="lasso", penalty=0.01, **options
    )
    names, b, pull = pulls(model, frame, "binomial")
    assert b[1] == 0 and pull[1] < -0.01  # it would be negative
    assert_allclose(np.delete(pull, 1), [0.02] + [0] * (len(names) - 2), atol=3e-7)


def test_cross_validation_matches_scikit_learn(client, data, frame):
    penalties, losses = [0.3, 0.03, 0.003], np.zeros(3)
    x = frame[["x", "z", "u"]].to_numpy()
    for k, penalty in enumerate(penalties):
        for held in (frame.fold.to_numpy() == fold for fold in range(4)):
            z = x / x[~held].std(axis=0)
            peer = LogisticRegression(
                C=1 / (penalty * (~held).sum()), solver="newton-cg", tol=1e-10
            )
            chances = peer.fit(z[~held], frame.won[~held]).predict_proba(z[held])
            losses[k] -= 2 * np.log(chances[np.arange(held.sum()), frame.won[held]]).sum() / 500
    options = {"method": "ridge", "penalties": penalties, "fold_column": "fold"}
    model = client.fit(data, "won ~ x + z + u", family="binomial", **options)
    assert model.statistics["penalty"] == penalties[losses.argmin()]
    assert_allclose(model.statistics["cv_error"], losses.min(), 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lasso", "folds": 3, "test": "0.2"},
        {"method": "lasso", "bound": 1.0},
        {"method": "ridge", "bound": 0.5},
        {"method": "lasso", "penalty": 0.1, "relax": True},
        {"method": "ridge", "criterion": "gcv"},
        {
            "method": "elastic_net",
            "l1_ratio": [0.2, 0.9],
            "penalties": [1, 0.1],
            "validation": "u > 7",
        },
        {"method": "group_lasso", "group_norm": "linf", "penalty": 0.05},
    ],
    ids=lambda options: " ".join(options),
)
def test_both_routes_give_one_model(client, data, frame, options):
    gram, chunked = (
        client.fit(data, "y ~ x + z + u + h", weights="w", route=route, **options)
        for route in ("gram", "chunked")
    )
    rows = frame.head(50)
    assert_allclose(
        chunked.predict(rows)["prediction"], gram.predict(rows)["prediction"], atol=1e-6
    )
    assert chunked.statistics == pytest.approx(gram.statistics, rel=1e-6)


def test_huge_means_and_constant_columns_change_nothing(client, frame, data, tmp_path):
    moved = write(tmp_path, frame.assign(x=frame.x + 1e9, y=frame.y + 1e9, c=0.1, k="one"))
    options = {"method": "lasso", "penalty": 0.05, "route": "chunked"}
    for left, family in [("y", "gaussian"), ("won", "binomial")]:
        near = client.fit(data, f"{left} ~ x + z + h", family=family, **options).coefficients
        far = client.fit(
            moved, f"{left} ~ x + z + h + c + k", family=family, **options
        ).coefficients
        assert far.pop("c") == far.pop("k[one]") == 0
        assert_allclose(list(far.values())[1:], list(near.values())[1:], atol=1e-6)


@pytest.mark.parametrize(("method", "l1_ratio"), [("lasso", 1), ("ridge", 0)])
def test_a_small_budget_takes_keyword_lists_by_passes(client, tmp_path, method, l1_ratio):
    random = np.random.default_rng(2)
    words = [[f"w{k}" for k in random.zipf(1.3, random.integers(4)) % 500] for _ in range(1500)]
    frame = pd.DataFrame({"q": words, "s": [f"s{k}" for k in random.integers(200, size=1500)]})
    frame["y"] = column(frame, "q[w1]") - column(frame, "q[w3]") + random.normal(size=1500)
    options = {"method": method, "penalty": 0.02, "standardize": True, "memory_budget": 100_000}
    model = client.fit(write(tmp_path, *split(frame, 2)), "y ~ q + s", **options)
    assert_optimal(*pulls(model, frame, "gaussian")[1:], 0.02, l1_ratio)


def test_a_tuned_logistic_lasso_takes_tens_of_passes(client, data):
    job = client.submit(data, f"won ~ {FORMULA}", family="binomial", method="lasso", folds=4)
    assert len(job.wait().path) == 100
    assert job.progress.pass_number < 60


def test_separated_data_are_finite_only_under_a_penalty(client, frame, tmp_path):
    rows = frame.head(80)
    data = write(tmp_path, rows.assign(won=rows.x > 0))
    options = {"family": "binomial", "method": "lasso", "standardize": True}
    model = client.fit(data, "won ~ x + z", penalty=1e-5, **options)
    assert_optimal(*pulls(model, rows.assign(won=rows.x > 0), "binomial")[1:], 1e-5)
    assert client.fit(data, "won ~ x + z", folds=3, **options).coefficients["x"] > 1
    for free in [{"penalty": 0}, {"penalty": 0.1, "penalty_factors": {"x": 0}}]:
        assert "x separates" in refusal(client.fit, data, "won ~ x + z", **free, **options)


def test_what_cannot_be_done_is_said(client, data):
    options = {"method": "lasso", "penalty": 0.01}
    assert "by needs" in refusal(client.fit, data, "y ~ x", by="g", route="chunked", **options)
    options["family"] = "binomial"
    assert "must be 0 or 1" in refusal(client.fit, data, "count ~ x", **options)
    assert "0 in every row" in refusal(client.fit, data, "won ~ x", where="won == 0", **options)
    with pytest.raises(tallfit.TallfitError, match="did not converge in 1 iteration"):
        client.fit(data, "won ~ x + z", max_iterations=1, **options)


def test_a_start_from_a_sample_of_sorted_rows_ends_at_the_optimum(client, tmp_path):
    random = np.random.default_rng(3)
    x, z = random.normal(size=(2, 1_000_000))
    frame = pd.DataFrame({"x": x, "z": z, "won": random.random(len(x)) < expit(x - 4)})
    frame = frame.sort_values("won")  # so that the sample has no success
    options = {"family": "binomial", "method": "lasso", "penalty": 1e-3}
    model = client.fit(write(tmp_path, frame, row_group_size=500_000), "won ~ x + z", **options)
    assert_optimal(*pulls(model, frame, "binomial")[1:], 1e-3)


def test_thousands_of_levels_take_the_chunked_route_unasked(client, tmp_path):
    random = np.random.default_rng(4)
    site, word = random.zipf(1.2, (2, 60_000)) % [[3_000], [50_000]]
    y = np.sin(site) + (word % 7 == 0) + random.normal(size=len(site))
    data = write(tmp_path, {"y": y, "site": site, "word": word})
    model = client.fit(data, "y ~ C(site) + C(word)", method="lasso", penalty=1e-4)
    found = model.coefficients
    effects = {
        k: np.array([found[f"C({k})[{v}]"] for v in codes])
        for k, codes in [("site", site), ("word", word)]
    }
    residuals = y - found["Intercept"] - sum(effects.values())
    for codes, by_row in zip([site, word], effects.values(), strict=True):
        assert_optimal(by_row, (np.bincount(codes, residuals) / len(y))[codes], 1e-4)

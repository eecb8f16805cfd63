"""Selection and projection through the service, against the same searches made on the rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from datasets import refusal, shop, split, write
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LassoLars, LinearRegression, OrthogonalMatchingPursuit
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tallfit

METHODS = [
    "lars", "stagewise", "omp", "bregman", "best_subset", "forward", "backward", "stepwise", "pcr",
    "pls",
]  # fmt: skip


def numbers(rows, width, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) + 0.7 * random.normal(size=(rows, 1))
    frame = pd.DataFrame(x * random.uniform(1, 9, width), columns=[f"x{j}" for j in range(width)])
    y = 2 * x[:, 0] - x[:, 2] + 0.3 * x[:, 3] + random.normal(size=rows)
    return frame.assign(y=y, fold=np.arange(rows) % 4)


def selected(model):
    return [name for name, value in model.coefficients.items() if value and name != "Intercept"]


def notices(model):
    return " ".join(model.notices)


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    frame = numbers(200, 6)
    return frame, write(tmp_path_factory.mktemp("tall"), *split(frame, 2))


@pytest.mark.parametrize(
    ("method", "peer"),
    [
        ("lars", lambda step: [LassoLars(step.penalty)]),
        ("omp", lambda step: [OrthogonalMatchingPursuit(n_nonzero_coefs=step.size)]),
        ("pcr", lambda step: [PCA(step.components), LinearRegression()]),
        ("pls", lambda step: [PLSRegression(step.components, scale=False)]),
    ],
)
def test_cross_validation_equals_refitting_each_fold(client, tall, method, peer):
    frame, folder = tall
    model = client.fit(folder, "y ~ .", method=method, fold_column="fold")
    assert len(model.path) >= 6
    for step in model.path[1:]:
        pipeline = make_pipeline(StandardScaler(), *peer(step))
        held_out = cross_val_predict(
            pipeline, frame.filter(like="x"), frame.y, cv=PredefinedSplit(frame.fold)
        )
        assert_allclose(step.cv_error, np.mean((frame.y - held_out) ** 2), rtol=1e-8)
    assert model.statistics["cv_error"] == min(step.cv_error for step in model.path)


@pytest.mark.parametrize("method", ["forward", "backward", "stepwise"])
def test_each_fold_stops_by_its_own_f(client, tall, method):
    frame, folder = tall
    options = {"method": method, "f_enter": 1.0}
    model = client.fit(folder, "y ~ .", fold_column="fold", **options)
    errors = []
    for fold, rows in frame.groupby("fold"):
        other = client.fit(folder, "y ~ . - fold", where=f"fold != {fold}", **options)
        errors += list(rows.y - other.predict(rows)["prediction"].to_numpy())
    assert_allclose(model.statistics["cv_error"], np.mean(np.square(errors)))

    def f(name):
        columns = sorted({*selected(model), name})
        return smf.ols("y ~ " + "+".join(columns), frame).fit().tvalues[name] ** 2

    assert selected(model) == [name for name in frame.filter(like="x") if f(name) >= 1]


@pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "gcv"])
def test_stepwise_moves_whole_terms_as_a_search_by_refitting_does(client, tmp_path, criterion):
    frame = shop()
    # The best single term at first, and useless once its parts are in.
    frame["both"] = 1.3 * frame.x - 0.3 * frame.z + np.random.default_rng(1).normal(0, 0.5, 400)
    frame["y"] += 0.6 * (frame.g == "blue")  # so that g enters, and then x:g can
    terms = ["both", "x", "z", "u", "g", "h", "x:g", "g:h"]

    def refit(chosen):
        return smf.wls("y ~ " + " + ".join(["1", *chosen]), frame, weights=frame.w).fit()

    def cost(chosen):
        fit = refit(chosen)
        others = {"cp": fit.ssr / variance + 2 * fit.df_model, "gcv": fit.ssr / fit.df_resid**2}
        return others.get(criterion) or getattr(fit, criterion)

    def is_hierarchical(chosen):
        return all(set(term.split(":")) <= chosen for term in chosen)

    chosen, moves, variance = set(), [], refit(terms).scale
    while True:
        options = [term for term in terms if is_hierarchical(chosen ^ {term})]
        best = min(options, key=lambda term: cost(chosen ^ {term}))
        if cost(chosen ^ {best}) >= cost(chosen):
            break
        moves.append(("drop" if best in chosen else "add", best))
        chosen ^= {best}
    formula, options = "y ~ " + " + ".join(terms), {"criterion": criterion, "weights": "w"}
    model = client.fit(write(tmp_path, frame), formula, method="stepwise", **options)
    assert ("drop", "both") in moves and "x:g" in chosen
    assert [(row["move"], row["term"]) for row in model.details("moves").to_pylist()] == moves
    assert_allclose(model.predict(frame)["prediction"], refit(chosen).fittedvalues, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_awkward_data_gives_a_path_whose_rss_is_true(client, tmp_path, method):
    """More columns than rows, a constant, a copy, a huge mean, and a level in one fold only."""
    frame = numbers(12, 13).assign(same=3.0, g=["rare", *"abababababa"])
    frame = frame.assign(copy=frame.x0, x1=frame.x1 + 1e6)
    model = client.fit(write(tmp_path, frame), "y ~ .", method=method, fold_column="fold")
    assert len(model.path) > 3
    for step in (model.path[2], model.path[-1]):
        errors = frame.y - model.predict(frame, step=step.index)["prediction"].to_numpy()
        assert_allclose(step.rss, errors @ errors, atol=1e-7)
        assert step.coefficients["same"] == 0 and np.isfinite(step.cv_error)
    assert model.path[-1].r_squared > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_nothing_to_select_gives_the_mean(client, tmp_path, method):
    folder = write(tmp_path, {"y": np.arange(20.0), "x": np.arange(20.0), "same": [2.0] * 20})
    for formula, mean in [("y ~ same", 9.5), ("same ~ x", 2), ("y ~ 1", 9.5)]:
        model = client.fit(folder, formula, method=method, folds=3)
        assert not selected(model)
        assert_allclose(model.coefficients["Intercept"], mean)


@pytest.mark.parametrize("method", METHODS)
def test_counts_equal_repeated_rows(client, tmp_path, method):
    frame = shop(120).assign(fold=np.arange(120) % 3)
    options = {"method": method, "fold_column": "fold", "offset": "u"}
    formula = "y ~ 0 + x + z + g"
    counted = client.fit(write(tmp_path / "a", frame), formula, frequency="f", **options)
    repeated = write(tmp_path / "b", frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True))
    expected = client.fit(repeated, formula, **options)
    assert counted.coefficients == pytest.approx(expected.coefficients)
    assert counted.statistics == pytest.approx(expected.statistics)


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"stepwise", "pcr", "pls"}))
def test_size_fixes_the_count_of_columns_even_with_folds(client, tall, method):
    model = client.fit(tall[1], "y ~ .", method=method, size=5, fold_column="fold")
    assert len(selected(model)) == 5
    assert model.statistics["cv_error"] == model.path[-1].cv_error


def test_a_size_out_of_reach_is_refused_or_noticed(client, tmp_path):
    folder = write(tmp_path, shop())
    assert "only 4 columns" in refusal(client.fit, folder, "y ~ x + g", method="forward", size=5)
    model = client.fit(folder, "y ~ x + g", method="best_subset", size=4)
    assert len(selected(model)) == 3 and "ends at 3 columns" in notices(model)


def test_the_best_subsets_are_listed(client, tall):
    frame, folder = tall
    model = client.fit(folder, "y ~ . - fold", method="best_subset", size=2, subsets=3)
    rows = model.details("subsets").to_pylist()
    assert [(row["size"], row["rank"]) for row in rows] == [
        (s, r) for s in (1, 2) for r in (1, 2, 3)
    ]
    for row in rows:
        assert_allclose(row["rss"], smf.ols("y ~ " + row["columns"], frame).fit().ssr)


def test_best_subset_is_proven_on_forty_columns_and_says_when_it_is_not(client, tmp_path):
    options = {"method": "best_subset", "fold_column": "fold"}
    proven = client.fit(write(tmp_path / "a", numbers(2000, 40)), "y ~ .", **options)
    assert "not proven" not in notices(proven) and {"x0", "x2", "x3"} <= set(selected(proven))
    folder = write(tmp_path / "b", numbers(300, 120))
    assert "not proven" in notices(client.fit(folder, "y ~ .", time_limit=0.05, **options))


@pytest.mark.parametrize("method", ["pcr", "pls"])
def test_variance_explained_adds_up(client, tall, method):
    model = client.fit(tall[1], "y ~ . - fold", method=method, components=6)
    variance, loadings = model.details("variance"), model.details("loadings")
    assert_allclose(variance["response_cumulative"], [step.r_squared for step in model.path])
    assert_allclose(variance["inputs_cumulative"][-1].as_py(), 1)
    assert loadings["column"].to_pylist() == [f"x{j}" for j in range(6)]
    assert loadings.num_columns == 7


@pytest.mark.parametrize("method", ["stagewise", "bregman"])
def test_too_few_iterations_fail(client, tall, method):
    with pytest.raises(tallfit.TallfitError, match="does not converge in 5 iterations"):
        client.fit(tall[1], "y ~ .", method=method, max_iterations=5)


def test_screening_is_redone_in_each_fold(client, tmp_path):
    """Screened on all rows, the best 3 of 200 noise columns would seem to predict."""
    frame = numbers(40, 200).assign(y=np.random.default_rng(5).normal(size=40))
    options = {"method": "forward", "size": 3, "screen_top": 3, "fold_column": "fold"}
    model = client.fit(write(tmp_path, frame), "y ~ .", **options)
    errors = []
    for fold, rows in frame.groupby("fold"):
        others = frame[frame.fold != fold]
        top = others.filter(like="x").corrwith(others.y).abs().nlargest(3).index
        errors += list(rows.y - LinearRegression().fit(others[top], others.y).predict(rows[top]))
    assert_allclose(model.statistics["cv_error"], np.mean(np.square(errors)))
    assert "dropped 197 columns" in notices(model)

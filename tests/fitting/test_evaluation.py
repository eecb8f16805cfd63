"""Evaluation, against scikit-learn's metrics on the model's own predictions."""

from functools import reduce

import numpy as np
import pytest
from datasets import refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics

import tallfit
from tallfit_service.stats.ranking import Ranking


def predicted(model, frame, **options):
    return model.predict(frame, **options)["prediction"].to_numpy()


def clicks(seed):
    frame = shop(2000, seed)
    chance = special.expit(frame.y - 1)
    clicked = np.random.default_rng(seed).random(len(frame)) < chance
    return frame.assign(click=np.where(clicked, "yes", "no"), hit=1.0 * clicked)


def test_errors_are_weighted_as_the_model_was(client, tmp_path):
    model = client.fit(write(tmp_path / "a", shop()), "y ~ x + g", weights="w", offset="z")
    frame = shop(seed=1)
    data = write(tmp_path / "b", *split(frame, 3))
    result, kept = model.evaluate(data, where="u > 2"), frame.query("u > 2")
    pair, weights = (kept.y, predicted(model, kept)), {"sample_weight": kept.w}
    assert result.rows == result["rows"] == len(kept)
    assert_allclose(result.rmse, metrics.root_mean_squared_error(*pair, **weights))
    assert_allclose(result.mae, metrics.mean_absolute_error(*pair, **weights))
    assert_allclose(result.r_squared, metrics.r2_score(*pair, **weights))
    assert_allclose(result.deviance, result.rmse**2 * kept.w.sum())
    assert result.auc is None
    assert "auc" not in result

    plain = model.evaluate(data, weights="1", frequency="f")
    losses = np.repeat((frame.y - predicted(model, frame)) ** 2, frame.f)
    assert plain.rows == len(losses)
    assert_allclose(plain.mean_loss, losses.mean())
    assert_allclose(plain.mean_loss_standard_error, stats.sem(losses))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_the_deviance_is_the_familys(client, tmp_path, family):
    frame = shop()
    model = client.fit(write(tmp_path, frame), "u ~ x + g", family=family)
    result = model.evaluate(tmp_path)
    deviance = getattr(metrics, f"mean_{family}_deviance")(frame.u, predicted(model, frame))
    assert_allclose([result.mean_loss, result.deviance], [deviance, model.statistics["deviance"]])


def test_a_click_model_gets_log_loss_auc_and_calibration(client, tmp_path):
    model = client.fit(write(tmp_path / "a", clicks(0)), "click ~ x + g", family="binomial")
    frame = clicks(1)
    result = model.evaluate(write(tmp_path / "b", *split(frame, 3)), bins=4)
    chances = predicted(model, frame)
    assert_allclose(result.log_loss, metrics.log_loss(frame.hit, chances))
    assert_allclose(result.auc, metrics.roc_auc_score(frame.hit, chances), atol=1e-5)
    quarters = np.argsort(chances).reshape(4, -1)
    table = [[row.rows, row["predicted"], row.observed] for row in result.calibration]
    expected = [[500, chances[rows].mean(), frame.hit[rows].mean()] for rows in quarters]
    assert_allclose(table, expected, rtol=0.01)  # a bin's edge may move a row

    frame.loc[1999, "click"] = "maybe"
    assert "'maybe'" in refusal(model.evaluate, write(tmp_path / "c", frame))


@pytest.mark.parametrize("spread", [1e-4, 1.0])
def test_auc_stays_accurate_for_rare_clicks(spread):
    random = np.random.default_rng(0)
    score = random.normal(size=500_000)
    y = 1.0 * (random.random(len(score)) < 0.0006 * np.exp(score))
    eta = -7 + spread * score
    parts = np.array_split(np.argsort(score), 7)
    rankings = [Ranking.of(eta[rows], [y[rows], y[rows], 1 - y[rows], y[rows]]) for rows in parts]
    merged = reduce(Ranking.merge, rankings)
    # Each of some 500 clicks is misplaced within a bin that holds under 1e-4 of the rows.
    assert_allclose(merged.auc, metrics.roc_auc_score(y, score), atol=1e-4 / 500**0.5)
    assert merged.auc == reduce(Ranking.merge, reversed(rankings)).auc


def test_rows_with_no_prediction_are_counted_and_named(client, tmp_path):
    model = client.fit(write(tmp_path / "a", shop()), "y ~ x + g")
    frame = shop(seed=1)
    frame.loc[:4, "g"], frame.loc[5:7, "x"], frame.loc[8:9, "y"] = "mauve", None, None
    data = write(tmp_path / "b", frame)
    result, rest = model.evaluate(data), frame[10:]
    assert (result.rows, result.unpredicted_rows) == (390, 8)
    assert_allclose(result.rmse, metrics.root_mean_squared_error(rest.y, predicted(model, rest)))
    assert all(part in str(result) for part in ("'mauve' or another (5)", "x is null (3)", "y (2)"))
    assert model.evaluate(data, unseen="average").rows == 395
    assert "mauve" in refusal(model.evaluate, data, unseen="error")
    assert "mauve" in refusal(model.evaluate, data, where="g == 'mauve'")
    assert "filter" in refusal(model.evaluate, data, where="u > 99")
    assert "binomial" in refusal(model.evaluate, data, bins=5)
    assert "path" in refusal(model.evaluate, data, step=1)


def test_an_evaluation_is_a_job_that_can_be_watched_and_cancelled(client, slow_fit, eventually):
    folder, formula = slow_fit
    model = client.fit(folder / "0.parquet", formula)
    job = client.submit_evaluation(model.name, folder)
    eventually(lambda: job.progress.stage == "evaluating")
    job.cancel()
    with pytest.raises(tallfit.Cancelled):
        job.wait()

    job = client.submit_evaluation(model.name, folder / "1.parquet")
    assert_allclose(job.wait().deviance, model.statistics["rss"])
    assert client.get_job(job.name).wait() == job.wait()
    assert job.wait().model == model.reference
    with pytest.raises(tallfit.NotFound):
        client.submit_evaluation("no-such-model", folder)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {"method": "lasso", "penalty": 0.05}),
        ("y ~ x + z + g", {"method": "pls", "components": 2}),
        ("y ~ x + z", {"method": "kernel_ridge", "penalty": 0.01, "sigma": 1}),
        ("y ~ x | g + h", {}),
        ("y ~ x + z", {"by": "g"}),
        ("y ~ bs(x, df=5) + C(h, min_count=95)", {"missing": "impute"}),
    ],
)
def test_every_kind_of_model_is_measured_on_its_own_predictions(client, tmp_path, formula, options):
    model = client.fit(write(tmp_path / "a", shop()), formula, **options)
    frame = shop(seed=1)
    result = model.evaluate(write(tmp_path / "b", *split(frame, 2)))
    assert_allclose(result.mae, metrics.mean_absolute_error(frame.y, predicted(model, frame)))

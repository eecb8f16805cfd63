"""Seeded simulations: 95% intervals cover the truth about 95% of the time; naive ones do not."""

import numpy as np
import pandas as pd
import pytest
from datasets import write
from scipy import stats

TRIALS = 1000  # each is a group of one fit; the count of hits then has an sd of 0.7 points


def covered(model, truth, names=("x",)):
    intervals = model.confidence_intervals()
    hits = [
        low <= truth <= high
        for name, bounds in intervals.items()
        if bounds and name.split(":")[-1] in names
        for low, high in [bounds]
    ]
    assert len(hits) >= 0.9 * TRIALS
    return np.mean(hits)


def test_robust_intervals(client, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200 * TRIALS))
    data = write(tmp_path, {"x": x, "y": 2 * x + x * noise, "trial": np.arange(len(x)) % TRIALS})
    assert covered(client.fit(data, "y ~ x", by="trial", covariance="hc3"), 2) == pytest.approx(
        0.95, abs=0.02
    )
    assert covered(client.fit(data, "y ~ x", by="trial"), 2) < 0.8


def test_clustered_intervals(client, tmp_path):
    random, firm = np.random.default_rng(0), np.arange(480 * TRIALS) // 6
    x, noise = random.normal(size=(2, len(firm))) + random.normal(size=(2, 80 * TRIALS))[:, firm]
    data = write(tmp_path, {"x": x, "y": 2 * x + noise, "firm": firm, "trial": firm // 80})
    assert covered(client.fit(data, "y ~ x", by="trial", cluster="firm"), 2) == pytest.approx(
        0.95, abs=0.02
    )
    assert covered(client.fit(data, "y ~ x", by="trial"), 2) < 0.85


def test_intervals_after_selection(client, tmp_path):
    names = [f"x{j}" for j in range(20)]
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(100 * TRIALS, 21)), columns=["y", *names]
    )
    data = write(tmp_path, frame.assign(trial=np.arange(len(frame)) % TRIALS))
    model = client.fit(data, "y ~ .", by="trial", method="forward", size=1, inference=0.5)
    assert covered(model, 0, names) == pytest.approx(0.95, abs=0.02)
    # The best of twenty useless columns, tested on the rows that chose it, looks real.
    best = frame.groupby(np.arange(len(frame)) % TRIALS).apply(
        lambda g: g[names].corrwith(g.y).abs().max()
    )
    assert np.mean(best * np.sqrt(98 / (1 - best**2)) < stats.t.ppf(0.975, 98)) < 0.5

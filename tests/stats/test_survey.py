"""The survey's statistics, merged from parts, against NumPy on the whole."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tallfit_service.stats import label_counts
from tallfit_service.stats.label_counts import LAST_HASH, LabelCounts
from tallfit_service.stats.quadrature import GaussRule
from tallfit_service.stats.quantiles import MAX_BINS, QuantileSketch

PROBABILITIES = np.linspace(0, 1, 41)
RANDOM = np.random.default_rng(0)


def sketch_of(values, parts):
    return reduce(QuantileSketch.merge, map(QuantileSketch.of, np.array_split(values, parts)))


def test_quantiles_are_exact_while_the_distinct_values_are_few():
    values = np.r_[RANDOM.normal(size=5000), RANDOM.integers(-9, 9, 300_000), -0.0]
    got = sketch_of(values, 7).quantiles(PROBABILITIES)
    assert_allclose(got, np.quantile(values, PROBABILITIES), atol=1e-14)


def test_quantiles_count_frequencies():
    values, counts = RANDOM.normal(size=50), RANDOM.integers(1, 5, 50)
    got = QuantileSketch.of(values, counts).quantiles(PROBABILITIES)
    assert_allclose(got, np.quantile(np.repeat(values, counts), PROBABILITIES))


@pytest.mark.parametrize("shape", [lambda z: z, lambda z: 1.7e9 + z, lambda z: np.exp(4 * z)])
def test_many_values_give_close_quantiles_however_they_are_split(shape):
    values = shape(RANDOM.normal(size=500_000))
    sketch = sketch_of(values, 9)
    assert len(sketch.bins) <= MAX_BINS
    assert_array_equal(sketch.bins, sketch_of(np.sort(values), 4).bins)
    ranks = np.searchsorted(np.sort(values), sketch.quantiles(PROBABILITIES)) / len(values)
    assert_allclose(ranks, PROBABILITIES, atol=1e-4)


@pytest.mark.parametrize("values", [1e6 + RANDOM.normal(size=900), RANDOM.lognormal(0, 2, 900)])
def test_merged_gauss_rules_have_the_recurrence_of_all_the_values(values):
    parts = np.split(np.sort(values), [0, 1, 3, 400])
    rule = reduce(GaussRule.merge, (GaussRule.of(p, np.ones(len(p)), 6) for p in parts))
    x = values - values.mean()
    q = np.linalg.qr(np.vander(x / x.std(), 7, increasing=True)).Q
    jacobi = q.T @ (x[:, None] * q)
    centres, norms = rule.recurrence()
    # The oracle's powers are ill-conditioned on the skewed values.
    assert_allclose(centres - values.mean(), np.diag(jacobi), 1e-7, 1e-8)
    assert_allclose(norms, np.abs(np.diag(jacobi, 1)), 1e-7)


def test_label_counts_that_outgrow_the_memory_stay_exact_below_their_bound(monkeypatch):
    monkeypatch.setattr(label_counts, "MAX_LABELS", 100)
    hashes = RANDOM.choice(RANDOM.integers(LAST_HASH, size=1000, dtype=np.uint64), 20_000)
    found = reduce(LabelCounts.merge, map(LabelCounts.of, np.array_split(hashes, 300))).joined()
    distinct, counts = np.unique(hashes, return_counts=True)
    assert found.last == distinct[99]
    assert_array_equal(found.runs[0][0], distinct[:100])
    assert_array_equal(found.runs[0][1], counts[:100])

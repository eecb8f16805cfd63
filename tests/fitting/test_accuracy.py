"""Ill-conditioned fits against 60-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from datasets import matrices, shop, split, write
from numpy.testing import assert_allclose


def exact(formula, frame):
    y, x = matrices(formula, frame)
    with mpmath.workdps(60):
        x, y = mpmath.matrix(x.to_numpy().tolist()), mpmath.matrix(y.tolist())
        inverse = (x.T * x) ** -1
        slopes = inverse * (x.T * y)
        variance = mpmath.norm(y - x * slopes) ** 2 / (x.rows - x.cols)
        errors = [mpmath.sqrt(variance * inverse[j, j]) for j in range(x.cols)]
    return np.array(slopes.tolist(), float).ravel(), np.array(errors, float)


FRAME = shop(120).assign(
    t=lambda f: 1.7e9 + (f.u * 400).round(),
    near=lambda f: f.x + 1e-6 * f.z,
    line=lambda f: 3 + 2 * f.x + (f.g == "red") + 1e-7 * f.y,
)


# Each tolerance is about the condition number times the rounding unit, which is what QR attains.
# A Gram matrix alone has that number squared, and misses every one.
@pytest.mark.parametrize(
    ("formula", "rtol"),
    [
        ("y ~ poly(z, 9, raw=True)", 1e-7),
        ("y ~ g + poly(u, 7, raw=True) + h", 1e-8),
        ("y ~ x + h + near", 1e-8),
        ("y ~ g * t", 1e-7),
        ("y ~ 0 + g + t", 1e-8),
        ("line ~ x + g", 1e-7),
    ],
)
def test_a_second_pass_gives_qr_accuracy(client, tmp_path, formula, rtol):
    job = client.submit(write(tmp_path, *split(FRAME, 3)), formula)
    model, (slopes, errors) = job.wait(), exact(formula, FRAME)
    assert_allclose(list(model.coefficients.values()), slopes, rtol=rtol)
    assert_allclose(list(model.standard_errors.values()), errors, rtol=rtol)
    assert job.progress.pass_number == 2


@pytest.mark.parametrize("formula", ["y ~ t + x * g", "y ~ g + C(g == 'red') + I(0 * x + 0.1)"])
def test_one_pass_is_enough_for_large_means_constants_and_nested_levels(client, tmp_path, formula):
    job = client.submit(write(tmp_path, *split(FRAME, 3)), formula)
    job.wait()
    assert job.progress.pass_number == 1


def test_a_cubic_in_the_year_beside_many_levels(client, tmp_path):
    random = np.random.default_rng(0)
    year, site = random.integers(2000, 2025, 6000).astype(float), random.integers(400, size=6000)
    y = 1e-3 * (year - 2012) ** 3 + np.sin(site) + random.normal(size=6000)
    data = write(tmp_path, {"y": y, "year": year, "site": site})
    model = client.fit(data, "y ~ year + I(year**2) + I(year**3) + C(site)")
    # A shift leaves the leading coefficient as it is, and makes the problem easy.
    easy = np.c_[np.vander(year - 2012, 4)[:, :3], np.eye(400)[site]]
    slopes, (rss,), *_ = np.linalg.lstsq(easy, y)
    assert list(model.coefficients.values())[3] == pytest.approx(slopes[0], rel=1e-7)
    assert model.statistics["rss"] == pytest.approx(rss, rel=1e-9)

"""Bases against formulaic, SciPy, PyWavelets and R."""

import numpy as np
import pandas as pd
import pytest
import pywt
import statsmodels.api as sm
from datasets import assert_same_fit, reference, refusal, shop, split, write
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from tallfit_service.design.bases import BASES
from tallfit_service.design.parser import parse_expression
from tallfit_service.design.types import Kind

FRAME = shop(900)
U, Y = FRAME.u.to_numpy(), FRAME.y.to_numpy()
GRID = np.linspace(-2, 12, 57)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), *split(FRAME, 3))


def columns(text, x):
    """Evaluate a basis whose options leave nothing to survey."""
    call = parse_expression(text, "formula")
    return BASES[call.function](call, Kind.NUMBER, None)(np.asarray(x, float)).T


def assert_fits_columns(model, x, y=Y):
    expected = sm.OLS(y, sm.add_constant(x)).fit()
    assert_allclose(list(model.coefficients.values()), expected.params, 1e-8)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(u, 5)",
        "g * poly(log(u), degree=2)",
        "bs(u, df=7)",
        "bs(u)",
        "bs(u, df=4, degree=1):h",
        "bs(u, knots=[3, 5], degree=0)",
        "bs(scale(z), df=5, degree=2) * poly(x, 2)",
        "0 + bs(u, df=8, degree=5, include_intercept=True)",
        "bs(u, knots=[4, 4, 6], lower_bound=0, upper_bound=10)",
    ],
)
def test_names_and_values_are_formulaics(client, data, terms):
    model, expected = client.fit(data, f"y ~ {terms}"), reference(f"y ~ {terms}", FRAME)
    assert_same_fit(model, expected, rtol=1e-8)
    assert_allclose(model.predict(FRAME[:3])["prediction"], expected.fittedvalues[:3], 1e-9)


def test_polynomial_of_two_variables_has_rs_columns(client, data):
    model = client.fit(data, "y ~ poly(x, z, degree=2)")
    assert [name[-4:-1] for name in model.coefficients][1:] == ["1.0", "2.0", "0.1", "1.1", "0.2"]
    x1, x2, z1, z2 = reference("y ~ 0 + poly(x, 2) + poly(z, 2)", FRAME).model.exog.T
    assert_fits_columns(model, np.c_[x1, x2, z1, x1 * z1, z2])
    x, z = FRAME.x, FRAME.z
    raw = client.fit(data, "y ~ poly(x, z, 2, raw=True)")
    assert_fits_columns(raw, np.c_[x, x**2, z, x * z, z**2])


def test_natural_spline_gives_rs_coefficients(client, tmp_path):
    """lm(weight ~ ns(height, df = 5), data = women), the example of R's help page."""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    data = write(tmp_path, {"height": range(58, 73), "weight": weight})
    got = client.fit(data, "weight ~ ns(height, df=5)").coefficients
    expected = [114.7447, 15.9474, 25.1695, 33.2582, 50.7894, 45.0363]
    assert_allclose(list(got.values()), expected, atol=5e-5)


def test_natural_spline_is_straight_beyond_the_data(client, data):
    knots = np.quantile(U, np.linspace(0, 1, 6))
    cardinal = CubicSpline(knots, np.eye(6), bc_type="natural")
    ends = GRID.clip(U.min(), U.max())
    extended = cardinal(ends) + (GRID - ends)[:, None] * cardinal(ends, 1)
    got = client.fit(data, "y ~ ns(u, df=5)").predict({"u": GRID})["prediction"]
    assert_allclose(got, extended @ np.linalg.lstsq(cardinal(U), Y)[0], 1e-9)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_b_spline_continues_its_end_pieces(degree):
    got = columns(f"bs(x, knots=[2, 5.5], degree={degree}, lower_bound=0, upper_bound=10)", GRID)
    knots = np.pad([0, 2, 5.5, 10], degree, "edge")
    assert_allclose(got, BSpline(knots, np.eye(degree + 3), degree)(GRID)[:, 1:], atol=1e-12)


def test_knots_that_fall_on_a_bound_move_inside(client, tmp_path):
    u = (U - 4).clip(0)
    data, knots = write(tmp_path, {"u": u, "y": Y}), np.quantile(u, [0.25, 0.5, 0.75])
    assert knots[0] == 0
    expected = f"bs(u, knots={[float(knots[1]) / 8, *knots[1:].tolist()]})"
    got, wanted = (client.fit(data, f"y ~ {t}").coefficients for t in ("bs(u, df=6)", expected))
    assert_allclose(list(got.values()), list(wanted.values()), 1e-9)


def test_knots_count_frequencies_and_ignore_weightless_rows(client, tmp_path):
    frame = FRAME.assign(w=(FRAME.u < 7) * 1.0)
    repeated = frame.loc[frame.index.repeat(frame.f)].query("w > 0")
    formula = "y ~ bs(u, df=6) + poly(x, 2)"
    model = client.fit(write(tmp_path, frame), formula, weights="w", frequency="f")
    assert_same_fit(model, reference(formula, repeated), rtol=1e-8)


@pytest.mark.parametrize("unit", ["1e-120 * u", "1e120 * u", "1.7e12 + 1e9 * u"])
@pytest.mark.parametrize("term", ["ns({}, df=4)", "bs({}, df=5)", "poly({}, 4)"])
def test_a_basis_does_not_depend_on_units(client, data, term, unit):
    got, expected = (client.fit(data, "y ~ " + term.format(x)).coefficients for x in (unit, "u"))
    assert_allclose(list(got.values()), list(expected.values()), 1e-8)


def test_a_bad_weight_is_named_though_the_survey_meets_it_first(client, data):
    assert "negative" in refusal(client.fit, data, "y ~ ns(u, df=3)", frequency="0 - f")


def test_knots_of_a_time_may_be_iso_text(client, tmp_path):
    t = pd.Timestamp("2024-01-01") + pd.to_timedelta(U, unit="D")
    model = client.fit(write(tmp_path, {"t": t, "y": Y}), "y ~ steps(t, knots=['2024-01-05'])")
    assert_fits_columns(model, (U >= 4) * 1.0)
    model = client.fit(tmp_path, "y ~ steps(t, knots=date('2024-01-01') + 2)")
    assert_fits_columns(model, (U >= 2) * 1.0)


def test_steps_rbf_fourier_and_rescale(client, data):
    which = np.searchsorted(np.quantile(U, [0.25, 0.5, 0.75]), U, "right")
    assert_fits_columns(client.fit(data, "y ~ steps(u, df=3)"), np.eye(4)[which, 1:])
    centres, width = np.linspace(U.min(), U.max(), 5, retstep=True)
    bumps = np.exp(-((U[:, None] - centres) ** 2) / (2 * width**2))
    assert_fits_columns(client.fit(data, "y ~ rbf(u, df=5)"), bumps)
    bump = np.exp(-((U - 3) ** 2) / 8)
    assert_fits_columns(client.fit(data, "y ~ rbf(u, centres=[3], sigma=2)"), bump)
    waves = [f(2 * np.pi * k * U / 3.5) for k in (1, 2, 3) for f in (np.sin, np.cos)]
    assert_fits_columns(client.fit(data, "y ~ fourier(u, 3.5, 3)"), np.column_stack(waves))
    assert_fits_columns(client.fit(data, "y ~ rescale(u)"), 2 * (U - U.min()) / np.ptp(U) - 1)


def test_a_harmonic_that_vanishes_on_the_data_is_aliased(client, tmp_path):
    data = write(tmp_path, {"h": np.arange(900) % 6 + 600_000, "y": Y})
    got = client.fit(data, "y ~ fourier(h, period=6, order=3)").coefficients
    assert [name[-5:-1] for name, value in got.items() if value is None] == ["sin3"]


@pytest.mark.parametrize("family", ["haar", "db2", "db4", "db10"])
def test_wavelets_are_orthonormal_and_are_pywavelets(family):
    u = (np.arange(2**14) + 0.5) / 2**14
    basis = columns(f"wavelet(x, 6, '{family}', lower_bound=0, upper_bound=1)", u)
    with_constant = np.c_[np.ones(len(u)), basis]
    # Sums over 256 points a unit stand for integrals, and db2 is rough.
    assert_allclose(with_constant.T @ with_constant / len(u), np.eye(64), atol=0.01)
    _, psi, x = pywt.Wavelet(family).wavefun(level=16)
    assert_allclose(basis[:, 31], np.sqrt(32) * np.interp(32 * u, x, psi), atol=0.05)


def test_haar_wavelets_fit_the_means_of_equal_cells(client, data):
    def cell(u):
        return np.floor((u - U.min()) / np.ptp(U) * 8).clip(0, 7)

    got = client.fit(data, "y ~ wavelet(u, levels=3)").predict({"u": GRID})["prediction"]
    assert_allclose(got, FRAME.y.groupby(cell(U)).mean()[cell(GRID)], 1e-9)


@pytest.mark.parametrize(
    "term", ["poly(u, 2)", "ns(u, 3)", "steps(u, 2)", "wavelet(u)", "rbf(u, 3)"]
)
def test_a_null_or_an_infinity_has_no_prediction(client, data, term):
    got = client.fit(data, f"y ~ {term}").predict({"u": [None, np.inf, 2.0]})
    assert got["prediction"].is_null().to_pylist() == [True, True, False]
    assert got["reason"][0].as_py() == "u is null"


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("poly(k, 3)", "distinct values of k, which is 3"),
        ("poly(u, 2.5)", "whole number"),
        ("poly(g, 2)", "g is text"),
        ("poly(1e200 * u, 2)", "overflow"),
        ("poly()", "takes a column"),
        ("bs(u, df=2)", "from 3 to"),
        ("bs(u, df=5, knots=[3])", "not both"),
        ("bs(u, knots=c(3, 4))", "a list in [ ]"),
        ("bs(u, knots=[30])", "outside the range"),
        ("bs(u, lower_bound=9, upper_bound=1)", "not below"),
        ("bs(u * 0)", "only one value"),
        ("bs(log(x), df=5)", 'where="x > 0"'),
        ("ns(I(u > 8.5), df=3)", "every knot falls on a bound"),
        ("fourier(u)", "give period"),
        ("wavelet(u, family='sym4')", "'haar'"),
        ("rbf(u, centers=[1, 2])", "Did you mean 'centres'"),
        ("log(ns(u))", "only stand as a term"),
    ],
)
def test_bad_options_name_the_cause(client, data, term, words):
    assert words in refusal(client.fit, data, f"y ~ {term}")

"""Functions that give several columns, by the name that a formula calls them."""

from tallfit_service.design.bases.basis import Basis
from tallfit_service.design.bases.fourier import Fourier
from tallfit_service.design.bases.polynomials import Polynomial
from tallfit_service.design.bases.radial import Radial
from tallfit_service.design.bases.splines import BSpline, NaturalSpline, Steps
from tallfit_service.design.bases.wavelets import Wavelet

BASES: dict[str, type[Basis]] = {
    "poly": Polynomial,
    "bs": BSpline,
    "ns": NaturalSpline,
    "steps": Steps,
    "fourier": Fourier,
    "wavelet": Wavelet,
    "rbf": Radial,
}

__all__ = ["BASES", "Basis"]

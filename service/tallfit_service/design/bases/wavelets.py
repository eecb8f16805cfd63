"""Haar and Daubechies wavelets, periodic on a range."""

from functools import cache
from math import comb
from typing import Any, ClassVar

import numpy as np

from tallfit_service.design.bases import kernels
from tallfit_service.design.bases.basis import BOUNDS, Basis

MOMENTS = {"haar": 1, **{f"db{count}": count for count in range(1, 11)}}  # that vanish
MAX_LEVELS = 9
_HALVINGS = 14  # a wavelet is tabulated at 2**14 points a unit


class Wavelet(Basis):
    """Column [j.k] is 2**(j/2) psi(2**j u - k), where u runs from 0 to 1 between the bounds.

    The state is the bounds.
    """

    defaults: ClassVar[dict[str, Any]] = {"levels": 3, "family": "haar", **BOUNDS}

    def _read_options(self) -> None:
        self._levels = self.options.whole("levels", 1, MAX_LEVELS)
        self._moments = MOMENTS[self.options.choice("family", MOMENTS)]
        self._name([f"{j}.{k}" for j in range(self._levels) for k in range(2**j)])
        self._need_bounds()
        if self.needs is None:
            self.state = np.array(self._bounds())

    def _evaluate(self, *arguments: np.ndarray) -> np.ndarray:
        lower, upper = self.state
        positions = ((arguments[0] - lower) / (upper - lower)).clip(0, np.nextafter(1, 0))
        return kernels.wavelets(positions, _mother(self._moments), self._levels)


def _filter(moments: int) -> np.ndarray:
    """Return Daubechies's (1988) minimum-phase filter, summing to 2, by spectral factorization."""
    zeros = [-1.0] * moments
    for y in np.roots([comb(moments - 1 + k, k) for k in reversed(range(moments))]):
        zeros.append(min(np.roots([1, 4 * y - 2, 1]), key=abs))
    taps = np.poly(zeros).real
    return 2 * taps / taps.sum()


@cache
def _mother(moments: int) -> np.ndarray:
    """Return the wavelet as (support, cells, 2): its values at both ends of each cell."""
    if moments == 1:
        return np.array([[[1.0, 1.0], [-1.0, -1.0]]])
    taps = _filter(moments)
    support = len(taps) - 1

    def refine(values: np.ndarray, taps: np.ndarray) -> np.ndarray:
        """From f on a grid to the sum of taps[k] f(2x - k) on a grid twice as fine."""
        finer = np.zeros((2 * len(values) - 1, *values.shape[1:]))
        unit = (len(values) - 1) // support
        for k, tap in enumerate(taps):
            finer[k * unit : k * unit + len(values)] += tap * values
        return finer

    # At the integers, the scaling function is the fixed point of refinement that sums to 1.
    identity = np.eye(support + 1)
    equations = np.vstack([refine(identity, taps)[::2] - identity, np.ones(support + 1)])
    scaling = np.linalg.lstsq(equations, np.r_[np.zeros(support + 1), 1.0])[0]
    scaling[[0, -1]] = 0
    for _ in range(_HALVINGS - 1):
        scaling = refine(scaling, taps)
    wavelet = refine(scaling, taps[::-1] * (-1) ** np.arange(len(taps)))
    return np.stack([wavelet[:-1], wavelet[1:]], axis=1).reshape(support, -1, 2)

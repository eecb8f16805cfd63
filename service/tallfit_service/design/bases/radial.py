"""Gaussian radial basis functions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tallfit_service.design.bases.basis import BOUNDS, MAX_COLUMNS, Basis
from tallfit_service.stats.survey import Profile

_REACH = 12.0  # in widths; the 1e-32 beyond it is zero, as tiny numbers multiply slowly


class Radial(Basis):
    """The state is the centres."""

    defaults: ClassVar[dict[str, Any]] = {"df": None, "centres": None, "sigma": None, **BOUNDS}

    def _read_options(self) -> None:
        options = self.options
        if options.given("df") == bool(centres := options.positions("centres")):
            options.refuse("give either df or centres.")
        self._sigma = options.positive("sigma") if options.given("sigma") else None
        if centres:
            if any(map(options.given, BOUNDS)):
                options.refuse("the bounds place the centres, so they go only with df.")
            if self._sigma is None and len(set(centres)) == 1:
                options.refuse("a single centre needs sigma.")
            self.state, self._count = np.array(centres), len(centres)
        else:
            self._count = options.whole("df", 2, MAX_COLUMNS)
            self._need_bounds()
            if self.needs is None:
                self.state = np.linspace(*self._bounds(), self._count)
        self._name(range(1, self._count + 1))

    def freeze(self, profiles: Sequence[Profile]) -> list[float]:
        return list(np.linspace(*self._bounds(profiles[0]), self._count).tolist())

    def _evaluate(self, *arguments: np.ndarray) -> np.ndarray:
        sigma = self._sigma or np.ptp(self.state) / (self._count - 1)
        values = np.empty((self._count, len(arguments[0])))
        for centre, row in zip(self.state, values, strict=True):
            squares = np.minimum(np.square((arguments[0] - centre) / sigma), _REACH**2)
            np.multiply(np.exp(-0.5 * squares), squares < _REACH**2, out=row)
        return values

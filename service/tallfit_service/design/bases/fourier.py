"""Sines and cosines of a period and its harmonics."""

from typing import Any, ClassVar

import numpy as np

from tallfit_service.design.bases import kernels
from tallfit_service.design.bases.basis import MAX_COLUMNS, Basis


class Fourier(Basis):
    defaults: ClassVar[dict[str, Any]] = {"period": None, "order": 1}

    def _read_options(self) -> None:
        self._period = self.options.positive("period")
        self._order = self.options.whole("order", 1, MAX_COLUMNS // 2)
        self._name([f"{wave}{k + 1}" for k in range(self._order) for wave in ("sin", "cos")])

    def _evaluate(self, *arguments: np.ndarray) -> np.ndarray:
        return kernels.harmonics(arguments[0], self._period, self._order)

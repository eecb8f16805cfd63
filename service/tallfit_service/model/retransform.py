"""From predictions of log(y) back to y."""

from math import log
from typing import NamedTuple

import numpy as np

from tallfit_service.design.expression import Call, Expression


class Logarithm(NamedTuple):
    rate: float  # the natural log of its base
    added: float = 0.0  # to y, before the log

    def undo(self, values: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return factor * np.exp(self.rate * values) - self.added


_LOGARITHMS = {
    "log": Logarithm(1.0),
    "log1p": Logarithm(1.0, 1.0),
    "log2": Logarithm(log(2)),
    "log10": Logarithm(log(10)),
}


def logarithm_of(response: Expression | None) -> Logarithm | None:
    return _LOGARITHMS.get(response.function) if isinstance(response, Call) else None

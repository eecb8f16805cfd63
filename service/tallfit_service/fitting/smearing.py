"""For a model of log(y): the mean of the exponentiated residuals (Duan, 1983).

Exponentiating a prediction gives a geometric mean; times this factor it is the arithmetic one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.engine.passes import Passes
from tallfit_service.model.linear import Linear
from tallfit_service.model.retransform import logarithm_of
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch


def smearing(
    passes: Passes, linear: Linear, rows: Callable[[Batch], Batch] | None
) -> dict[str, float]:
    coding = linear.coding
    if (logarithm := logarithm_of(coding.design.recipe.response)) is None:
        return {}
    start: Any = partial(Folded[np.ndarray], partial(_sums, linear, rows, logarithm.rate), np.add)
    sums = passes.run(
        coding.design, start, levels=coding.levels, progress=Progress("smearing")
    ).value
    return {"smearing": sums[1] / sums[0]}


def _sums(
    linear: Linear, rows: Callable[[Batch], Batch] | None, rate: float, batch: Batch
) -> np.ndarray:
    batch = rows(batch) if rows else batch
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights
    with np.errstate(over="ignore"):
        return np.array(
            [weights.sum(), weights @ np.exp(rate * (batch.response - linear.on(batch)))]
        )

"""One training set as solvers want it: centred, scaled, screened, and divided by its weight."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.fitting import notices
from tallfit_service.fitting.exact import storage_noise
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.notice import Notice
from tallfit_service.solvers.screening import screen
from tallfit_service.stats.batch import CONSTANT
from tallfit_service.stats.gram import Gram


def column_scales(sd: np.ndarray, products: np.ndarray, scaling: str) -> np.ndarray:
    """Return what `standardize` divides each column by; `products` tells the indicators."""
    scaled = {"true": True, "false": False, "numeric": products != CONSTANT}[scaling]
    return np.where(scaled & (sd > 0), sd, 1.0)


def _varies(gram: Gram, coding: Coding, kept: np.ndarray) -> np.ndarray:
    """A coded column is centred by subtraction, so a constant one is left with rounding."""
    columns = coding.index[kept]
    noise = storage_noise(coding, gram, columns, coding.products[kept])
    return gram.diagonal[columns] > np.maximum(noise**2, 1e-13 * gram.squares[columns])


class Training:
    """Holds only the columns that vary in these rows and pass screening.

    With scaled coefficients b, half the mean squared error is b'cross b / 2 - target'b + total / 2.
    """

    def __init__(self, problem: Problem, coding: Coding, gram: Gram) -> None:
        spec = problem.spec
        self.coding, self.gram = coding, gram
        self.observations = gram.moments.observations
        self.total = float(gram.diagonal[gram.response] / gram.weight)
        kept = np.flatnonzero(coding.index >= 0)
        kept = kept[_varies(gram, coding, kept)]
        self.screened = np.zeros(len(coding.index), bool)  # over the model's columns
        if spec.screen_correlation or spec.screen_top:
            matrix = gram.full(np.append(coding.index[kept], gram.response))
            options = {"correlation": spec.screen_correlation, "top": spec.screen_top}
            passed = screen(matrix[:-1, :-1], matrix[:-1, -1], **options)  # type: ignore[arg-type]
            self.screened[kept[~passed]], kept = True, kept[passed]
        self.kept = kept  # positions among the model's columns
        self.columns = coding.index[kept]  # and in the layout
        self.terms = coding.terms[kept]
        variance = gram.diagonal[self.columns] / gram.weight
        if not gram.centred:  # glmnet scales by the sd about the mean, even with no intercept
            centred = Gram(gram.moments, centred=True)
            about_mean = centred.diagonal[self.columns] / gram.weight
            variance = np.where(_varies(centred, coding, kept), about_mean, variance)
        self.scale = column_scales(np.sqrt(variance), coding.products[kept], spec.scaling)

    @cached_property
    def cross(self) -> np.ndarray:
        matrix = self.gram.full(self.columns)
        matrix /= self.scale * self.gram.weight
        matrix /= self.scale[:, None]
        return matrix

    @cached_property
    def target(self) -> np.ndarray:
        response = np.zeros((len(self.gram), 1))
        response[self.gram.response] = 1
        return self.gram.times(response)[self.columns, 0] / (self.scale * self.gram.weight)

    def notices(self) -> Iterator[Notice]:
        if len(dropped := np.flatnonzero(self.screened)):
            names = notices.columns_named(self.coding, dropped)
            yield Notice(
                "screened", f"Screening dropped {notices.counted(len(dropped), 'column')}: {names}."
            )

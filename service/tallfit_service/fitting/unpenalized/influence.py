"""What each row contributes to an unpenalized fit: its residual, its score and its leverage."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallfit_service.fitting.exact import ExactFit
from tallfit_service.model.linear import Linear
from tallfit_service.stats.batch import CONSTANT, Batch, Block
from tallfit_service.stats.families import Family
from tallfit_service.stats.projection import Projection, QuadraticForm

type RowPicker = Callable[[Batch], Batch]


def precision(batch: Batch) -> np.ndarray | float:
    """Return the weight of one observation: a batch's weights include the frequency."""
    if batch.weights is None or batch.frequency is None:
        return 1.0 if batch.weights is None else batch.weights
    return batch.weights / batch.frequency


def whitening(fit: ExactFit, linear: Linear) -> Projection:
    """Map a row to (1 + p) coordinates in which X'WX is the identity; the first is the level's."""
    gram, inverse = fit.gram, fit.solution.inverse
    matrix = np.zeros((len(gram), 1 + len(inverse)))
    matrix[fit.columns, 1:] = inverse
    if fit.taken_out is not None:
        matrix[:, 1:] -= fit.taken_out[:, :-1] @ inverse
    matrix[gram.response] = -(linear.origin @ matrix)
    matrix[gram.response, 0] = fit.level_root
    return Projection(gram.moments.layout, matrix, linear.centre[: gram.response].copy())


def needs_whitening(fit: ExactFit) -> bool:
    """Say whether sums over the rows must be of whitened rows, which are dense and so cost more."""
    inflation = fit.gram.squares[fit.columns] * fit.solution.variances
    # Beside thousands of levels, dense rows would take hours; there the last digits may go.
    affordable = len(fit.columns) <= 500 or inflation.max(initial=0) > 1e9
    return fit.taken_out is not None or (inflation.max(initial=0) > 1e6 and affordable)


@dataclass(frozen=True, eq=False)
class Leverage:
    """A row's leverage, per unit of its working weight."""

    form: QuadraticForm | Projection
    by_level: tuple[int, np.ndarray] | None  # an absorbed factor, and 1 / weight of its levels

    @classmethod
    def of(cls, fit: ExactFit, linear: Linear) -> Leverage:
        root, coding = whitening(fit, linear), linear.coding
        sparse = root.layout.blocks and not root.layout.multi and not needs_whitening(fit)
        by_level = None
        if coding.design.absorbed:
            (factor,) = coding.design.absorbed
            block = root.layout.blocks.index(Block(factor, CONSTANT))
            weights = fit.gram.squares[coding.starts[block] : coding.starts[block + 1]]
            by_level = factor, 1 / np.where(weights > 0, weights, np.inf)
        return cls(QuadraticForm.of(root) if sparse else root, by_level)

    def __call__(self, batch: Batch) -> np.ndarray:
        values = self.form(batch)
        if values.ndim == 2:
            values = np.einsum("ij,ij->i", values, values)
        if self.by_level:
            values += self.by_level[1][batch.codes[self.by_level[0]]]
        return values


@dataclass(frozen=True, eq=False)
class Scores:
    """An observation's score is its row of X times the number that this gives."""

    linear: Linear
    family: Family
    leverage: Leverage | None = None
    power: float = 0  # of 1 - leverage, to divide by
    scale: float = 1  # the root of the dispersion

    def __call__(self, batch: Batch) -> np.ndarray:
        slope, curvature = self.family.score(batch.response, self.linear.on(batch))
        weight = precision(batch)
        if self.leverage is None:
            return weight * slope
        rest = 1 - weight * curvature * self.leverage(batch)
        # A row that fits itself has no residual, and R gives NaN; we take its variance as typical.
        alone = rest < 1e-10
        adjusted = weight * slope / np.where(alone, 1, rest) ** self.power
        return np.where(alone, self.scale * np.sqrt(weight * curvature), adjusted)

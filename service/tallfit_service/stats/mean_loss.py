"""A weighted mean of the rows' losses, with its standard error."""

from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class MeanLoss:
    """Sums of 1, w, w l, w^2, w^2 l and w^2 l^2. A loss spreads about as far as its mean is from
    zero, so raw sums do not cancel."""

    count: float
    weight: float
    total: float
    squared_weight: float
    squared_total: float
    squares: float

    @classmethod
    def of(
        cls, losses: np.ndarray, weights: np.ndarray | None, frequency: np.ndarray | None
    ) -> MeanLoss:
        """`weights` include the frequency, as a batch's do."""
        w = np.ones(len(losses)) if weights is None else weights
        squared = w * w if frequency is None else w * w / frequency
        count = len(losses) if frequency is None else frequency.sum()
        return cls(count, w.sum(), w @ losses, squared.sum(), squared @ losses, squared @ losses**2)

    def merge(self, other: MeanLoss) -> MeanLoss:
        return MeanLoss(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def standard_error(self) -> float:
        if self.count < 2:
            return np.nan
        mean = self.mean
        scatter = self.squares - 2 * mean * self.squared_total + mean**2 * self.squared_weight
        return float(np.sqrt(max(scatter, 0) * self.count / (self.count - 1)) / self.weight)

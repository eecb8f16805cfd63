"""How far predictions are from a response."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import Binomial, Family
from tallfit_service.stats.mean_loss import MeanLoss
from tallfit_service.stats.ranking import Ranking


@dataclass(frozen=True, eq=False)
class Accuracy:
    loss: MeanLoss  # of the deviance
    errors: np.ndarray  # weighted sums of the squared error, the absolute error and the log loss
    mean: float  # of the response
    scatter: float  # about that mean
    ranking: Ranking | None

    @classmethod
    def of(cls, family: Family, batch: Batch, eta: np.ndarray) -> Accuracy:
        y = batch.response
        weights = np.ones(len(y)) if batch.weights is None else batch.weights
        with np.errstate(over="ignore", invalid="ignore"):
            predicted = family.mean(eta)
            loss = MeanLoss.of(family.deviance(y, eta), batch.weights, batch.frequency)
            errors = np.array([weights @ (y - predicted) ** 2, weights @ np.abs(y - predicted), 0])
        mean = y[0] + weights @ (y - y[0]) / loss.weight  # exact for a constant
        ranking = None
        if isinstance(family, Binomial):
            errors[2] = weights @ family.log_loss(y, eta)
            rows = np.ones(len(y)) if batch.frequency is None else batch.frequency
            ranking = Ranking.of(eta, [rows, weights * y, weights * (1 - y), weights * predicted])
        return cls(loss, errors, mean, weights @ (y - mean) ** 2, ranking)

    def merge(self, other: Accuracy) -> Accuracy:
        loss, gap = self.loss.merge(other.loss), other.mean - self.mean
        share = other.loss.weight / loss.weight
        scatter = self.scatter + other.scatter + self.loss.weight * share * gap**2
        ranking = self.ranking and other.ranking and self.ranking.merge(other.ranking)
        return Accuracy(loss, self.errors + other.errors, self.mean + share * gap, scatter, ranking)

    def measures(self) -> dict[str, float]:
        """NaN for a measure that these rows leave undefined."""
        squared, absolute, log_loss = self.errors / self.loss.weight
        measures = {
            "rmse": np.sqrt(squared),
            "mae": absolute,
            "r_squared": 1 - self.errors[0] / self.scatter if self.scatter else np.nan,
            "deviance": self.loss.total,
            "mean_loss": self.loss.mean,
            "mean_loss_standard_error": self.loss.standard_error,
        }
        if self.ranking:
            measures |= {"log_loss": log_loss, "auc": self.ranking.auc}
        return {name: float(value) for name, value in measures.items()}

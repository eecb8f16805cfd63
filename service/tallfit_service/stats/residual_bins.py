"""Pearson's residuals in groups of neighbouring predictions, whose range is not known ahead."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats.batch import Batch
from tallfit_service.stats.families import Family
from tallfit_service.stats.ranking import Ranking

GROUPS = 40


@dataclass(frozen=True, eq=False)
class ResidualBins:
    histogram: Ranking  # of the sums of 1, the prediction, the residual and its square

    @classmethod
    def of(cls, family: Family, batch: Batch, eta: np.ndarray) -> ResidualBins:
        counts = np.ones(len(eta)) if batch.frequency is None else batch.frequency
        precision = 1.0 if batch.weights is None else batch.weights / counts
        with np.errstate(all="ignore"):
            slope, curvature = family.score(batch.response, eta)
            residuals = slope * np.sqrt(precision / curvature)
            amounts = [counts * v for v in (1, family.mean(eta), residuals, residuals**2)]
        return cls(Ranking.of(np.arcsinh(eta), amounts))  # keeps the order, within a short range

    def merge(self, other: ResidualBins) -> ResidualBins:
        return ResidualBins(self.histogram.merge(other.histogram))

    def table(self) -> list[dict[str, float]]:
        """Cut the rows into groups of about equal size; ties stay together, so may be fewer."""
        rows = self.histogram.sums[0]
        group = ((np.cumsum(rows) - rows / 2) / rows.sum() * GROUPS).astype(np.int64)
        sums = np.array([np.bincount(group, amounts) for amounts in self.histogram.sums])
        return [
            {
                "rows": round(count),
                "fitted": fitted / count,
                "mean": total / count,
                "sd": (max(squares - total * total / count, 0) / max(count - 1, 1)) ** 0.5,
            }
            for count, fitted, total, squares in sums.T.tolist()
            if count
        ]

"""What functions such as `scale` must know of a column before the fit's own pass."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats.batch import Batch


@dataclass(frozen=True, eq=False)
class Survey:
    """For each dense row, over its finite values, each counted by its frequency."""

    count: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "Survey":
        counts = np.isfinite(batch.dense).astype(float)
        if batch.frequency is not None:
            counts *= np.where(np.isfinite(batch.frequency), batch.frequency, 0)
        values, count = np.where(counts > 0, batch.dense, 0), counts.sum(axis=1)
        mean = np.vecdot(values, counts) / np.maximum(count, 1)
        return cls(count, mean, np.vecdot((values - mean[:, None]) ** 2, counts))

    def merge(self, other: "Survey") -> "Survey":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        between = self.count * share * gap**2  # Chan, Golub and LeVeque (1979)
        return Survey(count, self.mean + share * gap, self.scatter + other.scatter + between)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.scatter / np.maximum(self.count - 1, 1))

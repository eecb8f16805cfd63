"""A fine histogram of log odds, from which AUC and calibration are read.

Bins are as narrow as the predictions' range allows, so rare clicks or a weak model lose nothing.
Their width is a power of two: any two grids nest, and the result does not depend on the merging.
"""

from dataclasses import dataclass

import numpy as np

_BINS = 1 << 16  # at most
_FINEST = -40  # the power of two
_REACH = 40.0  # log odds beyond this are taken as tied


@dataclass(frozen=True, eq=False)
class Ranking:
    power: int  # bin k holds the log odds from k 2^power up
    first: int
    sums: np.ndarray  # (4, bins): rows, successes, failures, predicted successes

    @classmethod
    def of(cls, log_odds: np.ndarray, amounts: list[np.ndarray]) -> Ranking:
        """`amounts` has each row's part in the four sums."""
        scaled = np.clip(log_odds, -_REACH, _REACH) * 2.0**-_FINEST
        return cls._binned(np.floor(scaled).astype(np.int64), _FINEST, amounts)

    def merge(self, other: Ranking) -> Ranking:
        power = max(self.power, other.power)
        keys = [(r.first + np.arange(r.sums.shape[1])) >> (power - r.power) for r in (self, other)]
        return self._binned(np.concatenate(keys), power, list(np.hstack([self.sums, other.sums])))

    @classmethod
    def _binned(cls, keys: np.ndarray, power: int, amounts: list[np.ndarray]) -> Ranking:
        low, high, shift = int(keys.min()), int(keys.max()), 0
        while (high >> shift) - (low >> shift) >= _BINS:
            shift += 1
        bins = (keys >> shift) - (low >> shift)
        return cls(power + shift, low >> shift, np.array([np.bincount(bins, a) for a in amounts]))

    @property
    def auc(self) -> float:
        _, successes, failures, _ = self.sums
        pairs = successes.sum() * failures.sum()
        return float(successes @ (np.cumsum(failures) - failures / 2) / pairs) if pairs else np.nan

    def calibration(self, groups: int) -> list[dict[str, float]]:
        """Cut the rows into groups of about equal weight; ties stay together, so may be fewer."""
        weights = self.sums[1] + self.sums[2]
        middles = (np.cumsum(weights) - weights / 2) / weights.sum()
        group = np.minimum(middles * groups, groups - 1).astype(np.int64)
        table = np.array([np.bincount(group, sums) for sums in self.sums]).T.tolist()
        return [
            {
                "rows": round(rows),
                "weight": weight,
                "predicted": predicted / weight,
                "observed": successes / weight,
            }
            for rows, successes, failures, predicted in table
            if (weight := successes + failures)
        ]

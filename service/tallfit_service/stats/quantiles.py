"""Quantiles in bounded memory, the same however the rows are split and merged."""

from dataclasses import dataclass

import numpy as np

from tallfit_service.stats.survey_kernels import merge_bins

MAX_BINS = 1 << 16
_NO_BINS = np.empty((0, 3))


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """A histogram of the values with their last `shift` bits ignored, as few as will fit.

    Up to MAX_BINS distinct values nothing is ignored, so quantiles are exact at any number of rows.
    """

    bins: np.ndarray  # (bins, 3), sorted: least value, greatest value, count
    shift: int = 0

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray | None = None) -> QuantileSketch:
        """Values are finite, and counts positive."""
        bins = np.ones((len(values), 3))
        if counts is None:
            values = np.sort(values)
        else:
            order = np.argsort(values)
            values, bins[:, 2] = values[order], counts[order]
        bins[:, 0] = bins[:, 1] = values + 0.0  # joins -0.0 to 0.0
        return cls(bins).merge(cls(_NO_BINS))

    def merge(self, other: QuantileSketch) -> QuantileSketch:
        shift = max(self.shift, other.shift)
        bins = merge_bins(self.bins, other.bins, shift)
        if len(bins) > MAX_BINS:
            bits = bins[:, 0].view(np.uint64)
            # Neighbours stay apart while their highest differing bit is kept.
            differences = np.partition(bits[1:] ^ bits[:-1], -MAX_BINS)
            shift = int(differences[-MAX_BINS]).bit_length()
            bins = merge_bins(bins, _NO_BINS, shift)
        return QuantileSketch(bins, shift)

    def within(self, lower: float, upper: float) -> QuantileSketch:
        inside = (self.bins[:, 1] >= lower) & (self.bins[:, 0] <= upper)
        bins = self.bins[inside]
        bins[:, :2] = bins[:, :2].clip(lower, upper)
        return QuantileSketch(bins, self.shift)

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """Return R's type 7 quantiles, taking each bin's values as evenly spread."""
        low, high, counts = self.bins.T
        ends = np.cumsum(counts)

        def ranked(ranks: np.ndarray) -> np.ndarray:
            at = np.searchsorted(ends, ranks, side="right")
            share = (ranks - (ends - counts)[at]) / np.maximum(counts[at] - 1, 1)
            return low[at] + share * (high - low)[at]

        positions = (ends[-1] - 1) * probabilities
        below, above = ranked(np.floor(positions)), ranked(np.ceil(positions))
        return below + positions % 1 * (above - below)

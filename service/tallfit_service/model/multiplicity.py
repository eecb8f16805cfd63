"""Adjusting p-values for the number of them, as R's p.adjust does."""

import numpy as np


def adjust(p_values: np.ndarray, method: str) -> np.ndarray:
    """`method` is "holm" or "bh". A NaN is not counted, and stays NaN."""
    known = np.flatnonzero(~np.isnan(p_values))
    order, count = known[np.argsort(p_values[known])], len(known)
    ranked, ranks = p_values[order], np.arange(1, count + 1)
    adjusted = np.full(len(p_values), np.nan)
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(ranked * ranks[::-1])
    else:
        adjusted[order] = np.minimum.accumulate((ranked * count / ranks)[::-1])[::-1]
    return np.minimum(adjusted, 1)

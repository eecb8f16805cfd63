"""Screening: drop columns by their correlations alone, before a method sees them."""

import numpy as np

_TIE = 12  # decimals to which correlations are compared, so that rounding breaks no tie


def screen(
    cross: np.ndarray, target: np.ndarray, *, correlation: float | None, top: int | None
) -> np.ndarray:
    """Return a mask of the columns kept, given X'X and X'y of columns that all vary.

    A column goes if its absolute correlation with an earlier one that stays is above
    `correlation`. Of the rest, the `top` most correlated with y stay; a tie favours the earlier.
    """
    lengths = np.sqrt(cross.diagonal())
    kept = np.ones(len(cross), dtype=bool)
    if correlation is not None:
        for j in range(len(cross)):
            if kept[j]:
                later = np.abs(cross[j, j + 1 :]) / (lengths[j] * lengths[j + 1 :])
                kept[j + 1 :] &= later.round(_TIE) <= correlation
    if top is not None and top < kept.sum():
        strength = np.abs(target) / lengths
        strength = np.where(kept, (strength / (strength.max() or 1)).round(_TIE), -1)
        kept[np.argsort(-strength, kind="stable")[top:]] = False
    return kept

"""An unseen level as a mixture of the known ones, each by its share of the training rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.encoder import entry_codes
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.linear import Linear
from tallfit_service.stats.batch import CONSTANT, Entries

type Pattern = tuple[int, ...]  # a block, and the code of each of its categories; -1 if unseen


class Mixtures:
    def __init__(self, linear: Linear, shares: Callable[[], Mapping[int, np.ndarray]]) -> None:
        self._coding, self._effects, self._load_shares = linear.coding, linear.effects, shares
        self.effect = lru_cache(maxsize=4096)(self._effect)  # each reads all of a block's levels

    def weights(
        self, dense: np.ndarray, codes: np.ndarray, lists: Mapping[int, Entries]
    ) -> tuple[sp.csr_array, list[Pattern]]:
        """Return (rows, patterns) multipliers of the mixtures that these rows need."""
        parts, patterns = [sp.csr_array((dense.shape[1], 0))], list[Pattern]()
        for part, own in self._by_block(dense, codes, lists):
            parts.append(part)
            patterns += own
        return sp.hstack(parts, format="csr"), patterns

    def row(self, pattern: Pattern) -> sp.csr_array:
        """Return the mixture in layout order."""
        coding, (block, *codes) = self._coding, pattern
        factor = coding.design.layout.blocks[block].factor
        mixture = np.ones(coding.sizes[factor])
        for (member, levels), code in zip(coding.cells(factor).items(), codes, strict=True):
            mixture *= self._shares[member][levels] if code < 0 else levels == code
        (at,) = mixture.nonzero()
        parts = mixture[at], coding.starts[block] + at, [0, len(at)]
        return sp.csr_array(parts, (1, len(self._effects)))

    @cached_property
    def _shares(self) -> Mapping[int, np.ndarray]:
        return self._load_shares()

    def _effect(self, pattern: Pattern) -> float:
        return float((self.row(pattern) @ self._effects)[0])

    def _by_block(
        self, dense: np.ndarray, codes: np.ndarray, lists: Mapping[int, Entries]
    ) -> Iterator[tuple[sp.csr_array, list[Pattern]]]:
        design, count = self._coding.design, dense.shape[1]
        for block, (factor, product) in enumerate(design.layout.blocks):
            entries = lists.get(factor) or Entries(np.arange(count + 1), codes[factor])
            if (unseen := entries.codes < 0).any():
                rows = entries.rows[unseen]
                x = np.ones(len(rows)) if product == CONSTANT else dense[product][rows]
                members = [entry_codes(m, entries, codes, lists) for m in design.members(factor)]
                found, which = np.unique([m[unseen] for m in members], axis=1, return_inverse=True)
                patterns = [(block, *pattern) for pattern in found.T.tolist()]
                yield sp.csr_array((x, (rows, which)), (count, len(patterns))), patterns


def load_shares(model: Artifact) -> dict[int, np.ndarray]:
    """Return, for each category, its levels' shares of the training rows."""
    names = [name for name in model.arrays if name.startswith("shares/")]
    return {int(name.removeprefix("shares/")): model.arrays[name] for name in names}

"""Penalties on scaled coefficients. `pull` is always the negative gradient of the loss."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from tallfit_service.solvers import descent_kernels as kernels

_NEARLY_EMPTY = 1e-3  # of its marginal fit: as small as a smooth penalty need make a coefficient


class Kind(IntEnum):
    """With w the strength times the column's factor:"""

    ELASTIC_NET = kernels.ELASTIC_NET  # w (shape |b| + (1 - shape) b^2 / 2); ridge and lasso too
    SCAD = kernels.SCAD  # slope w up to |b| = w, falling to 0 at shape * w (Fan and Li, 2001)
    MCP = kernels.MCP  # slope w - |b| / shape, down to 0 (Zhang, 2010)
    BRIDGE = kernels.BRIDGE  # w |b|^shape, for a shape other than 1
    GROUP_L2 = kernels.GROUP_L2  # w |b_g|_2
    GROUP_LINF = kernels.GROUP_LINF  # w max |b_g|


@dataclass(frozen=True, eq=False)
class Penalty:
    """A penalty up to its strength, which each method takes."""

    kind: Kind
    shape: float  # l1_ratio, gamma or q
    factors: np.ndarray  # (p,) float64; 0 exempts. One value for a group, with its sqrt(size).
    signs: np.ndarray  # (p,) float64; 1 or -1 keeps a coefficient on that side of 0, 0 does not
    groups: np.ndarray  # (p,) int64 labels, in any order; only the group penalties read them

    @classmethod
    def plain(cls, size: int, kind: Kind = Kind.ELASTIC_NET, shape: float = 1.0) -> Penalty:
        return cls(kind, float(shape), np.ones(size), np.zeros(size), np.arange(size))

    def take(self, columns: np.ndarray) -> Penalty:
        """Return the penalty of these columns, with the others held at 0."""
        return replace(
            self,
            factors=self.factors[columns],
            signs=self.signs[columns],
            groups=self.groups[columns],
        )

    @property
    def is_grouped(self) -> bool:
        return self.kind >= Kind.GROUP_L2

    @property
    def is_ridge(self) -> bool:
        return self.kind == Kind.ELASTIC_NET and self.shape == 0

    @property
    def is_convex(self) -> bool:
        return (
            self.shape > 1 if self.kind == Kind.BRIDGE else self.kind not in (Kind.SCAD, Kind.MCP)
        )

    @property
    def selects(self) -> bool:
        """Whether it sets coefficients to exactly 0."""
        return not (self.is_ridge or (self.kind == Kind.BRIDGE and self.shape > 1))

    @cached_property
    def blocks(self) -> np.ndarray:
        """For each column, the number of the set of columns that is penalized as one."""
        alone = np.arange(len(self.factors))
        if not self.is_grouped:
            return alone
        labels = np.where(self.factors > 0, self.groups, -1 - alone)
        return np.unique(labels, return_inverse=True)[1]

    @cached_property
    def _partition(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self.blocks) if self.is_grouped else np.empty(0, np.int64)
        return np.argsort(self.blocks, kind="stable"), np.r_[0, np.cumsum(counts)]

    def arguments(self, strength: float) -> tuple:
        """Return the penalty as the kernels take it."""
        return int(self.kind), self.shape, strength * self.factors, self.signs, *self._partition

    def block_sums(self, values: np.ndarray) -> np.ndarray:
        """Return, for each column, the sum over its block."""
        return np.bincount(self.blocks, values)[self.blocks]

    def norms(self, b: np.ndarray) -> np.ndarray:
        """Return, for each column, the norm of its block."""
        if self.kind == Kind.GROUP_L2:
            return np.sqrt(self.block_sums(b * b))
        if self.kind == Kind.GROUP_LINF:
            largest = np.zeros(len(b))
            np.maximum.at(largest, self.blocks, np.abs(b))
            return largest[self.blocks]
        return np.abs(b)

    def profiles(self, strength: float, b: np.ndarray) -> np.ndarray:
        """Return (3, p): each column's value, slope and curvature in |b|. Not for groups."""
        return kernels.profiles(int(self.kind), self.shape, strength * self.factors, b)

    def value(self, strength: float, b: np.ndarray) -> float:
        if not self.is_grouped:
            return float(self.profiles(strength, b)[0].sum())
        sizes = self.block_sums(np.ones(len(b)))
        return strength * float(self.factors / sizes @ self.norms(b))

    def violations(self, strength: float, b: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """Return how far each column is from the optimality conditions, in the units of `pull`."""
        return kernels.violations(*self.arguments(strength), b, pull)

    def entries(self, pull: np.ndarray, diagonal: np.ndarray | None = None) -> np.ndarray:
        """Return the strength below which each column (with its group) leaves 0, under this pull.

        It is infinite for an exempt column. A penalty that never gives 0 has instead the strength
        that leaves next to nothing. Only ridge and bridge need the loss's curvature, `diagonal`.
        """
        size = np.where(self.signs * pull < 0, 0.0, np.abs(pull))
        a = np.ones(len(pull)) if diagonal is None else np.where(diagonal > 0, diagonal, 1.0)
        if self.kind == Kind.GROUP_L2:
            size = self.norms(size)
        elif self.kind == Kind.GROUP_LINF:
            size = self.block_sums(size)
        elif self.is_ridge:
            size = a * (size > 0) / _NEARLY_EMPTY
        elif self.kind == Kind.ELASTIC_NET:
            size /= self.shape
        elif self.kind == Kind.BRIDGE and (q := self.shape) < 1:
            size = a * (2 * (1 - q) * size / (a * (2 - q))) ** (2 - q) / (2 * (1 - q))
        elif self.kind == Kind.BRIDGE:
            # Of the largest marginal fit, so that a column of noise does not set the scale.
            fit = _NEARLY_EMPTY * np.max(size / np.sqrt(a), initial=0) / np.sqrt(a)
            size /= self.shape * np.where(fit > 0, fit, 1.0) ** (self.shape - 1)
        return np.divide(size, self.factors, out=np.full(len(size), np.inf), where=self.factors > 0)

    def largest(self, pull: np.ndarray, diagonal: np.ndarray | None = None) -> float:
        """Return the largest useful strength, given the pull once the exempt columns are fitted."""
        entries = self.entries(pull, diagonal)[self.factors > 0]
        return float(entries.max(initial=0)) * (1 + 1e-8)  # rounding must not let a column in

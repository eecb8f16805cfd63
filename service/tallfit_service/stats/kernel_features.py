"""Rows as a kernel method sees them: scaled inputs, and their similarities to some centres."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.moments import MomentsAccumulator

CHUNK_ROWS = 2_048  # whose features are held at once


@dataclass(frozen=True)
class Kernel:
    name: str  # gaussian, polynomial, sigmoid or linear
    sigma: float = 1.0
    degree: int = 1
    gamma: float = 1.0
    coef0: float = 0.0

    def between(self, a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the (m, n) similarities of points that are the columns of a and of b."""
        if self.name != "gaussian":
            return self._of_products(np.matmul(a.T, b, out=out))
        # Two more coordinates make one product give -|a - b|^2 / 2.
        a, b = a / self.sigma, b / self.sigma
        left = np.vstack([a, np.ones(a.shape[1]), -0.5 * np.vecdot(a.T, a.T)])
        right = np.vstack([b, -0.5 * np.vecdot(b.T, b.T), np.ones(b.shape[1])])
        out = np.matmul(left.T, right, out=out)
        # Denormal values, and products of values, would slow everything after this.
        return np.exp(np.clip(out, -200, 0, out=out), out=out)

    def within(self, points: np.ndarray) -> np.ndarray:
        """Return each point's similarity to itself."""
        if self.name == "gaussian":
            return np.ones(points.shape[1])
        return self._of_products(np.vecdot(points.T, points.T))

    def _of_products(self, values: np.ndarray) -> np.ndarray:
        if self.name == "sigmoid":
            values *= self.gamma
            return np.tanh(np.add(values, self.coef0, out=values), out=values)
        values += self.coef0
        base = values.copy() if self.degree > 2 else values
        with np.errstate(over="ignore"):
            for _ in range(self.degree - 1):  # several times faster than a power
                values *= base
        return values


@dataclass(frozen=True, eq=False)
class Inputs:
    """The model's columns, indicators written out, less `centre` and over `scale`."""

    layout: Layout
    columns: np.ndarray  # in the layout
    centre: np.ndarray
    scale: np.ndarray

    def of(self, batch: Batch) -> np.ndarray:
        """Return (columns, rows). Every level must be known."""
        starts, rows = self.layout.starts(batch.sizes), np.arange(len(batch))
        every = np.zeros((starts[-1], len(batch)))
        every[: len(batch.dense)] = batch.dense
        for start, block in zip(starts, self.layout.blocks, strict=False):
            own, codes, values = batch.entries(block)
            every[start + codes, rows[own]] = 1 if values is None else values
        return self.scaled(every)

    def scaled(self, every: np.ndarray) -> np.ndarray:
        return (every[self.columns] - self.centre[:, None]) / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel's column for each centre; with no kernel, the inputs themselves."""

    inputs: Inputs
    kernel: Kernel | None
    centres: np.ndarray  # (inputs, m)

    def __len__(self) -> int:
        return self.centres.shape[1] if self.kernel else len(self.centres)

    def at(self, points: np.ndarray) -> np.ndarray:
        return self.kernel.between(self.centres, points) if self.kernel else points

    def combined(self, coefficients: np.ndarray, level: float, batch: Batch) -> np.ndarray:
        """Return a model's value at each row, with its offset."""
        values = [coefficients @ self.at(self.inputs.of(rows)) for rows in chunks(batch)]
        offset = 0 if batch.offset is None else batch.offset
        return np.concatenate([np.empty(0), *values]) + level + offset


def chunks(batch: Batch) -> Iterator[Batch]:
    for start in range(0, len(batch), CHUNK_ROWS):
        yield batch.take(np.arange(start, min(start + CHUNK_ROWS, len(batch))))


class FeatureMoments(MomentsAccumulator):
    """The moments of the kernel's columns and the response; of `transform`' times those, if any."""

    def __init__(self, features: Features, transform: np.ndarray | None) -> None:
        self._features, self._transform = features, transform
        super().__init__(
            Layout(1 + (len(features) if transform is None else transform.shape[1]), ())
        )

    def add(self, batch: Batch) -> None:
        features = self._features
        assert features.kernel
        for rows in chunks(batch):
            points, dense = features.inputs.of(rows), np.empty((self._width, len(rows)))
            if self._transform is None:
                features.kernel.between(features.centres, points, out=dense[:-1])
            else:
                np.matmul(self._transform.T, features.at(points), out=dense[:-1])
            dense[-1] = rows.response
            super().add(replace(rows, dense=dense))

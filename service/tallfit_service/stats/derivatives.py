"""The deviance of many linear predictors, and its derivatives, from one pass.

A point is a vector of effects in layout order. The response's place stands for a column of ones:
it holds the predictor at the dense columns' centre, so that a huge mean does not cancel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallfit_service.stats.accumulator import Relabel
from tallfit_service.stats.batch import Batch, Layout
from tallfit_service.stats.families import Family
from tallfit_service.stats.moments import Moments, MomentsAccumulator
from tallfit_service.stats.parts import PART
from tallfit_service.stats.subset import Subset

_AT_ONCE = 16  # points that share each product with the dense block
_BLOCKS_ONLY = np.empty(0)  # as a centre, it leaves the dense rows out
_CURVATURES = 1e-100, 1e100  # a step too far gives 0 or infinity


@dataclass(frozen=True, eq=False)
class Predictor:
    layout: Layout
    family: Family
    centre: np.ndarray  # (width,) with 0 for the response

    def centred(self, batch: Batch) -> np.ndarray:
        dense = batch.dense - self.centre[:, None]
        dense[-1] = 1
        return dense

    def linear(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        return batch.times(self.layout, point, self.centre[:-1], point[self.layout.width - 1])

    def linears(self, batch: Batch, dense: np.ndarray, points: np.ndarray) -> np.ndarray:
        out = points[:, : len(dense)] @ dense
        if self.layout.blocks:
            for row, point in zip(out, points, strict=True):
                row += batch.times(self.layout, point, _BLOCKS_ONLY)
        return out

    def add_products(
        self, batch: Batch, dense: np.ndarray, vectors: np.ndarray, out: np.ndarray
    ) -> None:
        """Add X' v to a row of `out` for each row v of `vectors`."""
        out[:, : len(dense)] += vectors @ dense.T
        if self.layout.blocks:
            for vector, row in zip(vectors, out, strict=True):
                batch.transposed_times(self.layout, vector, _BLOCKS_ONLY, row)

    def curvatures(self, batch: Batch, point: np.ndarray, fold: int | None) -> np.ndarray | None:
        """Return each row's weight in the Hessian; None for ones."""
        weights = _training_weights(batch, fold)
        if self.family.name == "gaussian":
            return weights
        with np.errstate(all="ignore"):
            eta = _with_offset(batch, self.linear(batch, point))
            bends = np.clip(self.family.newton(batch.response, eta)[1], *_CURVATURES)
        return bends if weights is None else bends * weights


class Slopes(NamedTuple):
    """Weighted sums for each point, over the rows outside its fold unless said otherwise."""

    pulls: np.ndarray  # (points, columns): the negative gradient of half the deviance
    totals: np.ndarray  # (points, 4): weight, deviance, curvature, and the fold's own deviance


class SlopesAccumulator:
    """With `directions`, each pull is instead the Hessian at its point times its direction."""

    def __init__(
        self,
        predictor: Predictor,
        points: np.ndarray,
        folds: list[int | None],
        directions: np.ndarray | None = None,
    ) -> None:
        self._predictor, self._points, self._folds = predictor, points, folds
        self._directions = directions
        self._sums = Slopes(np.zeros(points.shape), np.zeros((len(points), 4)))
        self.nbytes = points.nbytes

    def add(self, batch: Batch) -> None:
        predictor = self._predictor
        if not len(self._points):
            return
        dense = predictor.centred(batch)
        with np.errstate(all="ignore"):  # a step too far overflows, and is then shortened
            for some in self._chunks():
                if self._directions is None:
                    vectors = predictor.linears(batch, dense, self._points[some])
                    self._score(batch, vectors, some)
                else:
                    vectors = predictor.linears(batch, dense, self._directions[some])
                    for k, vector in enumerate(vectors, some.start):
                        weights = predictor.curvatures(batch, self._points[k], self._folds[k])
                        vector *= 1 if weights is None else weights
                predictor.add_products(batch, dense, vectors, self._sums.pulls[some])

    def _chunks(self) -> Iterator[slice]:
        return (slice(k, k + _AT_ONCE) for k in range(0, len(self._points), _AT_ONCE))

    def _score(self, batch: Batch, linears: np.ndarray, some: slice) -> None:
        """Add up the deviances, and overwrite each linear predictor with its weighted scores."""
        family, y = self._predictor.family, batch.response
        prior = np.ones(len(batch)) if batch.weights is None else batch.weights
        insides = {
            f: np.flatnonzero(batch.extras[PART] == f) for f in {*self._folds[some]} - {None}
        }
        for row, fold, totals in zip(
            linears, self._folds[some], self._sums.totals[some], strict=True
        ):
            eta, weights = _with_offset(batch, row), prior
            deviances, (scores, bends) = family.deviance(y, eta), family.newton(y, eta)
            if fold is not None:
                inside, weights = insides[fold], prior.copy()
                totals[3] += deviances[inside] @ prior[inside]
                weights[inside] = deviances[inside] = scores[inside] = bends[inside] = 0
            totals[:3] += weights.sum(), deviances @ weights, bends @ weights
            np.multiply(scores, weights, out=row)

    def absorb(self, other: Slopes, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        with np.errstate(all="ignore"):
            for ours, theirs in zip(self._sums, other, strict=True):
                ours += theirs

    def finish(self) -> Slopes:
        return self._sums


class HessianAccumulator:
    """The moments of some columns, weighted by the curvature at a point."""

    def __init__(
        self, predictor: Predictor, point: np.ndarray, fold: int | None, subset: Subset, cells: int
    ) -> None:
        self._predictor, self._point, self._fold, self._subset = predictor, point, fold, subset
        self._recodings = subset.recodings()
        self._moments = MomentsAccumulator(subset.layout, min(8 * cells, 1 << 22))

    @property
    def nbytes(self) -> int:
        return self._moments.nbytes

    def add(self, batch: Batch) -> None:
        weights = self._predictor.curvatures(batch, self._point, self._fold)
        rows = self._subset.of(batch, self._recodings)
        self._moments.add_weighted(rows, rows.response, weights)

    def absorb(self, other: Moments, relabel: Relabel | None, sizes: tuple[int, ...]) -> None:
        self._moments.absorb(other, None, self._subset.sizes)

    def finish(self) -> Moments:
        return self._moments.finish()


def _with_offset(batch: Batch, linear: np.ndarray) -> np.ndarray:
    return linear if batch.offset is None else linear + batch.offset


def _training_weights(batch: Batch, fold: int | None) -> np.ndarray | None:
    if fold is None:
        return batch.weights
    return np.where(
        batch.extras[PART] == fold, 0.0, 1.0 if batch.weights is None else batch.weights
    )

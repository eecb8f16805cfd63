"""Regressing columns on the indicators D of several factors: the singular system D'WD a = b."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from tallfit_service.solvers.conjugate_gradient import conjugate_gradient
from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.tables import Cells

_TOLERANCE = 1e-11  # of a column's length; errors in cross-products are about its square
_CUT_OFF = 1e-9  # a level with less of its weight left than this has only rounding


@dataclass(frozen=True)
class Stopping:
    lengths: np.ndarray  # (k,) of the columns
    max_iterations: int
    report: Callable[[float], None]


def solve_by_products(
    times: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray,
    targets: np.ndarray,
    start: np.ndarray,
    stopping: Stopping,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (levels, k) solution and its residual; `weights` is the matrix's diagonal."""
    inverse = _inverse(weights)
    solution = conjugate_gradient(
        lambda vectors: times(np.ascontiguousarray(vectors.T)).T,
        targets.T,
        lambda vectors: vectors * inverse,
        start.T,
        tolerance=_TOLERANCE,
        lengths=stopping.lengths,
        max_iterations=stopping.max_iterations,
        report=stopping.report,
    )
    solution = np.ascontiguousarray(solution.T)
    return solution, targets - times(solution)


def solve_by_tables(
    starts: np.ndarray,
    tables: Mapping[tuple[int, int], Cells],
    compute: Compute,
    weights: np.ndarray,
    targets: np.ndarray,
    start: np.ndarray,
    stopping: Stopping,
) -> tuple[np.ndarray, np.ndarray]:
    """As `solve_by_products`, given the factors' cross-tables and where their levels start.

    Eliminating the largest factor exactly halves the iterations and shortens the vectors.
    """
    sizes = np.diff(starts)
    largest = int(sizes.argmax())
    big = np.zeros(len(weights), bool)
    big[starts[largest] : starts[largest + 1]] = True
    inverse = _inverse(weights[big])[:, None]
    if big.all():
        return targets * inverse, np.zeros(targets.shape)

    places = (starts[:-1] - sizes[largest] * (np.arange(len(sizes)) > largest)).astype(np.int32)
    rest, crossing, among = len(weights) - sizes[largest], [], []
    for (i, j), (a, b, values) in tables.items():
        if largest in (i, j):
            crossing.append(
                Cells(a, places[j] + b, values) if i == largest else Cells(b, places[i] + a, values)
            )
        else:
            among.append(Cells(places[i] + a, places[j] + b, values))
    upper, cross = _matrix(among, (rest, rest)), _matrix(crossing, (sizes[largest], rest))
    del crossing, among
    cuts = np.searchsorted(cross.indptr, np.linspace(0, cross.nnz, compute.threads + 1))
    slabs = [(_rows(cross, a, b), inverse[a:b]) for a, b in pairwise(cuts)]

    def through_largest(vectors: np.ndarray, slab: tuple[sp.csr_array, np.ndarray]) -> np.ndarray:
        return slab[0].T @ (slab[0] @ vectors * slab[1])

    def times(vectors: np.ndarray) -> np.ndarray:
        own = weights[~big, None] * vectors + upper @ vectors + upper.T @ vectors
        return own - sum(compute.each(partial(through_largest, vectors), slabs))

    # In a panel, most of a firm's weight is of workers who never move, and leaves this system.
    squares = sp.csr_array((cross.data**2, cross.indices, cross.indptr), cross.shape)
    diagonal = weights[~big] - squares.T @ inverse[:, 0]
    diagonal = np.where(diagonal > _CUT_OFF * weights[~big], diagonal, weights[~big])
    del squares
    reduced = targets[~big] - cross.T @ (targets[big] * inverse)
    solution, residual = np.empty(targets.shape), np.zeros(targets.shape)
    small, residual[~big] = solve_by_products(times, diagonal, reduced, start[~big], stopping)
    solution[~big], solution[big] = small, (targets[big] - cross @ small) * inverse
    return solution, residual


def _inverse(weights: np.ndarray) -> np.ndarray:
    return 1 / np.where(weights > 0, weights, np.inf)


def _matrix(parts: list[Cells], shape: tuple[int, int]) -> sp.csr_array:
    if not parts:
        return sp.csr_array(shape)
    a, b, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    matrix = sp.coo_array((values, (a, b)), shape)
    matrix.has_canonical_format = True  # no cell repeats, so SciPy need not sort them
    return matrix.tocsr()


def _rows(matrix: sp.csr_array, start: int, stop: int) -> sp.csr_array:
    """Return a view of some rows."""
    bounds = matrix.indptr[start : stop + 1]
    view = sp.csr_array((stop - start, matrix.shape[1]))
    cells = slice(bounds[0], bounds[-1])
    view.data, view.indices, view.indptr = (
        matrix.data[cells],
        matrix.indices[cells],
        bounds - bounds[0],
    )
    return view

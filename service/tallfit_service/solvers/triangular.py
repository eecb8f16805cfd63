"""Triangular factors that keep their columns in order: of two collinear ones, the later drops.

They are worked on in place and in panels, on several threads, and can be cancelled between panels.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from tallfit_service.solvers import triangular_kernels as kernels

_PANEL = 192  # rows


@dataclass(frozen=True)
class Compute:
    """What a solver may use of the machine."""

    threads: int = 1
    check: Callable[[], None] = lambda: None  # raises to cancel

    def each(self, function: Callable[..., object], items: Iterable[object]) -> list:
        self.check()
        if len(items := list(items)) <= 1 or self.threads == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(function, items))


def _chunks(start: int, stop: int, threads: int) -> list[slice]:
    width = min(max(-(-(stop - start) // (2 * threads)), _PANEL), 1024)
    return [slice(at, min(at + width, stop)) for at in range(start, stop, width)]


def cholesky(matrix: np.ndarray, floors: np.ndarray, compute: Compute) -> None:
    """Overwrite an upper Gram matrix with R; a squared pivot within its floor gives a zero row."""
    size = len(matrix)

    def updated(rows: slice, columns: slice) -> np.ndarray:
        done = matrix[: rows.start]
        return matrix[rows, columns] - done[:, rows].T @ done[:, columns]

    def finish(rows: slice, corner: np.ndarray, columns: slice) -> None:
        panel = updated(rows, columns)
        kernels.solve_transposed(corner, panel)
        matrix[rows, columns] = panel

    for start in range(0, size, _PANEL):
        rows = slice(start, min(start + _PANEL, size))
        corner = np.triu(updated(rows, rows)) if start else matrix[rows, rows].copy()
        kernels.factor_corner(corner, floors[rows])
        matrix[rows, rows] = corner
        compute.each(partial(finish, rows, corner), _chunks(rows.stop, size, compute.threads))


def invert(triangle: np.ndarray, compute: Compute) -> None:
    """Overwrite an upper triangle that has no zero pivot with its inverse."""
    size = len(triangle)

    def finish(rows: slice, corner: np.ndarray, panel: np.ndarray, columns: slice) -> None:
        below = triangle[rows.stop : columns.stop, columns]
        triangle[rows, columns] = -corner @ (panel[:, : len(below)] @ below)

    for start in reversed(range(0, size, _PANEL)):
        rows = slice(start, min(start + _PANEL, size))
        transposed = np.eye(rows.stop - start)
        kernels.solve_transposed(triangle[rows, rows].copy(), transposed)
        triangle[rows, rows] = corner = transposed.T
        step = partial(finish, rows, corner, triangle[rows, rows.stop :].copy())
        compute.each(step, _chunks(rows.stop, size, compute.threads)[::-1])


def times_upper(matrix: np.ndarray, upper: np.ndarray, compute: Compute) -> np.ndarray:
    out = np.empty((len(matrix), len(upper)))

    def fill(columns: slice) -> None:
        out[:, columns] = matrix[:, : columns.stop] @ upper[: columns.stop, columns]

    compute.each(fill, _chunks(0, len(upper), 2 * compute.threads)[::-1])
    return out


def retriangulate(
    matrix: np.ndarray, floors: np.ndarray, noise: np.ndarray, compute: Compute
) -> None:
    """Overwrite a square M with the R of M = QR, deciding rank on the way; the last column is y.

    A column is aliased if what the earlier ones leave of it is within its floor, or within the
    noise of those columns times its coefficients on them. Both are lengths, not squares.
    """
    size = len(matrix)
    kept: list[int] = []
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    for j in range(size):
        compute.check()
        rank = len(kept)
        pivot = abs(kernels.rotate_column(matrix, j, rank))
        if j < size - 1 and floors[j] < pivot < 1e-3 * lengths[j] + 1e3 * noise[j]:
            corner = np.zeros((rank + 1, rank + 1))
            corner[:rank] = matrix[:rank, [*kept, j]]
            if pivot <= noise[j] + np.abs(kernels.back_substitute(corner, rank)) @ noise[kept]:
                pivot = 0
        if pivot > floors[j] or j == size - 1:
            kept.append(j)
        else:
            matrix[rank, j] = 0
    for row, j in reversed(list(enumerate(kept))):
        if row != j:
            matrix[j], matrix[row] = matrix[row], 0

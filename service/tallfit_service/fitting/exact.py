"""Unpenalized least squares to the accuracy of a QR factorization, from one pass if that will do.

A Gram matrix squares the condition number. So the Cholesky solution estimates the digits that it
lost, and if they matter a second pass takes the categorical fit out of the numeric columns and y,
and factors what is left by Householder QR.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.absorption import Absorption
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.linear import Linear
from tallfit_service.solvers.least_squares import LeastSquares
from tallfit_service.solvers.triangular import cholesky, retriangulate
from tallfit_service.solvers.triangular_kernels import back_substitute
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import CONSTANT, Batch
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.residuals import ResidualColumns, merge_triangles

MAX_COLUMNS = 25_000
_FEW_COLUMNS = 200  # are factored in a millisecond
_TOLERATED_LOSS = 1e5  # times the rounding unit: ten or eleven correct digits
_GRAM_FLOOR = 1e-11  # a squared pivot under this share of its column is lost in a Gram matrix
_QR_FLOOR = 1e-8  # lm has 1e-7, and so drops a column of NIST's Filip
_QR_NOISE = 1e-12  # what factoring may add to a column, as a share of its length


@dataclass(frozen=True, eq=False)
class ExactFit:
    gram: Gram
    used: np.ndarray  # which of the model's columns were solved for
    columns: np.ndarray  # their places in the layout
    solution: LeastSquares
    noise: np.ndarray  # per column: the length of the rounding that it was stored with
    diagonal: np.ndarray  # (p + 1,) sums of squares of [X y], within any absorbed effects
    taken_out: np.ndarray | None = None  # (all columns, p + 1): fits of [X y] on absorbed effects

    @property
    def level_root(self) -> float:
        """The root of the variance of the fit at the centre, if it is a parameter of the model."""
        return (self.gram.centred and self.taken_out is None) / np.sqrt(self.gram.weight)

    def linear(self, coding: Coding) -> Linear:
        effects, centre = np.zeros(len(self.gram)), self.gram.mean * self.gram.centred
        effects[self.columns] = self.solution.slopes
        if self.taken_out is not None:
            effects += self.taken_out @ np.append(-self.solution.slopes, 1)
        return Linear(coding, effects, centre, float(centre[self.gram.response]))


def exact_limit(budget: int) -> WidthLimit:
    columns = min(isqrt(budget // 8), MAX_COLUMNS)
    advice = "An ID makes a poor category: leave it out, or group its levels."
    if columns < MAX_COLUMNS:
        advice += f" A larger memory_budget allows up to {MAX_COLUMNS:,} columns."
    return WidthLimit(columns, max(budget // 2, 1 << 20), advice)


def solve_exactly(
    problem: Problem,
    gram: Gram,
    coding: Coding,
    reweigh: Callable[[Batch], Batch] | None = None,
    chosen: np.ndarray | None = None,
    absorption: Absorption | None = None,
) -> ExactFit:
    """`reweigh` gives a batch the response and weights of `gram`, if they are not its own.

    It may also drop rows. `chosen` marks the model's columns to use, by default all.
    """
    used = coding.index >= 0 if chosen is None else (coding.index >= 0) & chosen
    columns, products = coding.index[used], coding.products[used]
    squares, lengths = gram.squares[columns], np.sqrt(gram.diagonal[columns])
    noise = storage_noise(coding, gram, columns, products)
    floors = np.maximum(_GRAM_FLOOR * squares, noise**2)
    # Indicators' pivots are small or zero for structural reasons; their error follows the total.
    counted = np.clip(1e-13 * gram.weight, _GRAM_FLOOR * squares, 1e-3 * squares)
    floors = np.where(products == CONSTANT, counted, floors)

    every, is_dense = np.append(columns, gram.response), columns < gram.width
    numeric = (products != CONSTANT) & (lengths > noise)

    def solved(triangle: np.ndarray, some: np.ndarray | slice) -> tuple[LeastSquares, np.ndarray]:
        """Also mark the numeric columns that lose too many digits."""
        cholesky(triangle, np.append(floors[some], 0), problem.compute)
        solution = LeastSquares.of(triangle, lengths[some], problem.compute)
        lossy = squares[some] * solution.variances > _TOLERATED_LOSS
        lossy[solution.dependencies.indices] = True
        return solution, numeric[some] & lossy

    taken_out, diagonal, hard = None, np.maximum(gram.diagonal[every], 0), is_dense
    # Levels only add to the loss, so a few numbers can show it without factoring thousands of them.
    is_hopeless = (
        not absorption
        and len(columns) > _FEW_COLUMNS + 2 * is_dense.sum()
        and is_dense[numeric].all()
        and solved(gram.upper(every[np.append(is_dense, True)]), is_dense)[1].any()
    )
    if not is_hopeless:
        triangle = gram.upper(every)
        if absorption:
            taken_out, explained = absorption(gram, every, reweigh)
            triangle -= np.triu(explained)
        diagonal = np.maximum(triangle.diagonal(), 0)
        solution, doubtful = solved(triangle, slice(None))
        # The residual is what is left when terms of this size cancel.
        cancelled = gram.squares[gram.response] + solution.slopes[numeric] ** 2 @ squares[numeric]
        residual_matters = (
            problem.spec.family == "gaussian"
            and gram.moments.observations > np.sum(~solution.aliased) + gram.centred
        )
        if not (
            doubtful.any() or (residual_matters and cancelled > _TOLERATED_LOSS * solution.rss)
        ):
            return ExactFit(gram, used, columns, solution, noise, diagonal, taken_out)
        hard = doubtful | is_dense
        del triangle, solution

    if taken_out is None:
        triangle = _second_pass(problem, gram, coding, columns, hard, floors, reweigh)
    else:
        triangle = _residual_triangle(problem, gram, coding, every, taken_out.T.copy(), reweigh)
        diagonal = np.sum(triangle**2, axis=0)
    own, borrowed = np.maximum(_QR_FLOOR * lengths, noise), _QR_NOISE * lengths + noise
    retriangulate(triangle, np.append(own, 0), np.append(borrowed, 0), problem.compute)
    solution = LeastSquares.of(triangle, lengths, problem.compute)
    return ExactFit(gram, used, columns, solution, noise, diagonal, taken_out)


def storage_noise(
    coding: Coding, gram: Gram, columns: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """A total saved as float32 differs from the sum of its parts, but only by this much."""
    if not np.isfinite(gram.squares[: gram.width]).all():
        row, design = int(np.argmin(np.isfinite(gram.squares))), coding.design
        name = "the response" if row == gram.response else design.product_label(row)
        message = f"The squares of {name} overflow. Rescale it, or filter out its huge values."
        raise InvalidArgument(message, "NOT_FINITE", "formula")
    unit = np.append(coding.design.rounding, 0)
    return unit[products] * np.sqrt(gram.squares_about_zero(columns))


def _second_pass(
    problem: Problem,
    gram: Gram,
    coding: Coding,
    columns: np.ndarray,
    hard: np.ndarray,
    floors: np.ndarray,
    reweigh: Callable[[Batch], Batch] | None,
) -> np.ndarray:
    """Return a square M with M'M the Gram matrix of [X y]: a triangle with its columns permuted."""
    easy, refined = columns[~hard], np.append(columns[hard], gram.response)
    count = len(easy)
    matrix = gram.upper(np.r_[easy, refined])
    cholesky(matrix, np.r_[floors[~hard], np.full(len(refined), np.inf)], problem.compute)
    fits = np.zeros((len(refined), len(gram)))
    for k, fit in enumerate(fits):
        fit[easy] = back_substitute(matrix, count + k)[:count]
    matrix[count:, count:] = _residual_triangle(problem, gram, coding, refined, fits, reweigh)
    order = np.argsort(np.r_[np.flatnonzero(~hard), np.flatnonzero(hard), len(hard)])
    for row in matrix:
        row[:] = row[order]
    return matrix


def _residual_triangle(
    problem: Problem,
    gram: Gram,
    coding: Coding,
    columns: np.ndarray,
    fits: np.ndarray,
    reweigh: Callable[[Batch], Batch] | None,
) -> np.ndarray:
    """Make a pass for the square QR factor of what `fits` leave of these columns."""
    mean, layout = gram.mean * gram.centred, coding.design.layout
    residuals = ResidualColumns(layout, columns, mean[columns], fits, -(fits @ mean), gram.centred)
    start = partial(Folded, partial(_triangle, residuals, reweigh), merge_triangles)
    found = problem.later_pass(coding, start, "refining")
    problem.report("solving")
    assert found is not None  # the first pass had rows
    corner = found[gram.centred :, gram.centred :]
    return np.pad(corner, [(0, len(columns) - len(corner)), (0, 0)])


def _triangle(
    residuals: ResidualColumns, reweigh: Callable[[Batch], Batch] | None, batch: Batch
) -> np.ndarray:
    return residuals.triangle(reweigh(batch) if reweigh else batch)

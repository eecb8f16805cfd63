"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) for several systems at once."""

from collections.abc import Callable

import numpy as np

from tallfit_service.errors import FailedPrecondition

type Operator = Callable[[np.ndarray], np.ndarray]  # (systems, size) to the same, row by row


def conjugate_gradient(
    times: Operator,
    targets: np.ndarray,  # (systems, size)
    precondition: Operator,
    start: np.ndarray | None = None,
    *,
    tolerance: float | np.ndarray = 1e-10,
    lengths: np.ndarray | None = None,
    max_iterations: int = 10_000,
    report: Callable[[float], None] = lambda gap: None,
) -> np.ndarray:
    """Solve A x = b for each row b of `targets`. A is positive semidefinite, and b in its range.

    `times` is called once an iteration, with a row for every system, so each may have its own A;
    a finished system's row is zero. `precondition` applies a symmetric approximate inverse M.

    A system is finished when sqrt(r'Mr) of its residual r is within `tolerance` times its entry of
    `lengths`, by default sqrt(b'Mb). Give `lengths` if b is what cancellation left of larger terms:
    b's own rounding error lies outside the range of a singular A, and no iteration removes it.
    `report` gets the largest relative residual before each iteration, and may raise to cancel.
    """
    solution = np.zeros(targets.shape) if start is None else start.astype(float)
    residual = targets - times(solution) if solution.any() else targets.astype(float)
    if lengths is None:
        lengths = np.sqrt(np.maximum(_dot(targets, precondition(targets)), 0))
    if (null := lengths == 0).any():
        solution[null] = residual[null] = 0
    direction, previous = np.zeros(targets.shape), np.ones(len(targets))
    for iteration in range(max_iterations + 1):
        improved = precondition(residual)
        energy = np.maximum(_dot(residual, improved), 0)
        gaps = np.sqrt(energy) / np.where(null, 1, lengths)
        running = ~(gaps <= tolerance)
        if not running.any():
            return solution
        gap = float(gaps[running].max())
        if iteration == max_iterations:
            break
        report(gap)
        direction *= _ratio(energy, previous, running)
        direction += running[:, None] * improved
        image = times(direction)
        curvature = _dot(direction, image)
        if not (curvature[running] > 0).all():
            break
        step = _ratio(energy, curvature, running)
        solution += step * direction
        residual -= step * image
        previous = energy
    remedy = "Raise max_iterations." if iteration == max_iterations else "The system is singular."
    raise FailedPrecondition(
        f"Conjugate gradients did not converge: after {iteration:,} iterations the relative "
        f"residual is {gap:.1e}. {remedy}",
        "NOT_CONVERGED",
        "max_iterations",
    )


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _ratio(a: np.ndarray, b: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros(len(a)), where=where)[:, None]

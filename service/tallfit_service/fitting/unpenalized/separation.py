"""Separation: a direction along which the likelihood rises for ever, so that it has no maximum.

The fit is refused once a pass has shown that a direction separates every row.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.population import Population, separated_by
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.working import GlmRows

_SLACK = 1e-7  # how far a row may lie on the wrong side, as a share of the direction's size


def probe(problem: Problem, population: Population, point: np.ndarray, step: np.ndarray) -> float:
    """Refuse the fit if its step or its point separates the rows.

    Otherwise return the most that the step moves a row's linear predictor, relative to its size.
    """
    reach = population.reach()
    directions = [
        _about_zero(vector, population.rows.centre, reach, negligible)
        for vector, negligible in [(step, 1e-3), (step, 1e-8), (point, 0)]
    ]
    start = partial(
        Folded[np.ndarray], partial(_extremes, population.rows, point, step, directions), np.maximum
    )
    found = problem.later_pass(population.coding, start, "checking for separation")
    assert found is not None
    for direction, (most, wrong, relative) in zip(directions, found[1:], strict=True):
        if most > 0 and wrong <= _SLACK * most and relative <= _SLACK:
            raise separated(population, direction)
    return float(found[0, 0])


def _about_zero(
    vector: np.ndarray, centre: np.ndarray, reach: np.ndarray, negligible: float
) -> np.ndarray:
    """Drop the parts that are still converging, and put the intercept in place of the level."""
    sizes = np.abs(vector) * reach
    floor = negligible * sizes.max()
    direction = np.where(sizes > floor, vector, 0)
    intercept = vector[len(centre)] - centre @ direction[: len(centre)]
    direction[len(centre)] = intercept if abs(intercept) > floor else 0
    return direction


def _extremes(
    rows: GlmRows,
    point: np.ndarray,
    step: np.ndarray,
    directions: Sequence[np.ndarray],
    batch: Batch,
) -> np.ndarray:
    """A row for the step, then each direction's largest move, and wrong move, also as a share."""
    batch, extremes = rows.kept(batch), np.zeros((1 + len(directions), 3))
    if not len(batch):
        return extremes
    extremes[0] = np.max(np.abs(rows.linear(batch, step)) / (1 + np.abs(rows.linear(batch, point))))
    plain, magnitudes = (
        replace(rows, centre=0 * rows.centre),
        replace(batch, dense=abs(batch.dense)),
    )
    floor, ceiling = rows.family.limits
    for out, direction in zip(extremes[1:], directions, strict=True):
        move, size = plain.linear(batch, direction), plain.linear(magnitudes, np.abs(direction))
        free = np.where(move < 0, batch.response == floor, batch.response == ceiling)
        wrong = np.abs(move) * ~free
        out[:] = np.abs(move).max(), wrong.max(), np.max(wrong / np.maximum(size, 1e-300))
    return extremes


def separated(population: Population, direction: np.ndarray) -> InvalidArgument:
    coding = population.coding
    sizes = np.where(coding.index >= 0, (np.abs(direction) * population.reach())[coding.index], 0)
    columns = [c for c in np.argsort(-sizes)[:5] if sizes[c] > 0.01 * sizes.max()]
    names = [coding.names(column, column + 1)[0] for column in columns]
    return separated_by(coding.design, names or ["a combination of the absorbed effects"])

"""Zero counts that two absorbed factors separate together, though no one level has only zeros.

Positive counts tie levels into sets, each of whose effects can shift as one. A zero that bridges
two sets is fitted ever better as they part, unless other zeros pull back around a cycle. So it is
separated when its ends are not strongly connected (Correia, Guimaraes and Zylkin, 2019).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from tallfit_service.design.category import Pair
from tallfit_service.fitting import notices
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.population import Population, set_aside
from tallfit_service.model.notice import Notice
from tallfit_service.stats.accumulator import Folded, Mapped
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.linkage import Linkage
from tallfit_service.stats.working import GlmRows, LevelSets

_STAGE = "checking for separation"


def without_bridges(
    problem: Problem, population: Population, sizes: Mapping[int, int]
) -> Population:
    """`sizes` has the level count of each absorbed factor."""
    coding, rows, census = population.coding, population.rows, population.census
    if len(sizes) < 2 or census.lowest[-1] > 0:
        return population
    start = partial(Mapped, partial(_positive, rows), partial(Linkage, sizes))
    linkage: Linkage = problem.later_pass(coding, start, _STAGE)
    tied = []
    for i, j in linkage.forests:
        roots, held = linkage.components(i, j), linkage.counts > 0
        first, second = linkage.levels_of(i), linkage.levels_of(j)
        if len(np.unique(roots[first][held[first]])) > 1:
            factors = linkage.factors[i], linkage.factors[j]
            tied.append(LevelSets(factors, roots[first], roots[second]))
    if not tied:
        return population
    crossings = partial(Folded, partial(_bridges, rows, tied), _union)
    found = problem.later_pass(coding, crossings, _STAGE)
    assert found is not None
    parted = [_strongly_connected(*pair) for pair in zip(tied, found, strict=True)]
    if not (within := tuple(sets for sets in parted if sets)):
        return population
    population = replace(population, rows=replace(rows, within=within))
    population = set_aside(problem, population, np.empty(0, np.int64))
    count = notices.counted(census.observations - population.census.observations, "row")
    message = f"Set aside {count} with a count of 0 that the absorbed effects predict perfectly."
    problem.notices.append(Notice("separated_rows", message))
    return population


def _positive(rows: GlmRows, batch: Batch) -> Batch:
    batch = rows.kept(batch)
    return batch.take(np.flatnonzero(batch.response > 0))


def _bridges(rows: GlmRows, tied: Sequence[LevelSets], batch: Batch) -> list[np.ndarray]:
    """Return, for each two factors, the pairs of different sets that some row joins."""
    batch = rows.kept(batch)
    return [np.unique(Pair.keys(a, b)[a != b]) for a, b in (sets.of(batch) for sets in tied)]


def _union(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.union1d, first, second, strict=True))


def _strongly_connected(sets: LevelSets, bridges: np.ndarray) -> LevelSets | None:
    """Merge the sets that cycles of bridges join. None if that leaves no bridge."""
    tails, heads = Pair.split(bridges)
    size = max(sets.first.max(), sets.second.max()) + 1
    graph = sp.csr_array((np.ones(len(bridges)), (tails, heads)), (size, size))
    _, merged = connected_components(graph, connection="strong")
    if (merged[tails] == merged[heads]).all():
        return None
    return LevelSets(sets.factors, merged[sets.first], merged[sets.second])

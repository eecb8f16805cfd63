"""The rows that a GLM is fitted to.

A level whose responses all lie at one limit of the family has no finite estimate, so its rows are
set aside, as fixest does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design
from tallfit_service.design.expression import label, source
from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.questions import census_of
from tallfit_service.fitting.response import ResponseCheck
from tallfit_service.model.notice import Notice
from tallfit_service.stats.batch import CONSTANT, Block
from tallfit_service.stats.census import ABOVE_FLOOR, BELOW_CEILING, Census, CensusAccumulator
from tallfit_service.stats.families import FAMILIES
from tallfit_service.stats.working import GlmRows

_PINNED_BYTES = 256 << 20  # by default: a tall fit makes too few passes to repay more


@dataclass(frozen=True, eq=False)
class Population:
    """The rows that a GLM is fitted to, and what is known of them before it iterates."""

    coding: Coding
    rows: GlmRows
    census: Census

    def reach(self) -> np.ndarray:
        """How far a unit of each column's effect can move a row, in layout order."""
        census, layout, centre = self.census, self.rows.layout, self.rows.centre
        spread = np.maximum(census.highest[:-1] - centre, centre - census.lowest[:-1])
        largest = np.append(np.maximum(census.highest, -census.lowest), 1)  # the last for CONSTANT
        by_block = largest[[block.product for block in layout.blocks]]
        return np.r_[spread, 0, np.repeat(by_block, np.diff(self.coding.starts))]


def pinned_bytes(problem: Problem) -> int:
    return min(problem.budget, problem.spec.memory_budget or 2 * _PINNED_BYTES) // 2


def take_census(problem: Problem, limit: WidthLimit) -> Population:
    """Make the first pass: check the response, and set aside the levels that separate it."""
    design, family = problem.design, FAMILIES[problem.spec.family]
    problem.passes.pin(pinned_bytes(problem))
    check = ResponseCheck.of(design.recipe, family.name)
    start = partial(CensusAccumulator, design.layout, family, check)
    census, coding = problem.first_pass(start, limit, census_of(family.name))
    if (value := census.lowest[-1]) == census.highest[-1] and value in family.limits:
        message = f"The response {check.name} is {value:g} in every row: complete separation."
        raise InvalidArgument(f"{message} There is nothing to fit.", "SEPARATION", "formula")
    rows = GlmRows(design.layout, family, census.centre)
    return _without_one_sided(problem, Population(coding, rows, census))


def set_aside(problem: Problem, population: Population, columns: np.ndarray) -> Population:
    """Leave out the rows of the levels at these layout positions, and of any left one-sided."""
    population = _without(problem, population, columns)
    if not population.census.rows:
        message = "No rows are left to fit: each is alone in a level, or in one with only zeros."
        raise InvalidArgument(message, "NO_ROWS", "formula")
    return _with_live_references(problem, _without_one_sided(problem, population))


def _without(problem: Problem, population: Population, columns: np.ndarray) -> Population:
    coding, rows = population.coding, population.rows
    aside = np.zeros(coding.starts[-1]) if rows.aside is None else rows.aside.copy()
    aside[columns] = 1
    rows = replace(rows, aside=aside)
    start = partial(CensusAccumulator, rows.layout, rows.family, rows.kept)
    census = problem.later_pass(coding, start, "setting levels aside")
    return Population(coding, replace(rows, centre=census.centre) if census.rows else rows, census)


def _without_one_sided(problem: Problem, population: Population) -> Population:
    coding, family, before = population.coding, population.rows.family, population.census
    design, total = coding.design, 0
    assert design.recipe.response is not None
    response = label(design.recipe.response)
    names: list[str] = []
    while found := _one_sided(population.census):  # losing rows may leave other levels so
        names += [name for f, codes in found.items() for name in _level_names(coding, f, codes)]
        starts = dict(zip(design.layout.blocks, coding.starts, strict=False))
        columns = np.concatenate([starts[Block(f, CONSTANT)] + codes for f, codes in found.items()])
        population, total = _without(problem, population, columns), total + len(columns)
        census = population.census
        if not census.rows or census.lowest[-1] == census.highest[-1] in family.limits:
            raise separated_by(design, [design.factor_label(factor) for factor in found])
    if not total:
        return population
    message = (
        f"Set aside {notices.counted(before.observations - census.observations, 'row')} in "
        f"{notices.counted(total, 'level')} where {response} is always "
        f"{'0 or always 1' if family.name == 'binomial' else '0'} (separation), which get no "
        f"estimate: {notices.listed(names, total)}. To estimate them, pool rare levels with "
        f"C(..., min_count=...), or add a penalty: {_penalty(design)}."
    )
    problem.notices.append(Notice("separated_levels", message))
    return _with_live_references(problem, population)


def _one_sided(census: Census) -> dict[int, np.ndarray]:
    """Return each factor's levels whose responses are all at one limit."""
    return {
        factor: codes
        for factor, sides in census.sides.items()
        if len(codes := np.flatnonzero((sides == ABOVE_FLOOR) | (sides == BELOW_CEILING)))
    }


def _level_names(coding: Coding, factor: int, codes: np.ndarray) -> list[str]:
    pieces = [
        [f"{coding.design.factor_label(member)}[{name}]" for name in names]
        for member, levels in coding.cells(factor).items()
        for names in [coding.level_names(member, levels[codes[:100]])]
    ]
    return sorted(map(":".join, zip(*pieces, strict=True)))


def _with_live_references(problem: Problem, population: Population) -> Population:
    """Contrasts with a level that has no rows mean nothing, so the next level takes its place."""
    coding, design, live = population.coding, population.coding.design, {}
    for factor, sides in population.census.sides.items():
        for member, levels in coding.cells(factor).items():
            live[member] = np.bincount(levels, sides) > 0
    moved = {}
    for variable in dict.fromkeys(v for part in design.parts for v in part.reduced):
        factor = design.categories[variable]
        order = design.category(factor).order(coding.labels[factor])
        if factor in live and not live[factor][order[0]]:
            (name,) = coding.level_names(factor, order[live[factor][order]][:1])
            moved[source(variable)] = name
            message = f"The reference level of {label(variable)} is {name}, the first with rows."
            problem.notices.append(Notice("reference_moved", message))
    if not moved:
        return population
    problem.passes.release()  # what is pinned belongs to the old design
    problem.design = Design(
        replace(design.recipe, references={**design.recipe.references, **moved})
    )
    return replace(population, coding=Coding(problem.design, coding.labels))


def _penalty(design: Design) -> str:
    unabsorbed = ", with the absorbed effects as ordinary terms" if design.absorbed else ""
    return f'method="ridge", penalty=0.001{unabsorbed}'


def separated_by(design: Design, names: Sequence[str]) -> InvalidArgument:
    assert design.recipe.response is not None
    response = label(design.recipe.response)
    culprit = names[0] if len(names) == 1 else f"a combination of {', '.join(names)}"
    return InvalidArgument(
        f"Separation: {culprit} predicts {response} perfectly for some or all rows, so no finite "
        f"estimate exists. Fit with a penalty: {_penalty(design)}. Or leave it out; or, if it is a "
        "flag, write it as C(...), and its rows are set aside.",
        "SEPARATION",
        "formula",
    )

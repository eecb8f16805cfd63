"""Where an iterative fit starts: at its own checkpoint, or at the previous revision's answer."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from tallfit_service.design.category import Pair
from tallfit_service.design.coding import Coding
from tallfit_service.design.expression import source
from tallfit_service.design.signature import Signature, digest
from tallfit_service.engine.packing import Packed
from tallfit_service.fitting.methods import METHODS
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.linear import Linear
from tallfit_service.model.model import Model

CHECKPOINT_SECONDS = 1.0  # at least, between two
_PATIENCE = 20  # times as long as the last took to save

type Arrays = Mapping[str, np.ndarray]

log = logging.getLogger(__name__)


class Checkpoints:
    """Arrays in layout order, which hold only for the same files and the same levels."""

    def __init__(self, problem: Problem, coding: Coding) -> None:
        self._problem, self._coding = problem, coding
        self._due = problem.started + CHECKPOINT_SECONDS

    @cached_property
    def _key(self) -> str:
        *_, labels = Packed(list(self._coding.labels)).pieces("labels")  # ends with its checksum
        problem, signature = self._problem, Signature.of(self._coding.design)
        return digest(problem.passes.snapshot, problem.spec.family, signature, labels)

    def load(self) -> Arrays | None:
        saved = self._problem.monitor.load()
        if saved is None or saved.header["key"] != self._key:
            return None
        log.info("Resuming from a checkpoint")
        self._problem.report("resuming")
        return saved.arrays

    def save(self, arrays: Callable[[], Arrays]) -> None:
        """Do nothing, unless one is due."""
        if (start := time.monotonic()) >= self._due:
            self._problem.monitor.save(Artifact({"key": self._key}, arrays()))
            end = time.monotonic()
            self._due = end + CHECKPOINT_SECONDS * max(1, _PATIENCE * (end - start))


def previous_model(problem: Problem) -> Model | None:
    """Return the revision that a refit repeats, if its coefficients are of the same thing."""
    model, recipe = problem.previous, problem.design.recipe
    if model is None or model.family != problem.spec.family or not _is_linear(model):
        return None
    assert model.recipe.response and recipe.response
    is_alike = source(model.recipe.response) == source(recipe.response)
    return model if is_alike and model.recipe.intercept == recipe.intercept else None


def _is_linear(model: Model) -> bool:
    return "by" not in model.recipe.keys and METHODS[model.method].kind != "kernel"


class Carrier:
    """Moves effects from one model's columns to another's, by term and label. New ones are 0."""

    def __init__(self, old: Coding, new: Coding) -> None:
        self._size, self._width = new.starts[-1], new.design.layout.width
        places = Signature.of(new.design).within(Signature.of(old.design))
        codes: list[np.ndarray | None] = []  # for each new factor, the old code of each level
        for factor, place in enumerate(places.factors):
            labels, node = new.labels[factor], new.design.factors[factor]
            if place is not None and isinstance(node, Pair):
                sides = zip((node.left, node.right), Pair.split(labels), strict=True)
                left, right = (codes[side][own] for side, own in sides)  # type: ignore[index]
                labels = places.labels(factor, Pair.keys(left, right))
            codes.append(None if place is None else old.levels[place].code(labels, grow=False))
        shared = [(row, place) for row, place in enumerate(places.products) if place is not None]
        pairs = [np.array(shared, np.int64).reshape(-1, 2).T]
        held = [pairs[0][1]]
        for block, place in enumerate(places.blocks):
            if place is not None:
                found = codes[new.design.layout.blocks[block].factor]
                assert found is not None
                levels = np.flatnonzero(found >= 0)
                pairs.append(
                    np.array([new.starts[block] + levels, old.starts[place] + found[levels]])
                )
                held.append(np.arange(*old.starts[place : place + 2]))
        (self._to, self._from), self._held = np.hstack(pairs), np.concatenate(held)

    def point(self, linear: Linear, centre: np.ndarray) -> np.ndarray:
        """Return the effects, with the predictor at the dense rows' `centre` in the response's."""
        point, level = np.zeros(self._size), self._width - 1
        point[self._to] = linear.effects[self._from]
        at_zero = linear.level - linear.centre[self._held] @ linear.effects[self._held]
        point[level] = at_zero + centre[:level] @ point[:level]
        return point

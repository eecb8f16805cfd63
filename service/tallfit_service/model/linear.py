"""The linear predictor: all that a point prediction needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow
from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.levels import Labels
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.unused import ModelEncoder, Unused
from tallfit_service.stats import kernels
from tallfit_service.stats.batch import Batch, Entries


class _Shape(NamedTuple):
    design: Design
    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Linear:
    """level + (x - centre) @ effects. Vectors are in layout order, with 0 for the response."""

    coding: Coding
    effects: np.ndarray
    centre: np.ndarray  # the training means, or zeros for a model with no intercept
    level: float
    unused: Unused = Unused()  # noqa: RUF009 - it is frozen

    @property
    def intercept(self) -> float:
        return float(self.level - self.centre @ self.effects)

    @cached_property
    def encoder(self) -> ModelEncoder:
        return ModelEncoder(self.coding.design, self.coding.levels, self.unused)

    @cached_property
    def at_origin(self) -> float:
        """The value where the dense columns are at their centre and the coded ones are 0."""
        width = self.coding.design.layout.width
        return float(self.level - self.centre[width:] @ self.effects[width:])

    @cached_property
    def origin(self) -> np.ndarray:
        """The centre of the coded columns. Taking it from each row would fill their zeros."""
        origin = self.centre.copy()
        origin[: self.coding.design.layout.width] = 0
        return origin

    @cached_property
    def _kernel_arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        design = self.coding.design
        centre = self.centre[: len(design.products)].copy()
        effects = np.require(self.effects, requirements=["C", "W"])  # the kind that is compiled for
        return design.layout.table, self.coding.starts, effects, centre, self.at_origin

    def __call__(
        self, dense: np.ndarray, codes: np.ndarray, lists: Mapping[int, Entries] | None = None
    ) -> np.ndarray:
        """Return the value at each encoded row; NaN where a number or a level is missing."""
        if not lists:
            kernel = kernels.linear_of_few if dense.size + codes.size < 4096 else kernels.linear
            return kernel(dense, codes, *self._kernel_arguments)
        batch = Batch(dense, codes, self.coding.sizes, lists=lists)
        return batch.times(self.coding.design.layout, *self._kernel_arguments[2:])

    def on(self, batch: Batch) -> np.ndarray:
        """Return the value at each row of a batch, with its offset."""
        values = self(batch.dense, batch.codes, batch.lists)
        return values if batch.offset is None else values + batch.offset

    def __getstate__(self) -> dict[str, object]:
        """A pass carries only the arithmetic to the workers, and not the labels."""
        return {"coding": _Shape(self.coding.design, self.coding.sizes)} | {
            name: getattr(self, name)
            for name in ("effects", "centre", "level", "_kernel_arguments")
        }

    def save(self) -> Artifact:
        return Artifact({"level": self.level}, {"effects": self.effects, "centre": self.centre})

    @classmethod
    def load(cls, stored: Artifact, coding: Coding) -> Linear:
        return cls(
            coding, stored.arrays["effects"], stored.arrays["centre"], stored.header["level"]
        )


def save_labels(labels: Sequence[Labels]) -> dict[str, np.ndarray]:
    arrays = {}
    for factor, own in enumerate(labels):
        if isinstance(own, pa.Array):
            arrays[f"{factor}/offsets"], arrays[f"{factor}/text"] = arrow.strings_of(own)
        else:
            arrays[f"{factor}/keys"] = own
    return arrays


def load_labels(arrays: Mapping[str, np.ndarray], factors: int) -> list[Labels]:
    names = set(arrays)
    return [
        arrays[f"{factor}/keys"]
        if f"{factor}/keys" in names
        else arrow.from_strings(arrays[f"{factor}/offsets"], arrays[f"{factor}/text"])
        for factor in range(factors)
    ]


def save_coding(coding: Coding) -> Artifact:
    return Artifact(_recipe_json(coding.design), save_labels(coding.labels))


@lru_cache(maxsize=1)  # the groups of one fit share their design
def _recipe_json(design: Design) -> dict[str, Any]:
    return design.recipe.to_json()


def load_coding(stored: Artifact, design: Design | None = None) -> Coding:
    design = design or Design(Recipe.from_json(stored.header))
    return Coding(design, load_labels(stored.arrays, len(design.factors)))

"""What a first pass asks of each file, and which cached answers will do in place of its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from tallfit_service.design.design import Design
from tallfit_service.design.expression import columns_in
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.signature import Places, Signature, category_meaning, digest, meaning
from tallfit_service.engine.reuse import Richer
from tallfit_service.engine.tasks import Tally
from tallfit_service.engine.units import Unit
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.splits import TRAINING, Split
from tallfit_service.stats.accumulator import Accumulator, Several
from tallfit_service.stats.distinct import Distinct, Fingerprint
from tallfit_service.stats.moments import Moments, MomentsAccumulator, merged
from tallfit_service.stats.parts import Key, Parts
from tallfit_service.stats.restriction import restricted, stacked
from tallfit_service.stats.tables import DENSE_CELLS

# The forms that moments take. Any other statistic answers only its own question.
MOMENTS, PARTS, STACKED = "moments", "parts", "stacked"

_DEFAULT_SPLIT = Split(FitSpec.model_fields["folds"].default)
_FEW_UNITS, _FEW_BYTES = 32, 64 << 20  # decoded: so little that folds cost milliseconds
_RICHER_BYTES = 32 << 20
_LONG_UNIT, _NARROW = 100_000, 64  # rows, and dense columns
_TALL_BYTES = 1 << 30  # folds add about half to the time of a pass, which up to here is not felt


def census_of(family: str) -> str:
    return f"census of {family}"


def margins_of(family: str) -> str:
    return f"margins of {family}"


def cluster_names(design: Design) -> list[str]:
    return [name for name in design.hashed if name.startswith("cluster/")]


def with_counters(
    design: Design, start: Callable[[], Accumulator[Any]]
) -> Callable[[], Accumulator[list[Any]]]:
    """A first pass gives its statistic, a fingerprint of its rows, and a count of each cluster."""
    counters = [partial(Distinct, name) for name in cluster_names(design)]
    return partial(Several, start, Fingerprint, *counters)


@dataclass(frozen=True)
class Question:
    statistic: str
    family: str  # the response, with its weights and offset
    signature: Signature
    required: tuple[str, ...]  # columns whose nulls drop a row
    inputs: tuple[str, ...]
    split: str  # how rows are dealt into parts, but for the number of folds; "" if they are not
    folds: int
    by: int | None  # a factor
    clusters: tuple[str, ...]

    @classmethod
    def of(cls, statistic: str, design: Design, split: Split | None = None) -> Question:
        recipe, signature = design.recipe, Signature.of(design)
        amounts = recipe.response, recipe.weights, recipe.frequency, recipe.offset
        hashed = {name: category_meaning(recipe, c) for name, c in design.hashed.items()}
        rule = ""
        if split and not split.is_whole:
            marks = [(part, meaning(recipe, recipe.marks[name])) for part, name in split.marks]
            column = None if split.fold_factor is None else signature.factors[split.fold_factor]
            held = split.shares and (split.shares, split.folds)
            rule = digest(column, held, marks, split.seed, hashed.get("fold_by"))
        carried = (*recipe.keys.values(), *recipe.hashed.values(), *recipe.marks.values())
        effects = (variable for term in (*recipe.terms, *recipe.absorbed) for variable in term)
        return cls(
            statistic,
            digest([meaning(recipe, node) for node in amounts], recipe.missing),
            signature,
            tuple(sorted(design.required)),
            tuple(sorted({*columns_in(*amounts, *carried, *effects), *recipe.also})),
            rule,
            split.folds if split else 0,
            design.keys.get("by"),
            tuple(hashed[name] for name in cluster_names(design)),
        )

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self.inputs)

    @property
    def least_bytes(self) -> int:
        return 8 * self.signature.layout.width**2 * max(self.folds, 1) if self._is_moments else 0

    @property
    def _is_moments(self) -> bool:
        return self.statistic in (MOMENTS, PARTS, STACKED)

    def described(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def derivation(self, described: tuple[Any, ...]) -> _Derivation | None:
        other = Question(*described)
        places = self.signature.within(other.signature)
        same_folds = other.folds == self.folds or (
            self.folds and other.folds and other.folds % self.folds == 0
        )
        if (
            self._is_moments
            and other._is_moments
            and places.is_complete
            and not (self.signature.layout.uncrossed or other.signature.layout.uncrossed)
            and set(self.required) <= set(other.required)
            and (not self.split or (self.split == other.split and same_folds))
            and other.by == (None if self.by is None else places.factors[self.by])
            and set(self.clusters) <= set(other.clusters)
        ):
            return _Derivation(self, other, places)
        return None

    def richer(self, design: Design, units: Sequence[Unit]) -> Richer | None:
        """People fit least squares first and tune a penalty next, so keep its folds if cheap."""
        layout, rows = design.layout, sum(unit.rows for unit in units)
        decoded = 8 * len(design.columns) * rows
        is_small = len(units) <= _FEW_UNITS and decoded <= _FEW_BYTES
        is_tall = not layout.blocks and layout.width <= _NARROW and rows >= _LONG_UNIT * len(units)
        if self.statistic != PARTS or self.split or self.by is not None or design.hashed:
            return None
        if not (is_small or (is_tall and decoded <= _TALL_BYTES)):
            return None
        split = _DEFAULT_SPLIT
        fold = partial(MomentsAccumulator, layout, DENSE_CELLS // split.folds)
        start = with_counters(design, partial(Parts, split.keying(), fold))
        limit = WidthLimit(_RICHER_BYTES // (8 * split.folds * layout.width), _RICHER_BYTES)
        return Richer(Question.of(PARTS, design, split), start, limit)


@dataclass(frozen=True)
class _Derivation:
    wanted: Question
    held: Question
    places: Places

    @property
    def _extra(self) -> set[str]:
        """Columns whose nulls dropped rows that are wanted now."""
        return set(self.held.required) - set(self.wanted.required)

    @property
    def is_certain(self) -> bool:
        return not self._extra

    def __call__(self, tally: Tally[Any]) -> Tally[Any] | None:
        wanted, held, extra = self.wanted, self.held, self._extra
        if any(tally.counts.nulls[name] for name in extra):
            return None
        factors: list[Any] = self.places.factors
        labels = [self.places.labels(k, tally.labels[factor]) for k, factor in enumerate(factors)]
        value, fingerprint, *least = tally.value
        parts = self._parts(value, tuple(map(len, tally.labels)), tuple(map(len, labels)))
        if wanted.statistic == STACKED:
            value = stacked([parts[key] for key in sorted(parts)], wanted.signature.layout.width)
        elif wanted.statistic == MOMENTS:
            value = parts.get((0, TRAINING)) or MomentsAccumulator(wanted.signature.layout).finish()
        else:
            value = parts
        least = [least[held.clusters.index(name)] for name in wanted.clusters]
        counts = replace(tally.counts, nulls=tally.counts.nulls.copy())
        for name in extra:
            del counts.nulls[name]
        return replace(tally, value=[value, fingerprint, *least], labels=labels, counts=counts)

    def _parts(
        self, value: Any, held_sizes: tuple[int, ...], sizes: tuple[int, ...]
    ) -> dict[Key, Moments]:
        wanted, held = self.wanted, self.held
        if held.statistic == STACKED:
            value = value.by_group(held.signature.layout, held_sizes)
        elif held.statistic == MOMENTS:
            value = {(0, TRAINING): value} if value.observations else {}
        places: Any = self.places[:3]
        joined: dict[Key, list[Moments]] = defaultdict(list)
        for (group, part), moments in value.items():
            if not wanted.split:
                part = TRAINING
            elif part >= 0 and wanted.folds:  # folds are equal steps of one draw
                part //= held.folds // wanted.folds
            if wanted.signature != held.signature:
                moments = restricted(moments, wanted.signature.layout, *places)
            joined[group, part].append(moments)
        return {key: merged(moments, sizes) for key, moments in joined.items()}

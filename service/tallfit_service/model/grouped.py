"""A model for each value of a column. Each is a whole model, packed into shared arrays of bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from tallfit_service.design import arrow
from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design
from tallfit_service.design.expression import Operation, label
from tallfit_service.design.levels import Labels, Levels, take
from tallfit_service.design.rows import ArrowRows, Rows, Text
from tallfit_service.errors import FailedPrecondition, NotFound, suggestion
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.contrasts import Estimates
from tallfit_service.model.linear import load_labels, save_labels
from tallfit_service.model.model import Model
from tallfit_service.model.packing import pack, unpack
from tallfit_service.model.predict import Predictions, PredictOptions
from tallfit_service.model.reasons import unseen_level
from tallfit_service.model.tables import Table, save_tables
from tallfit_service.model.unused import Unused

_MEMBER_BYTES = 10 << 10  # of a group that has been unpacked, with its Python objects
_SHARD_BYTES = 1 << 20  # groups are loaded this much at a time
_SHARD, _START, _COEFFICIENTS = range(3)  # of a group's place; with no model, its shard is -1
_LISTED = ("sigma", "r_squared", "penalty", "size", "components", "cv_error")


def open_model(artifact: Artifact) -> Model:
    return (GroupedModel if "groups" in artifact.header else Model)(artifact)


def save_groups(
    header: Mapping[str, Any],
    design: Design,
    labels: Labels,
    rows: np.ndarray,
    models: Sequence[Artifact | str],
) -> Artifact:
    """A group with no model has the reason in its place."""
    shards = [bytearray()]
    places = np.zeros((len(models), 3), np.int64)
    for place, model in zip(places, models, strict=True):
        if len(shards[-1]) > _SHARD_BYTES:
            shards.append(bytearray())
        place[_SHARD] = -1
        if isinstance(model, Artifact):
            start = len(shards[-1])
            shards[-1] += pack(Artifact({**model.header, "design": None}, model.arrays))
            place[:] = len(shards) - 1, start, model.header["coefficients"]
    fitted = [model.header for model in models if isinstance(model, Artifact)]
    found: list[dict[str, float]] = [
        model.header["statistics"] if isinstance(model, Artifact) else {} for model in models
    ]
    table: dict[str, Any] = {
        "group": design.category(design.keys["by"]).names(labels),
        "rows": rows,
    }
    for name in _LISTED:
        if any(name in statistics for statistics in found):
            table[name] = np.array([statistics.get(name, np.nan) for statistics in found], float)
    table["failure"] = [model if isinstance(model, str) else "" for model in models]
    arrays = {f"shard/{k}": np.frombuffer(shard, np.uint8) for k, shard in enumerate(shards)}
    own = {
        "coefficients": int(places[:, _COEFFICIENTS].sum()),
        "no_inference": fitted[0]["no_inference"],
    }
    own["unused"] = Unused.by_all(Unused.from_json(model["unused"]) for model in fitted).to_json()
    return Artifact({**header, **own, "design": design.recipe.to_json()}).with_sections(
        groups=Artifact({}, {"places": places, **arrays, **save_labels([labels])}),
        tables=save_tables({"groups": table}),
    )


class GroupedModel(Model):
    """Coefficients are all the groups' in turn, named as in `country[FR]:price`."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        self._groups, self._members = artifact.section("groups"), dict[int, Model]()
        self._shared: Coding | None = None
        self._category = self.design.category(self.design.keys["by"])
        self.by = label(self._category.value)

    @cached_property
    def _levels(self) -> Levels:
        return Levels(load_labels(self._groups.arrays, 1)[0])

    @cached_property
    def _names(self) -> list[str]:
        return self._category.names(self._levels.labels)

    @property
    def derived_bytes(self) -> int:
        return super().derived_bytes + _MEMBER_BYTES * len(self._members)

    def unpacked(self, code: int) -> Artifact:
        places = self._groups.arrays["places"]
        shard, start, _ = places[code].tolist()
        following = next((place for place in places[code + 1 :] if place[_SHARD] >= 0), (-1, 0))
        stop = following[_START] if following[_SHARD] == shard else None
        stored = unpack(self._groups.arrays[f"shard/{shard}"][start:stop])
        stored.header["design"] = self._stored.header["design"]
        return stored

    def _member(self, code: int) -> Model | None:
        if code not in self._members and self._groups.arrays["places"][code, _SHARD] >= 0:
            self._members[code] = Model(self.unpacked(code), self.design, self._shared)
            if not self.design.layout.blocks:
                self._shared = self._members[code]._linear.coding
        return self._members.get(code)

    def group(self, name: str) -> Model:
        if name not in self._names:
            message = f"The model has no group {name!r}.{suggestion(name, self._names[:10_000])}"
            raise NotFound(message, "UNKNOWN_GROUP", "model")
        code = self._names.index(name)
        if (member := self._member(code)) is None:
            why = self.table("groups")["failure"][code]
            raise FailedPrecondition(f"The group {name!r} has no model: {why}", "GROUP_NOT_FITTED")
        return member

    def _one_group_only(self) -> NoReturn:
        message = (
            f"There is a model for each {self.by}. Pick one, as in model.group({self._names[0]!r})."
        )
        raise FailedPrecondition(message, "GROUPED_MODEL")

    def check(self, options: PredictOptions) -> None:
        member = self._member(int(np.argmax(self._groups.arrays["places"][:, _SHARD] >= 0)))
        assert member is not None
        member.check(options)

    def _unused_at(self, step: int | None) -> Unused:
        return self._unused if step is None else Unused()  # each group has a path of its own

    _linear = _inference = _path = _estimability = property(_one_group_only)

    def table(self, name: str) -> Table:
        if name == "terms":
            members = zip(self._names, map(self._member, range(len(self._names))), strict=True)
            found = {group: member.table(name) for group, member in members if member}
            return {
                "group": [group for group, own in found.items() for _ in own["term"]],
                "term": [term for own in found.values() for term in own["term"]],
                "coefficients": np.concatenate([own["coefficients"] for own in found.values()]),
            }
        return super().table(name) if name in ("groups", "files") else self._one_group_only()

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        with np.errstate(all="ignore"):
            codes = self._levels.code(
                self._category.values(rows, self.design.evaluator), grow=False
            )
        empty = [np.full(rows.count, np.nan) for _ in range(3 if options.interval else 1)]
        result = Predictions(empty[0], {}, *empty[1:])
        order = np.argsort(codes, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if rows.count else []
        names = self.inputs_for(options)
        table = _columns(rows, names, self.design, order) if len(runs) > 1 else None
        start = 0
        for at in runs:
            code = int(codes[at[0]])
            if member := self._member(code) if code >= 0 else None:
                own = rows if table is None else ArrowRows(table.slice(start, len(at)))
                found = member.predict(own, options)
                for name in ("prediction", "lower", "upper")[: len(empty)]:
                    getattr(result, name)[at] = getattr(found, name)
                result.reasons |= {int(at[row]): why for row, why in found.reasons.items()}
            else:
                result.reasons |= self._no_model(rows, at, options)
            start += len(at)
        return result

    def _no_model(self, rows: Rows, at: np.ndarray, options: PredictOptions) -> dict[int, str]:
        category, evaluator = self._category, self.design.evaluator
        with np.errstate(all="ignore"):
            nulls = evaluator.floats(Operation("is null", (category.value,)), rows)[at] == 1
            values, named = category.values(rows, evaluator), at[~nulls]
        labels = (
            take(values.labels, values.indices[named])
            if isinstance(values, Text)
            else values[named]
        )
        reasons = [f"{self.by} {name!r} has no model" for name in category.names(labels)]
        if reasons and options.unseen == "error":
            raise unseen_level(rows, named[0], reasons[0])
        unknown = dict(zip(named.tolist(), reasons, strict=True))
        return dict.fromkeys(at[nulls].tolist(), f"{self.by} is null") | unknown

    def coefficients(
        self,
        start: int,
        stop: int,
        level: float | None = None,
        step: int | None = None,
        adjust: str | None = None,
        terms: Sequence[str] = (),
    ) -> Estimates:
        if adjust:
            self._one_group_only()
        ends = np.cumsum(counts := self._groups.arrays["places"][:, _COEFFICIENTS])
        pieces, names = [], []
        for code in np.flatnonzero((ends > start) & (ends - counts < stop) & (counts > 0)).tolist():
            first, member = int(ends[code] - counts[code]), self._member(code)
            assert member is not None
            pieces.append(member.coefficients(max(start - first, 0), stop - first, level, step))
            names += [f"{self.by}[{self._names[code]}]:{name}" for name in pieces[-1].names]
        columns = ([getattr(piece, f.name) for piece in pieces] for f in fields(Estimates)[1:])
        return Estimates(names, *(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]


def _columns(rows: Rows, names: Sequence[str], design: Design, order: np.ndarray) -> pa.RecordBatch:
    positions = arrow.from_values(order if rows.selection is None else rows.selection[order])
    arrays = [
        _takeable(rows.array(name, design.recipe.types[name].kind)).take(positions)
        for name in names
    ]
    return pa.RecordBatch.from_arrays(arrays, list(names))


def _takeable(array: pa.Array) -> pa.Array:
    viewed = array.type in (pa.string_view(), pa.binary_view())
    return array.cast(pa.large_binary()) if viewed else array

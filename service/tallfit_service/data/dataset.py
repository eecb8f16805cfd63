"""A snapshot of files, with one meaning for each column that is used."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from tallfit_service.data.footers import Footer, ReadFooters, Schema, footers_for, is_all_null
from tallfit_service.data.listing import list_files
from tallfit_service.data.partitions import Partitions, Value
from tallfit_service.data.pruning import possible_files
from tallfit_service.data.roots import ANYWHERE, Roots
from tallfit_service.data.storage import Entry, Stamp
from tallfit_service.design.expression import Expression, quote
from tallfit_service.design.types import NUMERIC, ColumnType, Kind
from tallfit_service.errors import InvalidArgument, suggestion

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class Member(NamedTuple):
    entry: Entry
    footer: Footer
    values: dict[str, Value]  # of its partitions


@dataclass(frozen=True)
class File:
    """All that a task needs to read one file."""

    path: str
    stamp: Stamp
    digest: int
    group_rows: tuple[int, ...]
    stored: Mapping[str, str]  # column -> its spelling in this file
    constants: Mapping[str, Value]  # partition values, and None for a column that is absent
    footer_bytes: int


@dataclass(frozen=True)
class _Shape:
    """What files have in common when they can be read alike."""

    schema: Schema
    keys: tuple[str, ...]  # partition columns


class _Sighting(NamedTuple):
    """A column as some files have it."""

    type: ColumnType
    files: list[Member]
    stored: str | None = None  # its spelling in them
    key: str | None = None  # or that of the partition that gives it
    constant: Value = None  # or else its one value


class Dataset:
    def __init__(
        self,
        sources: Sequence[str],
        where: Expression | None,
        read_footers: ReadFooters,
        roots: Roots | None = None,
        as_text: Collection[str] = (),
    ) -> None:
        """Partitions named in `as_text` stay as their folders spell them."""
        listing = list_files(sources, roots.read if roots else ANYWHERE)
        self.table = listing.table
        if self.table:
            self._partitions, self._above = self.table.partitions, Partitions.of([""])
        else:
            inside = [e.path[len(listing.root) :].rpartition("/")[0] for e in listing.entries]
            self._partitions = Partitions.of(inside, as_text)
            # Folders above the data may be partitions or just have "=" in their names, so they
            # give only columns that are asked for by name and that the files lack.
            self._above = Partitions.of([listing.root], as_text)
        files = list(zip(listing.entries, self._partitions.values, strict=True))
        if where and files:
            possible = possible_files(where, self._partitions)
            if not (files := [file for file, keep in zip(files, possible, strict=True) if keep]):
                raise InvalidArgument(
                    "No rows pass the filter: it excludes every partition.", "NO_ROWS", "where"
                )

        self.blank = [entry.path for entry, _ in files if not entry.stamp.size]
        files = [file for file in files if file[0].stamp.size]
        footers = footers_for([entry for entry, _ in files], read_footers)
        groups: dict[tuple[Schema, tuple[str, ...]], list[Member]] = {}
        for (entry, values), footer in zip(files, footers, strict=True):
            if any(footer.group_rows):  # a file of no rows may have any schema
                key = footer.schema, tuple(values)
                groups.setdefault(key, []).append(Member(entry, footer, values))
        self._files = {_Shape(*key): members for key, members in groups.items()}
        if not self._files:
            raise InvalidArgument(
                f"There are no rows in {', '.join(sources[:3])}.", "NO_ROWS", "data"
            )

    @property
    def members(self) -> list[Member]:
        """The files that hold rows."""
        return [member for members in self._files.values() for member in members]

    @cached_property
    def _spellings(self) -> dict[_Shape, list[str]]:
        return {shape: [name for name, _ in shape.schema.columns] for shape in self._files}

    @cached_property
    def _case_matters(self) -> set[str]:
        """Folded names of which some file has two spellings."""
        clashes = set()
        for names in self._spellings.values():
            first: dict[str, str] = {}
            clashes |= {n.casefold() for n in names if first.setdefault(n.casefold(), n) != n}
        return clashes

    def identity(self, name: str) -> str:
        """Return the same text for any two names of one column."""
        return name if name.casefold() in self._case_matters else name.casefold()

    @cached_property
    def _positions(self) -> dict[_Shape, dict[str, list[int]]]:
        """Where each shape stores the columns of each identity."""
        found: dict[_Shape, dict[str, list[int]]] = {}
        for shape, names in self._spellings.items():
            positions = found.setdefault(shape, {})
            for position, name in enumerate(names):
                positions.setdefault(self.identity(name), []).append(position)
        return found

    @cached_property
    def _holders(self) -> dict[str, list[_Shape]]:
        """The shapes that have each identity, stored or as a partition."""
        found: dict[str, list[_Shape]] = {}
        for shape, positions in self._positions.items():
            for identity in {*positions, *map(self.identity, shape.keys)}:
                found.setdefault(identity, []).append(shape)
        return found

    @cached_property
    def names(self) -> list[str]:
        """Every spelling of every column."""
        if self.table:
            return list(self.table.columns)
        stored = (name for names in self._spellings.values() for name in names)
        return list(dict.fromkeys([*stored, *self._partitions.types, *self._above.types]))

    def others(self, taken: Iterable[str]) -> list[str]:
        """Return the columns that `.` stands for."""
        seen = {self.identity(name) for name in taken}
        own = {name for names in self._spellings.values() for name in names}
        found = []
        for name in self.names:
            ours = self.table or name in own or name in self._partitions.types
            if ours and self.identity(name) not in seen and not _PANDAS_INDEX.fullmatch(name):
                seen.add(self.identity(name))
                found.append(name)
        return found

    def stored_types(self, name: str) -> set[pa.DataType]:
        """Return the Arrow types that a column has in the files that store it."""
        identity = self.identity(name)
        return {
            shape.schema.arrow.field(position).type
            for shape in self._holders.get(identity, ())
            if identity not in map(self.identity, shape.keys)
            for position in self._positions[shape][identity]
        }

    def expect(self, fields: Mapping[str, str]) -> None:
        """Refuse a column that no file has; `fields` gives the request field that names each."""
        known = set(self.names)
        for name, field in fields.items():
            if name not in known:
                listed = ", ".join(self.names[:20]) + (", ..." if len(self.names) > 20 else "")
                hint = suggestion(name, self.names) or f" It has: {listed}."
                raise InvalidArgument(
                    f"The data has no column {name!r}.{hint}", "UNKNOWN_COLUMN", field
                )

    def select(
        self, fields: Mapping[str, str], absent_is_null: bool
    ) -> tuple[dict[str, ColumnType], list[File]]:
        """Return the type of each of these columns, and how to read them from each file."""
        self.expect(fields)
        sightings = {
            name: self._sight(name, field, absent_is_null, self._files)
            for name, field in fields.items()
        }
        files = []
        for number, members in enumerate(self._files.values()):
            here = {name: found[number] for name, found in sightings.items()}
            stored = {name: seen.stored for name, seen in here.items() if seen.stored is not None}
            keys = {name: seen.key for name, seen in here.items() if seen.key is not None}
            fixed = {name: seen.constant for name, seen in here.items() if name not in stored}
            for entry, (stamp, digest, nbytes, _, rows), values in members:
                constants = fixed | {name: values[key] for name, key in keys.items()}
                files.append(File(entry.path, stamp, digest, rows, stored, constants, nbytes))
        files.sort(key=lambda file: file.path)
        return {name: _unify(name, found) for name, found in sightings.items()}, files

    def type_of(self, name: str, field: str, absent_is_null: bool) -> ColumnType:
        absence_tells = not absent_is_null or self.table or name in self._above.types
        shapes = self._files if absence_tells else self._holders.get(self.identity(name), [])
        return _unify(name, self._sight(name, field, absent_is_null, shapes))

    def _sight(
        self, name: str, field: str, absent_is_null: bool, shapes: Iterable[_Shape]
    ) -> list[_Sighting]:
        """Find a column in each shape."""
        identity, found = self.identity(name), []
        for shape in shapes:
            members = self._files[shape]
            example = members[0].entry.path
            if keys := [key for key in shape.keys if self.identity(key) == identity]:
                seen = _Sighting(self._partitions.types[keys[0]], members, key=keys[0])
            elif positions := self._positions[shape].get(identity):
                held = [shape.schema.columns[position] for position in positions]
                stored, column = _usable(held, example, field)
                seen = _Sighting(column, members, stored)
            elif name in self._above.types:
                value = self._above.values[0][name]
                seen = _Sighting(self._above.types[name], members, constant=value)
            elif self.table:
                declared = [(name, ColumnType.of(self.table.columns[name]))]
                seen = _Sighting(_usable(declared, example, field)[1], members)
            elif absent_is_null:
                seen = _Sighting(ColumnType(Kind.NULL), members)
            else:
                raise InvalidArgument(
                    f"Column {name!r} is absent from {example}. To read it as null there, "
                    'use absent_columns="null".',
                    "ABSENT_COLUMN",
                    "data",
                )
            found.append(seen)
        return found


def _usable(entries: list[tuple[str, ColumnType]], path: str, field: str) -> tuple[str, ColumnType]:
    name, column = entries[0]
    if len(entries) > 1:
        raise InvalidArgument(f"{path} has two columns named {name!r}.", "AMBIGUOUS_COLUMN", field)
    if column.kind is Kind.OTHER:
        message = (
            f"Column {name!r} of {path} is of a type that a model cannot use, such as a map, a "
            "struct, a calendar interval or a list of something other than labels. To leave it out "
            f"of '.', write . - {quote(name)}."
        )
        raise InvalidArgument(message, "WRONG_TYPE", field)
    return name, column


def _unify(name: str, sightings: list[_Sighting], recheck: bool = True) -> ColumnType:
    column, example = ColumnType(Kind.NULL), ""
    for sighting in sightings:
        path = sighting.files[0].entry.path
        if unified := column.unify(sighting.type):
            column, example = unified, example if unified.kind is column.kind else path
        elif recheck:  # writers guess the type of a column that is all null
            filled = [
                found
                for found in sightings
                if not (found.stored and all(is_all_null(f[0], found.stored) for f in found.files))
            ]
            column = _unify(name, filled, recheck=False)
            # Some writers give no range to floats among which is a NaN, so those may be numbers.
            for found in sightings:
                if column.kind in NUMERIC and found.type.kind is Kind.NUMBER:
                    column = column.unify(found.type) or column
            return column
        else:
            raise InvalidArgument(
                f"Column {name!r} is of type {column.kind} in {example}, "
                f"but {sighting.type.kind} in {path}.",
                "CONFLICTING_TYPES",
                "data",
            )
    return column

"""Which files and row groups a filter cannot match, told from their paths and statistics."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallfit_service.data.partitions import Partitions
from tallfit_service.design import arrow
from tallfit_service.design.evaluate import MIRRORED, Evaluator, as_stored
from tallfit_service.design.expression import (
    Column,
    Expression,
    Literal,
    Operation,
    Values,
    columns_in,
)
from tallfit_service.design.rows import ArrowRows, PlainRows
from tallfit_service.design.typecheck import Checker
from tallfit_service.design.types import ColumnType, Kind

# For each file or row group: may the condition be true of some row, and may it be false?
type Outcomes = tuple[np.ndarray, np.ndarray]
_MAX_LISTED = 1000  # a longer `in` list is not worth sorting for each file
_DTYPES = {"INT32": "i4", "INT64": "i8", "FLOAT": "f4", "DOUBLE": "f8"}
_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def _outcomes(node: Expression, leaf: Callable[[Expression], Outcomes | None], n: int) -> Outcomes:
    match node:
        case Operation("not", (operand,)):
            true, false = _outcomes(operand, leaf, n)
            return false, true
        case Operation("and" | "or" as joint, operands):
            trues, falses = zip(*(_outcomes(operand, leaf, n) for operand in operands), strict=True)
            every, some = np.logical_and, np.logical_or
            if joint == "and":
                return reduce(every, trues), reduce(some, falses)
            return reduce(some, trues), reduce(every, falses)
    with np.errstate(all="ignore"):
        return leaf(node) or (np.ones(n, bool), np.ones(n, bool))


def possible_files(where: Expression, partitions: Partitions) -> np.ndarray:
    files = partitions.values

    def leaf(node: Expression) -> Outcomes | None:
        names = columns_in(node)
        if not names or not set(names) <= set(partitions.types):
            return None
        Checker(partitions.types, "where").condition(node)
        rows = PlainRows({name: [file.get(name) for file in files] for name in names}, len(files))
        truth = Evaluator(partitions.types).floats(node, rows)
        unknown = np.array([any(name not in file for name in names) for file in files])
        return (truth == 1) | unknown, (truth == 0) | unknown

    return _outcomes(where, leaf, len(files))[0]


def possible_groups(
    where: Expression,
    types: Mapping[str, ColumnType],
    chunks: Callable[[str], list[pq.ColumnChunkMetaData] | None],
    count: int,
) -> np.ndarray:
    """`chunks` gives a stored column's chunk in each of `count` row groups.

    Statistics ignore NaN. That is safe here, as NaN is null and so fails every comparison.
    """
    evaluator = Evaluator(types)

    def leaf(node: Expression) -> Outcomes | None:
        match node:
            case Operation(relation, (Literal() as value, Column() as column)):
                return leaf(Operation(MIRRORED[relation], (column, value)))
            case Operation("in", (Column(name), Values(items))) if len(items) <= _MAX_LISTED:
                if listed := ranges(name):
                    return _among(items, name, types[name].kind, listed)
            case Operation(relation, (Column(name) as column, Literal() as value)):
                if (ends := ranges(name)) is None:
                    return None

                def holds(end: int, relation: str) -> np.ndarray:  # true where not known
                    return evaluator.floats(Operation(relation, (column, value)), ends[end]) != 0

                below, above = holds(0, "<"), holds(1, ">")
                at_most, at_least = holds(0, "<="), holds(1, ">=")
                return {
                    "<": (below, at_least), "<=": (at_most, above),
                    ">": (above, at_most), ">=": (at_least, below),
                    "==": (at_most & at_least, below | above),
                    "!=": (below | above, at_most & at_least),
                }[relation]  # fmt: skip
        return None

    def ranges(name: str) -> list[ArrowRows] | None:
        if name not in found:
            found[name] = _ranges(chunks(name), name)
        return found[name]

    found: dict[str, list[ArrowRows] | None] = {}
    return _outcomes(where, leaf, count)[0]


def _among(items: Sequence[Any], name: str, kind: Kind, ends: list[ArrowRows]) -> Outcomes | None:
    if kind is Kind.NULL:
        return None
    if kind is Kind.TEXT:
        wanted = sorted(item.encode() for item in items)
    else:
        wanted = sorted(as_stored(items, kind, ends[0].numbers(name, kind)).tolist())
    true, false = np.ones((2, ends[0].count), bool)
    lows, highs = (_stored_values(end.array(name, kind)) for end in ends)
    for group, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if low is not None:
            true[group] = bisect_left(wanted, low) < bisect_right(wanted, high)
            false[group] = low != high or not true[group]
    return true, false


def _stored_values(array: pa.Array) -> list[Any]:
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type == pa.date32() else pa.int64())
    return array.to_pylist()


def _ranges(chunks: list[pq.ColumnChunkMetaData] | None, name: str) -> list[ArrowRows] | None:
    """Return the least and the greatest value of each chunk as rows, null where not known."""
    found = [chunk.statistics for chunk in chunks or ()]
    known = [s if s is not None and s.has_min_max else None for s in found]
    if not (first := next(filter(None, known), None)):
        return None
    logical, physical = json.loads(first.logical_type.to_json()), first.physical_type
    kind = logical["Type"]
    unknown = np.array(
        [s is None or s.min_raw != s.min_raw or s.max_raw != s.max_raw for s in known]
    )
    ends = []
    for end in ("min_raw", "max_raw"):
        raw = [s and getattr(s, end) for s in known]
        if physical == "BYTE_ARRAY" and kind in ("String", "None"):
            array = arrow.from_texts(raw)
        elif physical in _DTYPES and kind in ("None", "Int", "Date", "Timestamp"):
            values = np.array([value or 0 for value in raw], _DTYPES[physical])
            if not logical.get("isSigned", True):
                values = values.view(f"u{values.itemsize}")
            array = arrow.from_values(values, unknown)
            if kind in ("Date", "Timestamp"):
                unit = _TIME_UNITS.get(logical.get("timeUnit"))
                array = array.view(pa.timestamp(unit) if unit else pa.date32())
        else:
            return None
        ends.append(ArrowRows(pa.RecordBatch.from_arrays([array], [name])))
    return ends

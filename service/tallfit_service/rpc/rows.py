"""Rows and predictions on the wire, plain or as Arrow."""

import datetime
import math
from collections.abc import Callable, Sequence
from typing import Any

from tallfit.frames import serialize
from tallfit.v1 import predictions_pb2 as pb
from tallfit_service import metrics
from tallfit_service.design.rows import ArrowRows, PlainRows, Rows
from tallfit_service.errors import InvalidArgument
from tallfit_service.model.predict import Predictions
from tallfit_service.rpc import arrow

type Request = pb.PredictRequest | pb.StreamPredictRequest

# The other kinds of Value are Python values already.
_CONVERT: dict[str, Callable[[Any], Any]] = {
    "timestamp": lambda value: value.ToDatetime(datetime.UTC),
    "date": datetime.date.fromisoformat,
    "list": lambda value: list(value.labels),
}
MAX_CELLS = 32 << 20  # rows that each name other columns would multiply


def decode(request: Request, step: int) -> list[Rows]:
    """Return the rows in slices of `step`, and at least one."""
    parts: list[Rows]
    if not (data := request.arrow):
        columns, count = _plain(request.rows)
        if count <= step:
            parts = [PlainRows(columns, count)]
        else:
            parts = [
                PlainRows({k: v[at : at + step] for k, v in columns.items()}, min(step, count - at))
                for at in range(0, count, step)
            ]
    elif request.rows:
        raise InvalidArgument("Give either rows or arrow, not both.", "BAD_ROWS", "arrow")
    else:
        count = (table := arrow.read_table(data, "arrow")).num_rows
        tables = (
            [table] if count <= step else (table.slice(at, step) for at in range(0, count, step))
        )
        parts = [ArrowRows(part) for part in tables]
    metrics.PREDICTED_ROWS.add(count)
    return parts


def _plain(rows: Sequence[pb.Row]) -> tuple[dict[str, Any], int]:
    arrow.check_rows(count := len(rows), "rows")
    columns: dict[str, Any] = {}
    for index, row in enumerate(rows):
        values = row.values
        for name in values:
            if (column := columns.get(name)) is None:
                if count * len(columns) > MAX_CELLS:
                    raise InvalidArgument("The rows name too many columns.", "BAD_ROWS", "rows")
                column = columns[name] = [None] * count
            for field, value in values[name].ListFields():  # one, or none for a null
                convert = _CONVERT.get(field.name)
                try:
                    column[index] = convert(value) if convert else value
                except (ValueError, OverflowError) as error:
                    message = f"Row {index} has a bad {field.name} in {name!r}: {error}."
                    raise InvalidArgument(message, "BAD_ROWS", "rows") from None
    return columns, count


def plain_reply(model: str, result: Predictions, start: int, stop: int) -> pb.PredictResponse:
    reply = pb.PredictResponse(model=model)
    add = reply.predictions.add
    for index, value in enumerate(result.prediction[start:stop].tolist(), start):
        row = add()
        if not math.isnan(value):
            row.prediction = value
        if result.lower is not None and result.upper is not None:
            lower, upper = result.lower.item(index), result.upper.item(index)
            if not math.isnan(lower):
                row.lower, row.upper = lower, upper
        if index in result.reasons:
            row.reason = result.reasons[index]
    return reply


def arrow_reply(model: str, result: Predictions, start: int, stop: int) -> pb.PredictResponse:
    table = result.to_arrow().slice(start, stop - start)
    return pb.PredictResponse(model=model, arrow=serialize(table))

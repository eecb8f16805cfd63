"""The requests that submit a job, and the data that they name."""

import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from tallfit.connection import Connection
from tallfit.messages import build


class Frame(Protocol):
    """A pandas or polars frame, an Arrow table, or anything else that exports Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Location = str | os.PathLike[str]
type Data = Location | Iterable[Location] | Frame | Mapping[str, Any]


def submission(
    kind: Any,
    spec_kind: Any,
    model: str | None,
    request_id: str | None,
    options: Mapping[str, Any],
    connection: Connection,
) -> Any:
    request = build(kind, {"model": model, "request_id": request_id or str(uuid.uuid4())})
    request.spec.CopyFrom(with_data(connection, spec_kind, options))
    if getattr(request.spec, "output", None):
        request.spec.output = _absolute(request.spec.output)
    return request


def with_data(connection: Connection, kind: Any, options: Mapping[str, Any]) -> Any:
    """Build a message whose `data` the server can find. A table is uploaded, after the rest."""
    if _is_table(table := options.get("data")):
        from tallfit.upload import upload  # pyarrow is slow to import

        message = build(kind, {**options, "data": None})
        message.data.append(upload(connection, table))
    else:
        message = build(kind, options)
        message.data[:] = map(_absolute, list(message.data))
    return message


def _is_table(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else data  # a list of rows is one too
    is_frame = hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2
    return is_frame or isinstance(first, Mapping) or hasattr(type(data), "collect")


def _absolute(location: str) -> str:
    """The server has another working folder."""
    if not location or "://" in location:
        return location
    return str(Path(os.path.expanduser(location)).absolute())

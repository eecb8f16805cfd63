"""A model as one file, and as SQL."""

import os
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from tallfit.connection import Connection
from tallfit.errors import InvalidArgument
from tallfit.messages import build
from tallfit.v1 import models_pb2 as pb

CHUNK_BYTES = 1 << 20


def export_model(
    connection: Connection, reference: str, path: str | os.PathLike[str], overwrite: bool = False
) -> Path:
    """Write the file whole or not at all, and return its path."""
    path = Path(path).expanduser()
    if os.path.exists(path) and not overwrite:
        message = f"{path} exists. To replace it, use overwrite=True."
        raise InvalidArgument(message, "OUTPUT_EXISTS", "path")
    unfinished = path.parent / f".{uuid.uuid4().hex}.tallfit"
    request = pb.ExportModelRequest(model=reference)
    try:
        with unfinished.open("xb") as file:
            for chunk in connection.stream(connection.models.ExportModel, request):
                file.write(chunk.data)
            file.flush()
            os.fsync(file.fileno())
        return unfinished.replace(path)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        raise InvalidArgument(message, "UNWRITABLE_OUTPUT", "path") from None
    finally:
        if os.path.exists(unfinished):
            unfinished.unlink()


def import_model(
    connection: Connection, path: str | os.PathLike[str], name: str | None = None
) -> str:
    """Return the reference of the new revision."""
    first = build(pb.ImportModelRequest, {"model": name})
    try:
        with Path(path).expanduser().open("rb") as file:
            reply = connection.call(connection.models.ImportModel, _requests(first, file))
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise InvalidArgument(message, "UNREADABLE_FILE", "path") from None
    return f"{reply.name}@{reply.revision}"


def _requests(first: pb.ImportModelRequest, file: IO[bytes]) -> Iterator[pb.ImportModelRequest]:
    yield first
    for data in iter(partial(file.read, CHUNK_BYTES), b""):
        yield pb.ImportModelRequest(data=data)


def to_sql(connection: Connection, reference: str, table: str | None = None, **options: Any) -> str:
    """`options` are the fields of the SqlOptions message."""
    request = pb.ExportSqlRequest(
        model=reference, options=build(pb.SqlOptions, {"table": table, **options})
    )
    return "".join(chunk.text for chunk in connection.stream(connection.models.ExportSql, request))

"""The stored form of a model: a JSON header, and each array as chunks of its raw bytes."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from tallfit_service.errors import (
    Cancelled,
    FailedPrecondition,
    NotFound,
    ResourceExhausted,
    TallfitError,
)
from tallfit_service.model.artifact import FORMAT_VERSION, Artifact
from tallfit_service.store.database import Database
from tallfit_service.store.tables import artifacts, chunks, jobs, revisions

CHUNK_BYTES = 1 << 20
TRANSACTION_BYTES = 16 << 20  # keeps each hold on the write lock short
CHUNKS_A_QUERY = 8  # a PostgreSQL client holds the whole of an answer
ARTIFACTS_A_DELETE = 16
IMPORT_SECONDS = 86_400  # an artifact with no job has this long to be published


def write(
    database: Database, artifact: Artifact, job: str, check: Callable[[], None] = lambda: None
) -> str:
    """Store an artifact and return its id. Nobody sees it until a revision names that id."""
    key = uuid.uuid4().hex
    layout = {name: [_numeric(a.dtype).str, a.shape] for name, a in artifact.arrays.items()}
    row = {"format_version": FORMAT_VERSION, "header": artifact.header, "arrays": layout}
    insert = artifacts.insert().values(id=key, job=job, create_time=database.now, **row)
    try:
        for number, batch in enumerate(_batches(key, artifact.arrays)):
            check()
            with database.transaction() as connection:
                if number == 0:
                    connection.execute(insert)
                if batch:
                    connection.execute(chunks.insert(), batch)
    except ResourceExhausted, Cancelled:
        with contextlib.suppress(TallfitError):  # a sweep will do it
            delete(database, [key])
        raise
    return key


def read(database: Database, key: str) -> tuple[dict[str, Any], StoredArrays]:
    """Return an artifact's header, and its arrays with none of them loaded yet."""
    with database.transaction() as connection:
        row = connection.execute(artifacts.select().where(artifacts.c.id == key)).first()
    if row is None:
        raise _deleted()
    if row.format_version != FORMAT_VERSION:
        raise FailedPrecondition(
            f"The model is in format {row.format_version}, and this server reads format "
            f"{FORMAT_VERSION}. Use the tallfit that fitted it, or fit it again.",
            "MODEL_FORMAT",
        )
    return row.header, StoredArrays(database, key, row.arrays)


def delete(database: Database, keys: Sequence[str]) -> None:
    for start in range(0, len(keys), ARTIFACTS_A_DELETE):
        some = artifacts.c.id.in_(keys[start : start + ARTIFACTS_A_DELETE])
        with database.transaction(slow=True) as connection:
            connection.execute(artifacts.delete().where(some))


def sweep(database: Database, job: str | None = None) -> None:
    """Delete what no revision names and no unfinished job wrote; with `job`, only that job's."""
    stray = sa.select(artifacts.c.id).where(
        ~sa.exists().where(revisions.c.artifact == artifacts.c.id),
        ~sa.exists().where(jobs.c.name == artifacts.c.job, jobs.c.end_time.is_(None)),
        (artifacts.c.job != "") | (artifacts.c.create_time < database.now - IMPORT_SECONDS),
    )
    with database.transaction() as connection:
        keys = connection.scalars(stray if job is None else stray.filter_by(job=job)).all()
    delete(database, keys)


class StoredArrays(Mapping[str, np.ndarray]):
    """Loads each array on first use, and keeps it."""

    def __init__(self, database: Database, key: str, layout: dict[str, Any]) -> None:
        self._database, self._key, self._layout = database, key, layout
        self._loaded: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()
        self.loaded_bytes = 0

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._loaded:
            with self._lock:
                if name not in self._loaded:
                    self._loaded[name] = self._load(name)
                    self.loaded_bytes += self._loaded[name].nbytes
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._layout

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)

    def _load(self, name: str) -> np.ndarray:
        dtype, shape = self._layout[name]
        array = np.empty(shape, _numeric(np.dtype(dtype)))
        target, end = array.reshape(-1).view(np.uint8), 0
        query = sa.select(chunks.c.data).filter_by(artifact=self._key, array_name=name)
        for first in range(0, len(target) // CHUNK_BYTES + 1, CHUNKS_A_QUERY):
            some = query.where(chunks.c.part.between(first, first + CHUNKS_A_QUERY - 1))
            with self._database.transaction() as connection:
                parts = connection.scalars(some.order_by(chunks.c.part)).all()
            for data in parts:
                start, end = end, end + len(data)
                if end <= len(target):
                    target[start:end] = np.frombuffer(data, np.uint8)
        if end == len(target):
            return array
        with self._database.transaction() as connection:
            if not connection.scalar(sa.select(artifacts.c.id).filter_by(id=self._key)):
                raise _deleted()
        raise FailedPrecondition(f"The model's array {name!r} is damaged.", "MODEL_DAMAGED")


def _batches(key: str, arrays: Mapping[str, np.ndarray]) -> Iterator[list[dict[str, Any]]]:
    batch, size = [], 0
    for name, array in arrays.items():
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat  # neither copies
        step = CHUNK_BYTES // array.itemsize
        for part, start in enumerate(range(0, array.size, step)):
            data = flat[start : start + step].tobytes()
            batch.append({"artifact": key, "array_name": name, "part": part, "data": data})
            size += len(data)
            if size >= TRANSACTION_BYTES:
                yield batch
                batch, size = [], 0
    yield batch


def _numeric(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf":  # the bytes of an object array are pointers
        raise FailedPrecondition(f"A model cannot hold an array of {dtype}.", "MODEL_DAMAGED")
    return dtype


def _deleted() -> NotFound:
    return NotFound("The model was deleted while in use.", "MODEL_NOT_FOUND")

"""Stored jobs. Each change of state is one conditional UPDATE, so servers cannot race."""

import enum
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tallfit_service.errors import NotFound
from tallfit_service.store.database import Database
from tallfit_service.store.models import add_revision
from tallfit_service.store.tables import jobs

Json = dict[str, Any]


class State(enum.StrEnum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    CANCELLED = enum.auto()


class Kind(enum.StrEnum):
    FIT = enum.auto()
    EVALUATION = enum.auto()


_UNFINISHED = jobs.c.state.in_([State.QUEUED, State.RUNNING])


@dataclass(frozen=True)
class Job:
    """A row of `tables.jobs`."""

    id: int
    name: str
    request_id: str | None
    spec: Json
    model: str
    state: str
    lease: str | None
    lease_end_time: float
    lapses: int
    progress: Json | None
    revision: int | None
    error: Json | None  # kind (the name of an error class), message, reason, field
    create_time: float
    start_time: float | None
    end_time: float | None
    kind: str
    result: Json | None

    @property
    def done(self) -> bool:
        return self.end_time is not None


class JobStore:
    """A method that takes a `Job` acts only while that job's lease is still the stored one."""

    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database, self._lease_seconds = database, lease_seconds

    def add(
        self, name: str, spec: Json, model: str, request_id: str | None, kind: Kind = Kind.FIT
    ) -> Job:
        """Queue a job, leased to the caller; or return the one that has this request id."""
        row: Json = {"name": name, "spec": spec, "model": model, "request_id": request_id}
        row["kind"] = kind
        row |= {"state": State.QUEUED, "lapses": 0, "create_time": time.time(), **self._new_lease()}
        try:
            return self._rows(jobs.insert().values(row).returning(jobs))[0]
        except sa.exc.IntegrityError:
            if request_id is None:
                raise
            return self._rows(jobs.select().filter_by(request_id=request_id))[0]

    def get(self, name: str) -> Job:
        if found := self._rows(jobs.select().filter_by(name=name)):
            return found[0]
        raise NotFound(f"There is no job {name!r}.", "JOB_NOT_FOUND", "name")

    def newest(self, limit: int, before: int | None = None) -> list[Job]:
        query = jobs.select().order_by(jobs.c.id.desc()).limit(limit)
        return self._rows(query if before is None else query.where(jobs.c.id < before))

    def adopt(self, limit: int) -> list[Job]:
        """Lease the oldest jobs that were released, or whose server has stopped renewing."""
        free = _UNFINISHED & (jobs.c.lease_end_time < time.time())
        adopted = []
        for job in self._rows(jobs.select().where(free).order_by(jobs.c.id).limit(limit)):
            lapses = job.lapses + (job.state == State.RUNNING)
            take = _held(job).where(free).values(state=State.QUEUED, progress=None, lapses=lapses)
            adopted += self._rows(take.values(self._new_lease()).returning(jobs))
        return adopted

    def start(self, job: Job) -> bool:
        return self._change(_held(job).values(state=State.RUNNING, start_time=time.time()))

    def renew(self, job: Job, progress: Json | None) -> bool:
        """Extend the lease. False means that the job was cancelled, or taken over."""
        end = time.time() + self._lease_seconds
        return self._change(_held(job).values(lease_end_time=end, progress=progress))

    def release(self, job: Job) -> None:
        """Put the job back in the queue, for any server to adopt at once."""
        self._change(
            _held(job).values(state=State.QUEUED, progress=None, lease=None, lease_end_time=0)
        )

    def succeed(self, job: Job, artifact: str, progress: Json | None) -> bool:
        """Publish the model and finish the job, both or neither."""
        finish = _held(job).values(state=State.SUCCEEDED, progress=progress, end_time=time.time())
        with self._database.transaction() as connection:
            if not connection.execute(finish).rowcount:
                return False
            number = add_revision(connection, job.model, artifact, job.name, job.spec)
            connection.execute(jobs.update().filter_by(id=job.id).values(revision=number))
        return True

    def conclude(self, job: Job, result: Json, progress: Json | None) -> None:
        """Finish a job that stores no model."""
        finish = _held(job).values(state=State.SUCCEEDED, progress=progress, end_time=time.time())
        self._change(finish.values(result=result))

    def fail(self, job: Job, error: Mapping[str, str]) -> None:
        self._change(_held(job).values(state=State.FAILED, error=error, end_time=time.time()))

    def cancel(self, name: str, error: Mapping[str, str]) -> None:
        cancel = jobs.update().where(_UNFINISHED).filter_by(name=name)
        self._change(cancel.values(state=State.CANCELLED, error=error, end_time=time.time()))

    def _new_lease(self) -> Json:
        return {"lease": uuid.uuid4().hex, "lease_end_time": time.time() + self._lease_seconds}

    def _rows(self, statement: sa.Executable) -> list[Job]:
        with self._database.transaction() as connection:
            return [Job(**row._asdict()) for row in connection.execute(statement)]

    def _change(self, update: sa.Update) -> bool:
        with self._database.transaction() as connection:
            return connection.execute(update).rowcount > 0


def _held(job: Job) -> sa.Update:
    return jobs.update().where(_UNFINISHED).filter_by(id=job.id, lease=job.lease)

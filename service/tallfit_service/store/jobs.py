"""Stored jobs. Each change of state is one conditional UPDATE, so servers cannot race."""

import enum
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from tallfit_service.errors import NotFound, ResourceExhausted
from tallfit_service.store.database import Database, Lock
from tallfit_service.store.models import ModelStore
from tallfit_service.store.tables import artifacts, jobs

JOBS_A_DELETE = 1000

type Json = dict[str, Any]


class State(enum.StrEnum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    CANCELLED = enum.auto()


class Kind(enum.StrEnum):
    FIT = enum.auto()
    EVALUATION = enum.auto()
    SCORE = enum.auto()


_UNFINISHED = jobs.c.state.in_([State.QUEUED, State.RUNNING])
_REQUEUED = {"state": State.QUEUED, "progress": None, "lease": None}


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
    source: str | None
    checkpoint: str | None
    turns: int

    @property
    def done(self) -> bool:
        return self.end_time is not None


class Census(NamedTuple):
    time: float  # the database's
    queued: int
    untried: int  # of the queued jobs, those that have had no turn in the express lane
    running: int


class JobStore:
    """A method that takes a `Job` acts only while that job's lease is still the stored one."""

    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database, self._now = database, database.now
        self._lease_end = database.now + lease_seconds

    def add(self, columns: Json, start: bool, max_queued: int) -> Job:
        """Store a job, queued or leased to the caller; or return the one with its request id."""
        row = {"state": State.QUEUED, "lease_end_time": 0, "lapses": 0, **columns}
        row |= {"create_time": self._now, **(self._started() if start else {})}
        same = jobs.select().filter_by(request_id=columns.get("request_id") or "")
        queued = sa.select(sa.func.count()).where(jobs.c.state == State.QUEUED)
        with self._database.transaction(Lock.QUEUE) as connection:
            if first := connection.execute(same).first():
                return Job(**first._asdict())
            if not start and connection.execute(queued).scalar_one() >= max_queued:
                message = f"The queue is full, with {max_queued} jobs waiting; try again later."
                raise ResourceExhausted(message, "QUEUE_FULL")
            added = connection.execute(jobs.insert().values(row).returning(jobs))
            return Job(**added.one()._asdict())

    def get(self, name: str) -> Job:
        if name.isprintable() and (found := self._rows(jobs.select().filter_by(name=name))):
            return found[0]
        raise NotFound(f"There is no job {name!r}.", "JOB_NOT_FOUND", "name")

    def newest(self, limit: int, before: int | None = None) -> list[Job]:
        query = jobs.select().order_by(jobs.c.id.desc()).limit(limit)
        return self._rows(
            query if before is None else query.where(jobs.c.id < sa.literal(before, sa.BigInteger))
        )

    def unfinished_specs(self) -> list[Json]:
        with self._database.transaction() as connection:
            return list(connection.scalars(sa.select(jobs.c.spec).where(_UNFINISHED)))

    def census(self) -> Census:
        queued, count = jobs.c.state == State.QUEUED, sa.func.count()
        groups = queued, queued & (jobs.c.turns == 0), ~queued
        query = sa.select(self._now, *map(count.filter, groups)).where(_UNFINISHED)
        with self._database.transaction() as connection:
            return Census._make(connection.execute(query).one())

    def take_oldest(self, among: list[int] | None = None) -> Job | None:
        return self._take(sa.select(jobs.c.id).order_by(jobs.c.id), among)

    def take_least_tried(self, max_turns: int, among: list[int] | None = None) -> Job | None:
        """Of equals, take the newest: `take_oldest` works from the other end."""
        waiting = sa.select(jobs.c.id).where(jobs.c.turns < max_turns)
        return self._take(waiting.order_by(jobs.c.turns, jobs.c.id.desc()), among)

    def reclaim(self, now: float) -> list[Job]:
        """Queue again the jobs whose servers have stopped renewing."""
        lapsed = sa.select(jobs.c.id).filter_by(state=State.RUNNING)
        lapsed = lapsed.where(jobs.c.lease_end_time < now).with_for_update(skip_locked=True)
        requeue = jobs.update().where(jobs.c.id.in_(lapsed.correlate(None)))
        return self._rows(requeue.values(lapses=jobs.c.lapses + 1, **_REQUEUED).returning(jobs))

    def renew(self, job: Job, progress: Json | None) -> bool:
        """Extend the lease. False means that the job was cancelled, or taken over."""
        return self._change(_held(job).values(lease_end_time=self._lease_end, progress=progress))

    def release(self, job: Job, turns: int = 0) -> None:
        """Put the job back in the queue, in its old place, for any server to take at once."""
        self._change(_held(job).values(turns=jobs.c.turns + turns, **_REQUEUED))

    def set_checkpoint(self, job: Job, artifact: str) -> None:
        """Replace the job's checkpoint with this artifact, and delete whichever of them lost."""
        with self._database.transaction() as connection:
            old = connection.scalar(sa.select(jobs.c.checkpoint).filter_by(id=job.id))
            replaced = connection.execute(_held(job).values(checkpoint=artifact)).rowcount
            connection.execute(artifacts.delete().filter_by(id=old if replaced else artifact))

    def publish(self, job: Job, models: ModelStore, artifact: str, progress: Json | None) -> bool:
        """Add the revision and finish the job, both or neither."""
        finish = _held(job).values(self._ended(State.SUCCEEDED, progress=progress))
        origin = {"job": job.name, "spec": job.spec, "previous": job.source or ""}
        with self._database.transaction(Lock.MODELS) as connection:
            if not connection.execute(finish).rowcount:
                return False
            number = models.publish(connection, job.model, artifact=artifact, **origin)
            connection.execute(jobs.update().filter_by(id=job.id).values(revision=number))
        return True

    def conclude(self, job: Job, result: Json, progress: Json | None) -> bool:
        """Finish a job that stores no model."""
        ending = self._ended(State.SUCCEEDED, result=result, progress=progress)
        return self._change(_held(job).values(ending))

    def fail(self, job: Job, error: Mapping[str, str]) -> bool:
        return self._change(_held(job).values(self._ended(State.FAILED, error=error)))

    def cancel(self, name: str, error: Mapping[str, str]) -> bool:
        cancel = jobs.update().where(_UNFINISHED).filter_by(name=name)
        return self._change(cancel.values(self._ended(State.CANCELLED, error=error)))

    def expire(self, retention: float) -> None:
        """Delete the jobs that ended more than `retention` seconds ago. Their models stay."""
        old = sa.select(jobs.c.id).where(jobs.c.end_time < self._now - retention)
        some = jobs.c.id.in_(old.limit(JOBS_A_DELETE).correlate(None))
        while self._change(jobs.delete().where(some)):
            pass

    def _take(self, ordered: sa.Select, among: list[int] | None) -> Job | None:
        if among is not None:
            ordered = ordered.where(jobs.c.id.in_(among))
        first = ordered.filter_by(state=State.QUEUED).limit(1).with_for_update(skip_locked=True)
        take = jobs.update().where(jobs.c.id == first.correlate(None).scalar_subquery())
        return next(iter(self._rows(take.values(self._started()).returning(jobs))), None)

    def _started(self) -> Json:
        lease = {"lease": uuid.uuid4().hex, "lease_end_time": self._lease_end}
        return {"state": State.RUNNING, "start_time": self._now, **lease}

    def _ended(self, state: State, **columns: Any) -> Json:
        return {"state": state, "end_time": self._now, "checkpoint": None, **columns}

    def _rows(self, statement: sa.Executable) -> list[Job]:
        with self._database.transaction() as connection:
            return [Job(**row._asdict()) for row in connection.execute(statement)]

    def _change(self, statement: sa.Update | sa.Delete) -> bool:
        with self._database.transaction() as connection:
            return connection.execute(statement).rowcount > 0


def _held(job: Job) -> sa.Update:
    return jobs.update().filter_by(id=job.id, state=State.RUNNING, lease=job.lease)

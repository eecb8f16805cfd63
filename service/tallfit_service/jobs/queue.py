"""Accepts jobs, runs a few at a time, and holds their leases.

A job is leased to the server that accepted it. Another server adopts it only once it is released,
or once its lease has run out.
"""

import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tallfit_service.errors import Cancelled, InvalidArgument, Unavailable
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.jobs.run import Evaluate, Fit, Run, describe
from tallfit_service.store import artifacts
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import Job, JobStore, Kind, State
from tallfit_service.store.models import check_name

PROGRESS_SECONDS = 0.1  # between looks at a watched job; the end of our own wakes watchers at once
QUIET_SECONDS = 15  # a watch repeats itself this often, so that proxies keep it open

log = logging.getLogger(__name__)


class JobQueue:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        fit: Fit,
        evaluate: Evaluate,
        slots: int,
        lease_seconds: float,
    ) -> None:
        self._database, self._catalog, self._fit, self._slots = database, catalog, fit, slots
        self._evaluate = evaluate
        self._store = JobStore(database, lease_seconds)
        self._threads = ThreadPoolExecutor(slots, thread_name_prefix="job")
        self._runs: dict[str, Run] = {}
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def submit(self, spec: FitSpec, model: str = "", request_id: str = "") -> Job:
        if model:
            check_name(model, "model")
        return self._submit(Kind.FIT, spec, model, request_id)

    def submit_evaluation(self, spec: EvaluationSpec, model: str, request_id: str = "") -> Job:
        loaded = self._catalog.load(model)
        spec.check(loaded.model)
        return self._submit(Kind.EVALUATION, spec, loaded.reference, request_id)

    def _submit(
        self, kind: Kind, spec: FitSpec | EvaluationSpec, model: str, request_id: str
    ) -> Job:
        if len(request_id) > 128:
            message = "A request id has at most 128 characters."
            raise InvalidArgument(message, "BAD_REQUEST_ID", "request_id")
        suffix = secrets.token_hex(6)
        name, stored = f"job-{suffix}", spec.model_dump(mode="json", exclude_unset=True)
        job = self._store.add(name, stored, model or f"model-{suffix}", request_id or None, kind)
        if job.name == name:
            self._launch(job)
        elif job.spec != stored or job.model != (model or job.name.replace("job-", "model-")):
            message = f"The request id {request_id!r} belongs to another {job.kind}, {job.name}."
            raise InvalidArgument(message, "REQUEST_ID_REUSED", "request_id")
        return self._current(job)

    def get(self, name: str) -> Job:
        job = self._store.get(name)
        if job.state == State.SUCCEEDED:
            self._catalog.refresh()  # whoever hears of the revision must then be served it
        return self._current(job)

    def newest(self, limit: int, before: int | None = None) -> list[Job]:
        return [self._current(job) for job in self._store.newest(limit, before)]

    def watch(self, name: str, wanted: Callable[[], bool]) -> Iterator[Job]:
        """Yield the job now and as it changes, until it is done or no longer `wanted`."""
        seen, deadline = None, 0.0
        while wanted():
            if self._closed.is_set():
                message = f"The server is stopping. {name} will run again when one starts."
                raise Unavailable(message, "SERVER_STOPPING")
            run = self._runs.get(name)
            wake = run.over if run and not run.over.is_set() else self._closed
            job = self.get(name)
            if (job.state, job.progress) != seen or time.monotonic() > deadline:
                seen, deadline = (job.state, job.progress), time.monotonic() + QUIET_SECONDS
                yield job
            if job.done:
                return
            wake.wait(PROGRESS_SECONDS)

    def cancel(self, name: str) -> Job:
        self._store.cancel(name, describe(Cancelled(f"{name} was cancelled.", "JOB_CANCELLED")))
        if run := self._runs.get(name):
            run.over.set()
        return self.get(name)

    def tend(self) -> None:
        """Renew our leases and adopt abandoned jobs. Call it several times a lease."""
        for run in list(self._runs.values()):
            if not self._store.renew(run.job, run.progress):
                run.over.set()
        if not self._closed.is_set() and (spare := self._slots - len(self._runs)) > 0:
            for job in self._store.adopt(spare):
                self._launch(job)

    def close(self) -> None:
        """Stop the fits, and leave their jobs queued for the next server."""
        with self._lock:
            self._closed.set()
            runs = list(self._runs.values())
        self._threads.shutdown(wait=False, cancel_futures=True)
        for run in runs:
            run.over.set()
            self._store.release(run.job)

    def _launch(self, job: Job) -> None:
        with self._lock:
            if self._closed.is_set():
                self._store.release(job)
            else:
                run = self._runs[job.name] = Run(job)
                self._threads.submit(self._execute, run)

    def _execute(self, run: Run) -> None:
        try:
            if run.execute(self._fit, self._evaluate, self._store, self._database, self._catalog):
                self._catalog.refresh()
            else:
                artifacts.sweep(self._database)
        except Exception:  # the store is down; the lease will run out, and the job run again
            log.exception("The outcome of job %s was not recorded", run.job.name)
        finally:
            run.over.set()
            with self._lock:
                if self._runs.get(run.job.name) is run:
                    del self._runs[run.job.name]

    def _current(self, job: Job) -> Job:
        """The stored progress lags, so prefer that of our own run."""
        run = self._runs.get(job.name)
        return dataclasses.replace(job, progress=run.progress) if run and not job.done else job

"""One server's attempt at one job."""

import dataclasses
import datetime
import logging
import threading
from collections.abc import Callable

from tallfit_service.errors import Aborted, Cancelled, ResourceExhausted, TallfitError
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.model import Model
from tallfit_service.progress import Monitor, Progress
from tallfit_service.store import artifacts
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import Job, JobStore, Json, Kind

MAX_LAPSES = 3  # so that a job which kills its server cannot do so for ever

Fit = Callable[[FitSpec, Monitor, datetime.date], Artifact]
Evaluate = Callable[[Model, EvaluationSpec, Monitor, datetime.date], Json]

log = logging.getLogger(__name__)


def describe(error: TallfitError) -> dict[str, str]:
    kind = type(error).__name__
    return {"kind": kind, "message": error.message, "reason": error.reason, "field": error.field}


class Run:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.over = threading.Event()  # finished, cancelled or lost: stops the fit, wakes watchers
        self._progress: Progress | None = None

    @property
    def progress(self) -> Json | None:
        return None if self._progress is None else dataclasses.asdict(self._progress)

    def execute(
        self, fit: Fit, evaluate: Evaluate, store: JobStore, database: Database, catalog: Catalog
    ) -> bool:
        """Do the job and record its outcome. Return whether a model was published."""
        job = self.job
        try:
            if job.lapses >= MAX_LAPSES:
                message = f"The server died {job.lapses} times while running this job."
                raise Aborted(f"{message} It may be short of memory.", "SERVER_DIED")
            if self.over.is_set() or not store.start(job):
                return False
            today = datetime.datetime.fromtimestamp(job.create_time, datetime.UTC).date()
            monitor = Monitor(self._report, self._check)
            if job.kind == Kind.EVALUATION:
                model, spec = catalog.load(job.model).model, EvaluationSpec.parse(job.spec)
                result = evaluate(model, spec, monitor, today)
                store.conclude(job, {"model": job.model, **result}, self.progress)
                return False
            artifact = fit(FitSpec.parse(job.spec), monitor, today)
            key = artifacts.write(database, artifact, job.name, self._check)
            return store.succeed(job, key, self.progress)
        except BaseException as error:  # a lost Dask future is no Exception
            if not self.over.is_set():
                store.fail(job, describe(self._explain(error)))
            return False

    def _explain(self, error: BaseException) -> TallfitError:
        if isinstance(error, TallfitError):
            return error
        log.error("Job %s failed", self.job.name, exc_info=error)
        if isinstance(error, MemoryError):
            return ResourceExhausted("The server ran out of memory.", "OUT_OF_MEMORY")
        message = f"The job failed with an internal {type(error).__name__}; see the server's log."
        return TallfitError(message, "INTERNAL")

    def _report(self, progress: Progress) -> None:
        self._progress = progress

    def _check(self) -> None:
        if self.over.is_set():
            raise Cancelled("The job was cancelled.", "JOB_CANCELLED")

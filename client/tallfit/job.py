"""A fit, an evaluation or a scoring that has been submitted."""

import contextlib
import datetime
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

from tallfit import errors
from tallfit.connection import Connection
from tallfit.evaluation import Evaluation
from tallfit.messages import to_dict
from tallfit.model import Model
from tallfit.scoring import ScoreResult
from tallfit.v1 import jobs_pb2 as pb

ENDLESS_SECONDS = 1e9  # gRPC takes a much later deadline for one that has passed
SPEC_FIELDS = {"fit": "spec", "evaluate": "evaluation_spec", "score": "score_spec"}


@dataclass(frozen=True)
class Progress:
    stage: str = ""
    pass_number: int = 0
    rows_done: int = 0  # in this pass
    rows_total: int = 0
    active_columns: int | None = None
    gap: float | None = None
    files_read: int = 0
    files_reused: int = 0  # from the cache


class Job[Result: Model | Evaluation | ScoreResult]:
    """Until the job is done, `state`, `done`, `progress` and `error` each ask the server."""

    def __init__(self, connection: Connection, message: pb.Job) -> None:
        self._connection, self._message = connection, message
        self.name: str = message.name
        specs = {kind: to_dict(getattr(message, field)) for kind, field in SPEC_FIELDS.items()}
        self.kind: str = next((kind for kind, spec in specs.items() if spec), "fit")
        self.spec: dict[str, Any] = specs[self.kind]
        self.description: str = message.spec.formula or f"{self.kind} {message.model}"
        self.create_time: datetime.datetime = message.create_time.ToDatetime(datetime.UTC)

    @property
    def state(self) -> str:
        """One of "queued", "running", "succeeded", "failed" and "cancelled"."""
        return to_dict(self._latest())["state"]

    @property
    def done(self) -> bool:
        return self._latest().done

    @property
    def progress(self) -> Progress:
        return Progress(**to_dict(self._latest().progress))

    @property
    def files_read(self) -> int:
        return self.progress.files_read

    @property
    def files_reused(self) -> int:
        """Files that the job did not read, as their statistics were in the cache."""
        return self.progress.files_reused

    @property
    def error(self) -> errors.TallfitError | None:
        """What `wait` raises, if the job failed or was cancelled."""
        job = self._latest()
        return errors.from_code(**to_dict(job.error)) if job.HasField("error") else None

    def watch(self, timeout: float | None = None) -> Iterator[Progress]:
        """Yield the job's progress as it changes, until it is done. A broken stream resumes."""
        if timeout is not None and not isinstance(timeout, Real):
            message = f"timeout must be a number of seconds or None, not {timeout!r}."
            raise errors.InvalidArgument(message, "BAD_OPTION", "timeout")
        if timeout is not None and timeout > ENDLESS_SECONDS:
            timeout = None
        request = pb.WatchJobRequest(name=self.name)
        try:
            for job in self._connection.stream(self._connection.jobs.WatchJob, request, timeout):
                self._message = job
                yield Progress(**to_dict(job.progress))
        except errors.DeadlineExceeded:
            message = f"{self.name} is not done after {timeout} s."
            raise errors.DeadlineExceeded(message, "WAIT_TIMED_OUT") from None

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Result:
        """Return the job's result, or raise its error. Giving up leaves it running."""
        updates = () if self._message.done else self.watch(timeout)
        if progress:
            from tallfit.progress_bar import draw

            draw(updates)
        else:
            for _ in updates:
                pass
        if error := self.error:
            raise error
        if self.kind == "score":
            return cast(Result, ScoreResult.of(self._message.score_result))
        if self.kind == "evaluate":
            return cast(Result, Evaluation.of(self._message.evaluation))
        model = Model.fetch(self._connection, f"{self._message.model}@{self._message.revision}")
        model._preload()  # for use after `close`
        return cast(Result, model)

    def attend(self, progress: bool | None = None) -> Result:
        """As `wait`, but Ctrl-C cancels the job, and a terminal gets a bar by default."""
        try:
            return self.wait(progress=sys.stderr.isatty() if progress is None else progress)
        except KeyboardInterrupt:
            with contextlib.suppress(errors.TallfitError):
                self.cancel()
            raise

    def cancel(self) -> None:
        """Stop the job, so that it stores no model. Does nothing to a job that is done."""
        request = pb.CancelJobRequest(name=self.name)
        self._message = self._connection.call(self._connection.jobs.CancelJob, request)

    def to_dict(self) -> dict[str, Any]:
        """The fields of the Job message, as last seen."""
        return to_dict(self._message)

    def __repr__(self) -> str:
        return f"<Job {self.name}: {self.description}>"

    def _repr_html_(self) -> str:
        from tallfit.report import notebook

        return notebook.job_card(self)

    def _latest(self) -> pb.Job:
        if not self._message.done:
            request = pb.GetJobRequest(name=self.name)
            self._message = self._connection.call(self._connection.jobs.GetJob, request)
        return self._message

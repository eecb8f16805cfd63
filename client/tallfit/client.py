"""The entry to everything that a server does."""

import os
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from tallfit import description, evaluation, export, refit, scoring
from tallfit.connection import Connection
from tallfit.embedded import EmbeddedService
from tallfit.job import Job
from tallfit.messages import build, check_count
from tallfit.model import Model
from tallfit.plan import Plan
from tallfit.submission import Data, Location, submission
from tallfit.v1 import fit_pb2, jobs_pb2, models_pb2

if TYPE_CHECKING:
    import pyarrow as pa


def connect(
    address: str,
    token: str | None = None,
    *,
    ca: Location | None = None,
    cert: Location | None = None,
    key: Location | None = None,
    reconnect_seconds: float | None = None,
) -> "Client":
    """Use the server at "host:port" or "unix:path".

    `ca`, `cert` and `key` are PEM files. Each setting defaults to its variable, as TALLFIT_TOKEN.
    """
    credentials: dict[str, Any] = {"token": token, "ca": ca, "cert": cert, "key": key}
    return Client(Connection(address, reconnect_seconds=reconnect_seconds, **credentials))


def local(home: Location | None = None, workers: int | None = None) -> "Client":
    """Start a private server, which stops when the client closes or this process ends.

    `home` holds the models; by default it is TALLFIT_HOME, or else in the user's data folder.
    """
    service = EmbeddedService({"home": home and os.fspath(home), "workers": workers})
    return Client(Connection(service.address, service))


class Client:
    """Safe to share between threads. Close it, or use it in a `with` block."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def address(self) -> str:
        return self._connection.address

    def fit(
        self,
        data: Data,
        formula: str,
        *,
        progress: bool | None = None,
        **options: Any,
    ) -> Model:
        """Submit a fit and wait for its model. Ctrl-C cancels the job.

        `progress` draws a bar on stderr; by default, only if that is a terminal.
        """
        return self.submit(data, formula, **options).attend(progress)

    def submit(
        self,
        data: Data,
        formula: str,
        *,
        name: str | None = None,
        request_id: str | None = None,
        **options: Any,
    ) -> Job[Model]:
        """Queue a fit. `options` are the fields of the FitSpec message, with enums by name.

        A `name` in use gains a revision. Submitting a `request_id` again returns the first job.
        """
        options = {"data": data, "formula": formula, **options}
        request = submission(
            jobs_pb2.SubmitFitRequest, fit_pb2.FitSpec, name, request_id, options, self._connection
        )
        return Job(self._connection, self._call(self._connection.jobs.SubmitFit, request))

    def submit_evaluation(
        self, model: str, data: Data, **options: Any
    ) -> Job[evaluation.Evaluation]:
        """Queue what `Model.evaluate` waits for."""
        return evaluation.submit(self._connection, model, data, **options)

    def submit_score(
        self, model: str, data: Data, output: Location, **options: Any
    ) -> Job[scoring.ScoreResult]:
        """Queue what `Model.score` waits for."""
        return scoring.submit(self._connection, model, data, output, **options)

    def submit_refit(self, model: str, **overrides: Any) -> Job[Model]:
        """Queue what `Model.refit` waits for."""
        return refit.submit(self._connection, model, **overrides)

    def plan(self, data: Data, formula: str, **options: Any) -> Plan:
        """Say what a fit would take, without starting it."""
        return refit.plan(self._connection, None, data=data, formula=formula, **options)

    def describe(self, data: Data) -> description.Description:
        """Columns, types, nulls and sizes, from the footers."""
        return description.describe(self._connection, data)

    def upload(self, table: Any) -> str:
        """Store a table on the server for a time, and return a location to give as `data`."""
        from tallfit.upload import upload  # pyarrow is slow to import

        return upload(self._connection, table)

    def get_job(self, name: str) -> Job:
        request = build(jobs_pb2.GetJobRequest, {"name": name})
        return Job(self._connection, self._call(self._connection.jobs.GetJob, request))

    def list_jobs(self, limit: int | None = None) -> list[Job]:
        """Newest first."""
        check_count("limit", limit)
        request = jobs_pb2.ListJobsRequest()
        jobs = self._connection.pages(self._connection.jobs.ListJobs, request, "jobs")
        return [Job(self._connection, job) for job in islice(jobs, limit)]

    def get_model(self, name: str) -> Model:
        """Get "cost" (the newest revision), "cost@3" or "cost@prod"."""
        return Model.fetch(self._connection, name)

    def list_models(self) -> list[Model]:
        """The newest revision of each model, by name."""
        return self._models(self._connection.models.ListModels, models_pb2.ListModelsRequest())

    def list_revisions(self, name: str) -> list[Model]:
        """Newest first."""
        request = build(models_pb2.ListModelRevisionsRequest, {"name": name})
        return self._models(self._connection.models.ListModelRevisions, request)

    def delete_model(self, name: str) -> None:
        """Delete "cost" with all its revisions, the revision "cost@3" or the alias "cost@prod"."""
        request = build(models_pb2.DeleteModelRequest, {"name": name})
        self._call(self._connection.models.DeleteModel, request)

    def set_alias(self, name: str, alias: str) -> Model:
        """After `set_alias("cost@3", "prod")`, "cost@prod" means "cost@3"."""
        request = build(models_pb2.SetAliasRequest, {"name": name, "alias": alias})
        return Model(self._connection, self._call(self._connection.models.SetAlias, request))

    def rollback_alias(self, name: str) -> Model:
        """Point an alias, such as "cost@prod", back at the revision that it last pointed to."""
        request = build(models_pb2.RollBackAliasRequest, {"name": name})
        return Model(self._connection, self._call(self._connection.models.RollBackAlias, request))

    def import_model(self, path: Location, name: str | None = None) -> Model:
        """Store the file that `Model.export` wrote, as a new revision."""
        return self.get_model(export.import_model(self._connection, path, name))

    def predict(self, model: str, rows: Any, **options: Any) -> "pa.Table":
        """As `Model.predict`, from whichever revision `model` refers to at this moment."""
        from tallfit import prediction  # pyarrow is slow to import

        return prediction.predict(self._connection, model, rows, options)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Any, request: Any) -> Any:
        return self._connection.call(method, request)

    def _models(self, method: Any, request: Any) -> list[Model]:
        found = self._connection.pages(method, request, "models")
        return [Model(self._connection, model) for model in found]

"""Turns requests into jobs to queue, refusing what can be refused without reading data."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tallfit_service.data.roots import Roots
from tallfit_service.errors import InvalidArgument, suggestion
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.methods import overridden
from tallfit_service.fitting.scoring.spec import ScoreSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.jobs import Job, Json, Kind
from tallfit_service.store.models import check_name

MAX_REQUEST_ID = 128


@dataclass(frozen=True)
class Submission:
    kind: Kind
    spec: FitSpec | EvaluationSpec | ScoreSpec
    model: str = ""  # the name to fit under, or the revision to apply
    source: str | None = None  # the revision that the job reads
    floating: bool = False  # whether a retry may find that the reference means another revision

    @classmethod
    def fit(cls, options: Json, model: str = "") -> Submission:
        if model:
            check_name(model, "model")
        return cls(Kind.FIT, FitSpec.parse(options), model)

    @classmethod
    def refit(
        cls, catalog: Catalog, previous: str, options: Json, unset: Iterable[str], model: str = ""
    ) -> Submission:
        if "/" in previous:
            message = f"A group cannot be refitted alone; refit {previous.partition('/')[0]}."
            raise InvalidArgument(message, "BAD_NAME", "previous")
        overrides = dict.fromkeys(unset) | options
        for name in overrides.keys() - FitSpec.model_fields.keys():
            message = f"There is no option {name!r}.{suggestion(name, FitSpec.model_fields)}"
            raise InvalidArgument(message, "UNKNOWN_OPTION", "unset")
        revision = catalog.store.get(previous, "previous")
        fit = cls.fit(overridden(revision.spec, overrides), model or revision.model)
        return cls(Kind.FIT, fit.spec, fit.model, revision.reference)

    @classmethod
    def apply(
        cls, catalog: Catalog, kind: Kind, spec: EvaluationSpec | ScoreSpec, reference: str
    ) -> Submission:
        loaded = catalog.load(reference)
        spec.check(loaded.model)
        source = loaded.reference.partition("/")[0]
        return cls(kind, spec, loaded.reference, source, floating=loaded.reference != reference)

    def check_locations(self, roots: Roots) -> None:
        """Call it before storing anything, as an address that is refused may hold a secret."""
        for location in self.spec.data:
            roots.check_read(location)
        if isinstance(self.spec, ScoreSpec):
            roots.check_write(self.spec.output)

    def columns(self, request_id: str) -> dict[str, Any]:
        """Return a new job's row."""
        if len(request_id) > MAX_REQUEST_ID or "\0" in request_id:
            message = f"A request id has at most {MAX_REQUEST_ID} characters, and no NUL."
            raise InvalidArgument(message, "BAD_REQUEST_ID", "request_id")
        name = f"job-{secrets.token_hex(6)}"
        row = {"name": name, "kind": self.kind, "spec": self._options(), "source": self.source}
        return row | {"model": self._model_of(name), "request_id": request_id or None}

    def check_repeats(self, job: Job) -> None:
        """Refuse a request id that another request has used."""
        ours, theirs = self._model_of(job.name), job.model
        if self.floating:
            ours, theirs = ours.partition("@")[0], theirs.partition("@")[0]
        if (job.kind, job.spec, theirs) != (self.kind, self._options(), ours):
            owner = f"another {job.kind}, {job.name}"
            message = f"The request id {job.request_id!r} belongs to {owner}."
            raise InvalidArgument(message, "REQUEST_ID_REUSED", "request_id")

    def _options(self) -> Json:
        return self.spec.model_dump(mode="json", exclude_unset=True)

    def _model_of(self, job: str) -> str:
        return self.model or job.replace("job-", "model-")

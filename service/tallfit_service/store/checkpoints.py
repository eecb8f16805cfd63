"""What a fit saves as it goes, so that another attempt need not start afresh."""

from collections.abc import Callable

from tallfit_service.errors import FailedPrecondition, NotFound
from tallfit_service.model.artifact import Artifact
from tallfit_service.store import artifacts
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import Job, JobStore
from tallfit_service.version import VERSION


def save(
    database: Database, store: JobStore, job: Job, state: Artifact, check: Callable[[], None]
) -> None:
    """Replace the job's checkpoint, whole; or do nothing if its lease is lost."""
    stamped = Artifact({"version": VERSION, "state": state.header}, state.arrays)
    store.set_checkpoint(job, artifacts.write(database, stamped, job.name, check))


def load(database: Database, store: JobStore, job: Job) -> Artifact | None:
    """Return nothing for a checkpoint that is damaged, or that another version wrote."""
    if not (key := store.get(job.name).checkpoint):
        return None
    try:
        header, arrays = artifacts.read(database, key)
        return Artifact(header["state"], dict(arrays)) if header["version"] == VERSION else None
    except FailedPrecondition, NotFound:
        return None

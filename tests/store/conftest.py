import uuid

import pytest

from tallfit_service.model.artifact import Artifact
from tallfit_service.store import artifacts
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import JobStore


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path / "home")
    yield database
    database.close()


@pytest.fixture
def publish(database):
    """Add a revision to a model, as a job does."""
    store = JobStore(database, lease_seconds=60)

    def add(model, artifact=None):
        job = store.add(uuid.uuid4().hex, {}, model, None)
        key = artifacts.write(database, artifact or Artifact({}, {}), job.name)
        assert store.succeed(job, key, None)
        return store.get(job.name).revision

    return add

"""The queue on a real store, with fits that the test steers."""

import threading
from concurrent.futures import CancelledError

import pytest

from tallfit_service.errors import InvalidArgument, Unavailable
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.jobs.queue import JobQueue
from tallfit_service.jobs.run import MAX_LAPSES
from tallfit_service.model.artifact import Artifact
from tallfit_service.progress import Progress
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import JobStore

SPEC = FitSpec.parse({"data": ["/data"], "formula": "y ~ x"})


class GatedFit:
    """Reports progress, then runs until it is let through or stopped."""

    def __init__(self):
        self.started, self.gate, self.ended = (threading.Event() for _ in range(3))

    def __call__(self, spec, monitor, today):
        monitor.report(Progress("reading", 1, 5, 10))
        self.started.set()
        try:
            while not self.gate.wait(0.005):
                monitor.check()
        finally:
            self.ended.set()
        return Artifact({}, {})


@pytest.fixture
def open_queue(tmp_path):
    queues = []

    def make(fit, slots=2):
        database = Database(tmp_path)
        queues.append(JobQueue(database, Catalog(database, 1 << 20), fit, None, slots, 60))
        return queues[-1]

    yield make
    for queue in queues:
        queue.close()


def outcome(queue, job):
    return list(queue.watch(job.name, lambda: True))[-1]


def test_a_watcher_sees_progress_and_then_the_revision(open_queue):
    queue = open_queue(fit := GatedFit())
    job = queue.submit(SPEC, "m")
    assert fit.started.wait(10)
    updates = queue.watch(job.name, lambda: True)
    assert next(updates).progress["rows_done"] == 5
    fit.gate.set()
    assert [(update.state, update.revision) for update in updates] == [("succeeded", 1)]


def test_a_job_waits_for_a_slot_and_can_be_cancelled_there(open_queue):
    queue = open_queue(fit := GatedFit(), slots=1)
    first, second, third = (queue.submit(SPEC, "m") for _ in range(3))
    assert fit.started.wait(10) and queue.get(second.name).state == "queued"
    assert queue.cancel(second.name).state == "cancelled"
    fit.gate.set()
    assert [outcome(queue, job).revision for job in (first, second, third)] == [1, None, 2]
    assert queue.cancel(first.name).state == "succeeded"


def test_another_server_leaves_a_job_alone_but_can_follow_and_cancel_it(open_queue):
    owner, other = open_queue(fit := GatedFit()), open_queue(unused := GatedFit())
    job = owner.submit(SPEC)
    assert fit.started.wait(10)
    owner.tend()
    other.tend()
    assert other.get(job.name).progress["rows_done"] == 5
    other.cancel(job.name)
    owner.tend()
    assert fit.ended.wait(10) and not unused.started.is_set()


def test_closing_hands_jobs_to_the_next_server(open_queue):
    first, second = open_queue(fit := GatedFit()), open_queue(lambda *_: Artifact({}, {}))
    job = first.submit(SPEC)
    assert fit.started.wait(10)
    first.close()
    with pytest.raises(Unavailable, match="stopping"):
        outcome(first, job)
    second.tend()
    assert outcome(second, job).state == "succeeded"


def test_a_job_that_keeps_killing_its_server_fails(open_queue, tmp_path):
    dying = JobStore(Database(tmp_path), lease_seconds=-1)
    job = dying.add("job", SPEC.model_dump(mode="json", exclude_unset=True), "m", None)
    for _ in range(MAX_LAPSES - 1):
        dying.start(job)
        (job,) = dying.adopt(1)
    dying.start(job)
    queue = open_queue(GatedFit())
    queue.tend()
    assert outcome(queue, job).error["reason"] == "SERVER_DIED"


@pytest.mark.parametrize("error", [KeyError("private"), CancelledError("private")])
def test_a_fault_fails_the_job_without_showing_its_text(open_queue, error):
    def fit(*_):
        raise error

    queue = open_queue(fit)
    job = outcome(queue, queue.submit(SPEC))
    assert (job.state, job.error["reason"]) == ("failed", "INTERNAL")
    assert "private" not in job.error["message"]


def test_a_request_id_belongs_to_one_request(open_queue):
    queue = open_queue(GatedFit())
    assert queue.submit(SPEC, request_id="r").name == queue.submit(SPEC, request_id="r").name
    with pytest.raises(InvalidArgument, match="another fit"):
        queue.submit(SPEC, "other", request_id="r")

from concurrent.futures import ThreadPoolExecutor

from tallfit_service.model.artifact import Artifact
from tallfit_service.store import artifacts
from tallfit_service.store.jobs import JobStore
from tallfit_service.store.models import ModelStore


def test_racing_submissions_of_one_request_make_one_job(database):
    store = JobStore(database, 60)
    with ThreadPoolExecutor(8) as threads:
        jobs = list(threads.map(lambda i: store.add(f"job-{i}", {}, "m", "same"), range(8)))
    assert len({job.name for job in jobs}) == len(store.newest(10)) == 1


def test_a_live_lease_is_left_alone_and_a_released_one_is_free(database):
    store = JobStore(database, 60)
    job = store.add("job", {}, "m", None)
    assert store.start(job) and store.adopt(5) == []
    store.release(job)
    assert [(found.name, found.lapses) for found in store.adopt(5)] == [("job", 0)]


def test_one_server_adopts_a_lapsed_job_and_the_old_holder_cannot_commit(database):
    dead, live = JobStore(database, -1), JobStore(database, 60)
    stale = dead.add("job", {}, "m", None)
    dead.start(stale)
    with ThreadPoolExecutor(8) as threads:
        (adopted,) = [job for found in threads.map(live.adopt, [1] * 8) for job in found]
    assert adopted.lapses == 1

    key = artifacts.write(database, Artifact({}, {}), "job")
    assert not dead.renew(stale, None) and not dead.succeed(stale, key, None)
    assert live.succeed(adopted, key, None) and not live.succeed(adopted, key, None)
    assert len(ModelStore(database).history("m", 10)) == 1


def test_a_cancelled_job_cannot_publish(database):
    store = JobStore(database, 60)
    job = store.add("job", {}, "m", None)
    store.cancel("job", {})
    assert not store.succeed(job, artifacts.write(database, Artifact({}, {}), "job"), None)
    assert ModelStore(database).newest(10) == []

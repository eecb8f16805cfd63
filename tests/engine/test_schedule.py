import gc
import threading
import time
from functools import partial

import numpy as np
import pytest
from datasets import shop, split, write
from distributed import get_worker
from distributed.scheduler import TaskGroup

from tallfit_service.engine import pins
from tallfit_service.engine.cluster import Cluster
from tallfit_service.engine.schedule import Schedule, Tree
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.driver import fit
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.progress import Monitor

RAN, GATE = [], threading.Event()  # the embedded worker shares this module


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster(None, 1)
    yield cluster
    cluster.close()


def unchecked(cluster):
    return Schedule(cluster, lambda: None)


def note(name):
    GATE.wait(120)
    RAN.append(name)


@pytest.mark.parametrize("leaves", [1, 2, 4, 7, 15, 63, 64])
@pytest.mark.parametrize("most", [4, 2])
def test_a_tree_keeps_the_order_and_merges_few_at_once(leaves, most):
    def merge(*parts):
        assert 2 <= len(parts) <= most
        return [leaf for part in parts for leaf in part]

    tree = Tree(merge, most)
    for leaf in range(leaves):
        tree.push([leaf])
    assert tree.root() == list(range(leaves))


def test_a_small_job_goes_ahead_of_a_large_ones_queue(cluster, eventually):
    def run(name, count):
        with unchecked(cluster) as schedule:
            schedule.results([schedule.submit(note, name) for _ in range(count)])

    def known():
        return cluster.session().client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        )

    jobs = [threading.Thread(target=run, args=job) for job in [("large", 30), ("small", 1)]]
    for job, tasks in zip(jobs, [30, 31], strict=True):
        job.start()
        eventually(lambda tasks=tasks: known() == tasks)
    GATE.set()
    for job in jobs:
        job.join()
    assert len(RAN) == 31 and RAN.index("small") <= 2  # the worker had been given two


def test_large_results_are_merged_without_going_to_disk(cluster):
    """Zeros that are never written take no memory, but Dask counts them."""

    def merge(*parts):
        return sum(part.nbytes for part in parts), get_worker().data.mappings[False].spilled_total

    with unchecked(cluster) as schedule:
        parts = [schedule.submit(np.zeros, 400 << 20, np.uint8) for _ in range(4)]
        total, spilled = schedule.result(schedule.submit(merge, *parts, priority=1))
    assert total == 1600 << 20 and spilled.memory == 0


def test_a_failure_is_raised_and_the_other_tasks_are_dropped(cluster, eventually):
    with pytest.raises(ZeroDivisionError), unchecked(cluster) as schedule:
        schedule.submit(divmod, 1, 0)
        for _ in range(20):
            schedule.submit(time.sleep, 0.2)
        schedule.drain()
    del schedule
    eventually(lambda: not any(cluster.session().client.processing().values()))


def test_finished_passes_leave_nothing_in_the_scheduler(cluster, eventually):
    def groups():
        gc.collect()
        return sum(isinstance(item, TaskGroup) for item in gc.get_objects())

    before = groups()
    for _ in range(50):
        with unchecked(cluster) as schedule:
            tree = Tree(partial(schedule.submit, max, priority=1))
            for number in range(5):
                tree.push(schedule.submit(abs, number))
            assert schedule.result(tree.root()) == 4
    eventually(lambda: groups() < before + 10)


def test_pins_that_nobody_releases_are_let_go(cluster, tmp_path, monkeypatch, eventually):
    held = []
    monkeypatch.setattr(pins, "IDLE_SECONDS", 2)
    monkeypatch.setattr(cluster, "on_each_worker", lambda *_, **__: None)  # as if the server died
    data = write(tmp_path, *split(shop(4000), 4))
    spec = FitSpec.parse({"data": [str(data)], "formula": "b ~ x + g", "family": "binomial"})
    fit(spec, Context(cluster, Monitor(lambda progress: held.append(pins.held_bytes()))))
    assert max(held) > 0
    eventually(lambda: pins.held_bytes() == 0)

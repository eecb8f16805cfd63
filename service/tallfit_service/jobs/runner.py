"""Takes jobs from the shared queue as this server's slots come free, and holds their leases.

Slots take the oldest job. How long a job will run is unknown until it does, so while every slot
is held by a long one, an express lane gives each waiting job a short turn and then a longer one.
A job that outlasts its turn goes back to its place in the queue.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from tallfit_service import logs, metrics
from tallfit_service.errors import TallfitError
from tallfit_service.jobs.run import Resources, Run
from tallfit_service.store import artifacts
from tallfit_service.store.jobs import Job

LONG_SECONDS = 1.0  # with no slot coming free for this long, the express lane opens
TURN_SECONDS = (3.0, 15.0)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Slot:
    express: bool = False
    run: Run | None = None


class Runner:
    def __init__(
        self, resources: Resources, slots: int, lease_seconds: float, private: bool
    ) -> None:
        """A `private` runner takes others' jobs only while no other server is running any."""
        self._resources, self._store = resources, resources.store
        self._capacity, self._lease_seconds = slots, lease_seconds
        self._slots: list[_Slot] = []  # those in use, each by a thread
        self._taking, self._closed = True, False
        self._last_contact, self._trusted_from = math.inf, 0.0
        self._private, self._alone = private, False
        self._accepted: set[int] = set()  # the ids of the jobs submitted to a private runner
        self._lock = threading.Lock()

    @property
    def idle(self) -> bool:
        return not self._slots

    def find(self, name: str) -> Run | None:
        return next((run for run in self._runs() if run.job.name == name), None)

    def admit(self, name: str, add: Callable[[bool], Job]) -> Job:
        """Call `add`, telling it whether a slot is free; if so, run the job there."""
        slot, job = self._reserve(), None
        try:
            job = add(slot is not None)
            if self._private and slot is None:
                self._accepted.add(job.id)
            return job
        finally:
            if slot:
                self._occupy(slot, job if job and job.name == name else None)

    def tend(self) -> None:
        for run in self._runs():
            if not self._store.renew(run.job, run.progress):
                run.over.set()
        accepted = set(self._accepted)
        now, queued, untried, running = self._store.census()
        if not (queued or running):
            self._accepted -= accepted
        metrics.JOBS.set(queued, "queued")
        metrics.JOBS.set(running, "running")
        if self._leases_are_trusted() and running:
            for job in self._store.reclaim(now):
                log.warning("Its server fell silent; queued again", extra={"job": job.name})
                queued, running = queued + 1, running - 1
        self._alone = running <= len(self._runs())
        self._end_overdue_turn(hurry=untried > 0)
        for _ in range(queued):
            slot = self._reserve() or self._reserve(express=True)
            if slot is None or not self._fill(slot):
                break

    def stop_taking(self) -> None:
        self._taking = False

    def close(self) -> None:
        """Stop the jobs, and leave them queued for the next server."""
        self._taking, self._closed = False, True
        runs = self._runs()
        for run in runs:
            run.over.set()
        with contextlib.suppress(TallfitError):  # their leases will run out instead
            for run in runs:
                self._store.release(run.job)

    def _runs(self) -> list[Run]:
        runs = [slot.run for slot in list(self._slots)]
        return [run for run in runs if run and not run.over.is_set()]

    def _leases_are_trusted(self) -> bool:
        """Nobody could renew while the store was away, so give them all a lease's time to."""
        now = time.monotonic()
        if now - self._last_contact > 0.75 * self._lease_seconds:
            self._trusted_from = now + self._lease_seconds
        self._last_contact = now
        return now >= self._trusted_from

    def _end_overdue_turn(self, hurry: bool) -> None:
        """In a `hurry`, a job waits for its first turn, so no turn is longer than that one."""
        with self._lock:
            lane = next((slot for slot in self._slots if slot.express), None)
            if lane and len(self._slots) <= self._capacity:
                lane.express = False  # a slot has come free, so its job may stay
        run = lane.run if lane and lane.express else None
        if run is None or run.over.is_set():
            return
        used_up = run.seconds > TURN_SECONDS[run.job.turns]
        if used_up or (hurry and run.seconds > TURN_SECONDS[0]):
            self._store.release(run.job, turns=int(used_up))
            run.over.set()
            log.info("Too long for the express lane; queued again", extra={"job": run.job.name})

    def _reserve(self, express: bool = False) -> _Slot | None:
        with self._lock:
            if express:
                free = all(_holds_a_long_job(slot) for slot in self._slots)
            else:
                free = sum(not slot.express for slot in self._slots) < self._capacity
            if not (free and self._taking):
                return None
            self._slots.append(_Slot(express))
            return self._slots[-1]

    def _fill(self, slot: _Slot) -> bool:
        job = None
        try:
            job = self._take(slot)
            return job is not None
        finally:
            self._occupy(slot, job)

    def _take(self, slot: _Slot) -> Job | None:
        if not self._taking:
            return None
        among = list(self._accepted) if self._private and not self._alone else None
        if slot.express:
            return self._store.take_least_tried(len(TURN_SECONDS), among)
        return self._store.take_oldest(among)

    def _occupy(self, slot: _Slot, job: Job | None) -> None:
        """Run the job in the slot, or give the slot up if there is none."""
        if job is None:
            with self._lock:
                self._slots.remove(slot)
            return
        slot.run = Run(job, self._resources)
        if self._closed:
            slot.run.over.set()
            self._store.release(job)
        else:
            threading.Thread(target=self._work, args=[slot], name=job.name, daemon=True).start()

    def _work(self, slot: _Slot) -> None:
        assert slot.run
        run = slot.run
        try:
            with logs.job(run.job.name):
                run.execute()
            run.over.set()
            with contextlib.suppress(TallfitError):  # housekeeping will do it
                artifacts.sweep(self._resources.database, run.job.name)
        finally:
            run.over.set()
            with contextlib.suppress(TallfitError):  # `tend` will try again
                self._fill(slot)


def _holds_a_long_job(slot: _Slot) -> bool:
    return not slot.express and slot.run is not None and slot.run.seconds > LONG_SECONDS

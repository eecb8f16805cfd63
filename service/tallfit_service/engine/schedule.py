"""Running tasks a window at a time, and merging their results in a fixed tree."""

import concurrent.futures
import operator
import pkgutil
import queue
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask._expr import LLGExpr
from dask.task_spec import Task, TaskRef
from distributed import Future, KilledWorker
from distributed.client import done_callback
from distributed.protocol.pickle import dumps

from tallfit_service.engine import version
from tallfit_service.engine.cluster import Cluster
from tallfit_service.errors import ResourceExhausted, TallfitError, Unavailable

FAN_IN = 4
STALL_SECONDS = 60  # to wait with no worker, or with a task on a paused one
_WAIT_SECONDS = 0.05
# Named as text: a worker without tallfit must be able to read its task, in order to fail it.
_CALL = Task(None, pkgutil.resolve_name, f"{version.__name__}:call")

type Key = tuple[str, int]


@dataclass(eq=False)
class Handle:
    """The result of a task, which its worker keeps for as long as this lives."""

    key: Key
    then: Callable[[], None] | None
    future: Future[Any] | None = None  # once it is sent


@dataclass(frozen=True)
class _Unsent:
    handle: Handle
    task: Task
    inputs: list[Handle]  # kept alive until the scheduler knows that they are needed
    priority: int
    workers: Sequence[str]


class Schedule:
    """The tasks of one pass. Leaving the `with` block cancels those that have not finished.

    Tasks are sent together, when there is something to wait for: each message costs the scheduler
    several times what each task in it does.
    """

    def __init__(self, cluster: Cluster, check: Callable[[], None]) -> None:
        self.name = uuid.uuid4().hex
        self._session, self._check = cluster.session(), check
        self._unsent: list[_Unsent] = []
        self._running: dict[object, Handle] = {}
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._submitted = 0
        self._moving = time.monotonic()  # when nothing was last seen to hold the pass up

    def __enter__(self) -> Schedule:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        session = self._session
        sent = [handle.future for handle in self._running.values() if handle.future]
        if sent and session.alive:
            session.start(session.client.cancel(sent, asynchronous=True))
        self._running.clear()
        self._unsent.clear()
        if not isinstance(error, Exception) or isinstance(error, TallfitError):
            return
        # A cancelled future is Dask's doing, and not the user's.
        if not session.alive or isinstance(error, concurrent.futures.CancelledError):
            raise _scheduler_lost() from None
        if isinstance(error, MemoryError):
            message = f"The job's statistics do not fit in a worker's memory. {error}"
            raise ResourceExhausted(message, "WORKER_MEMORY") from None
        session.diagnose()
        if isinstance(error, KilledWorker):
            message = "A task killed every worker that it ran on, most likely for want of memory."
            raise Unavailable(message, "WORKER_LOST") from None

    def submit(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        then: Callable[[], None] | None = None,
        priority: int = 0,
        workers: Sequence[str] = (),
    ) -> Handle:
        """Call a function on a worker, one of `workers` if it can, and `then` here once it ends.

        An argument that is a Handle stands for its result. A task with no priority is taken to
        read data, so it waits at the scheduler for whichever worker is free; one with a priority
        goes to where its inputs are.
        """
        self._submitted += 1
        handle = Handle((f"{function.__name__}-{self.name}", self._submitted), then)
        inputs = {slot: item for slot, item in enumerate(arguments) if isinstance(item, Handle)}
        plain = [None if slot in inputs else item for slot, item in enumerate(arguments)]
        task = Task(
            handle.key,
            operator.call,
            _CALL,
            version.VERSION,
            dumps((function, plain, list(inputs))),  # as bytes, which the scheduler only passes on
            *(TaskRef(item.key) for item in inputs.values()),
            _data_producer=not priority,
        )
        # The first tasks of a pass go ahead of the later ones of others, so that a small job waits
        # for a free thread, and not for a large job's whole window.
        rank = 2 * priority + (self._submitted <= 2 * self._session.threads)
        self._unsent.append(_Unsent(handle, task, list(inputs.values()), rank, workers))
        self._running[handle.key] = handle
        return handle

    def make_room(self) -> None:
        """Wait until the window, which follows the cluster's size, has room for more tasks."""
        threads = self._session.threads
        if len(self._running) > (window := 3 * threads + 2):
            self.drain(window - threads)

    def drain(self, leave: int = 0) -> None:
        """Wait until at most `leave` tasks are unfinished; raise the first failure."""
        while len(self._running) > leave or not self._finished.empty():
            self._send()
            self._watch()
            try:
                future = self._finished.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                continue
            if future.status == "error":
                raise future.exception()
            if future.status == "cancelled":
                raise _scheduler_lost()
            if then := self._running.pop(future.key).then:
                then()

    def result(self, handle: Handle) -> Any:
        return self.results([handle])[0]

    def results(self, handles: Sequence[Handle]) -> list[Any]:
        self.drain()
        futures = [handle.future for handle in handles]
        # This too can take long: a result that is lost with its worker is computed again.
        gathering = self._session.start(self._session.client.gather(futures, asynchronous=True))
        try:
            while not concurrent.futures.wait([gathering], _WAIT_SECONDS).done:
                self._watch()
            return gathering.result()
        finally:
            gathering.cancel()

    def _send(self) -> None:
        batch = {unsent.handle.key: unsent for unsent in self._unsent}
        if not batch:
            return
        self._unsent = []
        # The scheduler calls these for each key.
        placing: dict[str, Any] = {"priority": {k: u.priority for k, u in batch.items()}.get}
        if any(unsent.workers for unsent in batch.values()):
            placing["workers"] = {key: list(u.workers) for key, u in batch.items()}.get
            placing["allow_other_workers"] = True
        tasks = {key: unsent.task for key, unsent in batch.items()}
        graph = LLGExpr(tasks, _determ_token=self.name)  # or Dask pickles it all to make a name
        with dask.annotate(**placing):
            futures = self._session.client.get(graph, list(tasks), sync=False, fifo_timeout=0)
        for future in futures:
            batch[future.key].handle.future = future
            self._session.start(done_callback(future, self._finished.put))

    def _watch(self) -> None:
        """Raise if the job is cancelled, or if the cluster will not finish the pass."""
        self._check()
        session, now = self._session, time.monotonic()
        if not session.alive:
            raise _scheduler_lost()
        session.check_workers()
        if session.threads and not any(self.name in key[0] for key in session.stuck):
            self._moving = now
        elif now > self._moving + STALL_SECONDS:
            if not session.paused:
                message = f"The Dask cluster has had no worker for {STALL_SECONDS} s."
                raise Unavailable(message, "NO_WORKERS")
            message = (
                f"The Dask worker {session.paused[0]} has been paused for {STALL_SECONDS} s, for "
                "want of memory. Give the workers more memory or fewer threads."
            )
            raise Unavailable(message, "WORKERS_PAUSED")


def _scheduler_lost() -> Unavailable:
    return Unavailable("The Dask scheduler was lost.", "NO_SCHEDULER")


class Tree:
    """Merges neighbours in the order given, so that rounding does not depend on timing.

    Results are let go once merged: at most a few per level are held.
    """

    def __init__(self, merge: Callable[..., Handle], fan_in: int = FAN_IN) -> None:
        self._merge, self._fan_in = merge, fan_in
        self._levels: list[list[Handle]] = []

    def push(self, handle: Handle, depth: int = 0) -> None:
        if depth == len(self._levels):
            self._levels.append([])
        self._levels[depth].append(handle)
        if len(self._levels[depth]) == self._fan_in:
            merged, self._levels[depth] = self._merge(*self._levels[depth]), []
            self.push(merged, depth + 1)

    def root(self) -> Handle:
        rest = [handle for level in reversed(self._levels) for handle in level]
        self._levels = []
        while len(rest) > 1:
            rest[-self._fan_in :] = [self._merge(*rest[-self._fan_in :])]
        return rest[0]

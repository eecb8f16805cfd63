"""Running tasks a window at a time, and merging their results in a fixed tree."""

import queue
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from distributed import Future, KilledWorker

from tallfit_service.engine.cluster import Cluster
from tallfit_service.errors import Unavailable

FAN_IN = 4
NO_WORKER_SECONDS = 60
_WAIT_SECONDS = 0.05


class Schedule:
    """The futures of one pass. Leaving the `with` block cancels those that have not finished."""

    def __init__(self, cluster: Cluster, check: Callable[[], None]) -> None:
        self.name = uuid.uuid4().hex
        self._cluster, self._client, self._check = cluster, cluster.client(), check
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._running: dict[Future[Any], Callable[[], None] | None] = {}
        self._submitted = 0

    def __enter__(self) -> "Schedule":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._running and self._client.status == "running":
            self._client.cancel(list(self._running))
        if isinstance(error, KilledWorker):
            message = "A task killed every worker that it ran on, most likely for want of memory."
            raise Unavailable(message, "WORKER_LOST") from None
        if isinstance(error, CancelledError):  # by Dask, not by the user
            raise Unavailable("The Dask scheduler was lost.", "NO_SCHEDULER") from None

    def submit(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        then: Callable[[], None] | None = None,
        **placement: Any,
    ) -> Future[Any]:
        self._submitted += 1
        key = (f"{function.__name__}-{self.name}", self._submitted)
        future = self._client.submit(function, *arguments, key=key, **placement)
        self._running[future] = then
        future.add_done_callback(self._finished.put)
        return future

    def drain(self, leave: int = 0) -> None:
        """Wait until at most `leave` tasks are unfinished; raise the first failure."""
        staffed = looked = time.monotonic()
        while len(self._running) > leave:
            self._check()
            try:
                future = self._finished.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                if (now := time.monotonic()) > looked + 2:
                    looked = now
                    staffed = now if self._cluster.threads() else staffed
                    if now > staffed + NO_WORKER_SECONDS:
                        message = f"The Dask cluster has had no worker for {NO_WORKER_SECONDS} s."
                        raise Unavailable(message, "NO_WORKERS") from None
                continue
            if future.status != "finished":
                future.result()
            if then := self._running.pop(future):
                then()

    def result(self, future: Future[Any]) -> Any:
        self.drain()
        return future.result()


class Tree:
    """Merges neighbours in the order given, so that rounding does not depend on timing.

    Results are let go once merged: at most a few per level are held.
    """

    def __init__(self, merge: Callable[..., Future[Any]]) -> None:
        self._merge = merge
        self._levels: list[list[Future[Any]]] = []

    def push(self, future: Future[Any], depth: int = 0) -> None:
        if depth == len(self._levels):
            self._levels.append([])
        self._levels[depth].append(future)
        if len(self._levels[depth]) == FAN_IN:
            merged, self._levels[depth] = self._merge(*self._levels[depth]), []
            self.push(merged, depth + 1)

    def root(self) -> Future[Any]:
        rest = [future for level in reversed(self._levels) for future in level]
        self._levels = []
        return rest[0] if len(rest) == 1 else self._merge(*rest)

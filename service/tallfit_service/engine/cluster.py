"""The Dask cluster that fits run on: an existing one, or one inside this process."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.http.routing import RoutingApplication
from distributed.system import MEMORY_LIMIT

from tallfit_service.engine.process import tune_process
from tallfit_service.engine.tasks import PROGRESS_TOPIC
from tallfit_service.errors import Unavailable

CONNECT_SECONDS = 10
_HELD_BYTES = 600 << 20
# Dask's logs of recent messages hold their payloads, and so every pass's levels and coefficients.
_CONFIG = {"distributed.admin.low-level-log-length": 0}
_EMBEDDED_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Only results count towards the limit, and go to disk past it: the process is the server's too.
    "distributed.worker.memory.target": 1.0,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,  # samples stacks while holding the GIL
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
}


class _NoHttp:
    """Dask serves HTTP even without a dashboard, to anyone on the machine."""

    def start_http_server(self, *args: Any, **options: Any) -> None:
        self.http_application = RoutingApplication([])


class _Scheduler(_NoHttp, Scheduler):
    pass


class _Worker(_NoHttp, Worker):
    pass


class Cluster:
    """Connects on first use, and again after the scheduler was lost."""

    local_memory = MEMORY_LIMIT  # of this machine or its container
    local_threads = CPU_COUNT

    def __init__(self, scheduler: str | None = None, workers: int | None = None) -> None:
        self._address, self._workers = scheduler, workers or CPU_COUNT
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._embedded: SpecCluster | None = None
        self.listeners: dict[str, Callable[[int, int], None]] = {}  # by pass; gets task and rows

    def start(self) -> None:
        self.client()

    def client(self) -> Client:
        with self._lock:
            if self._client is None or self._client.status not in ("running", "connecting"):
                tune_process()
                dask.config.set(_CONFIG)
                self._client = self._connect()
                self._client.subscribe_topic(PROGRESS_TOPIC, self._on_progress)
            return self._client

    def threads(self) -> int:
        """Return how many tasks can run at once; 0 while there is no worker."""
        return sum(self.client().nthreads().values()) if self._address else self._workers

    def on_each_worker(self, function: Callable[[], None]) -> None:
        """For tidying up, so a worker or scheduler that has gone is no failure."""
        if self._address is None:
            function()
        elif self._client and self._client.status == "running":
            with suppress(OSError):
                self._client.run(function, on_error="ignore")

    def close(self) -> None:
        with self._lock:
            for part in (self._client, self._embedded):
                if part is not None:
                    part.close()
            self._client = self._embedded = None

    def _connect(self) -> Client:
        if self._address is None:
            self._embedded = self._embedded or self._embed()
            return Client(self._embedded, set_as_default=False)
        try:
            return Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            message = f"Cannot reach the Dask scheduler at {self._address}: {error}"
            raise Unavailable(message, "NO_SCHEDULER") from None

    def _embed(self) -> SpecCluster:
        """Workers are threads: the kernels release the GIL, and no socket is opened.

        Whoever can reach a Dask port can run code as its owner.
        """
        dask.config.set(_EMBEDDED_CONFIG)
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # jobs report their failures
        worker = {"nthreads": self._workers, "memory_limit": _HELD_BYTES, "protocol": "inproc://"}
        return SpecCluster(
            scheduler={"cls": _Scheduler, "options": {"protocol": "inproc://", "dashboard": False}},
            workers={0: {"cls": _Worker, "options": worker}},
        )

    def _on_progress(self, event: tuple[float, tuple[str, int, int]]) -> None:
        name, task, rows = event[1]
        if listener := self.listeners.get(name):
            listener(task, rows)

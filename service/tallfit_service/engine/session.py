"""One connection to a Dask scheduler, and what is known of its workers."""

import asyncio
import math
import pkgutil
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast

from distributed import Client

from tallfit_service import metrics
from tallfit_service.engine import version
from tallfit_service.engine.tls_errors import isolate_tls_errors

SILENT_SECONDS = 45  # after which a scheduler counts as lost
_CENSUS_SECONDS = 1
_ASK_SECONDS = 15
# By the standard library alone, so that a process without tallfit can answer.
_ASK_VERSION = pkgutil.resolve_name, f"{version.__name__}:VERSION"


class Session:
    """Ends for good with its connection: Dask would reconnect, but without our futures."""

    def __init__(self, client: Client, threads: int = 0) -> None:
        self.client, self._stream = client, client.scheduler_comm
        self.loop: asyncio.AbstractEventLoop = cast(Any, client.loop).asyncio_loop
        self.threads = threads  # of the workers that take tasks
        self.paused: list[str] = []  # the other workers
        self.stuck: set[Any] = set()  # the keys of the tasks given to those
        self._versions: dict[str, object] = {}  # by worker; None until it answers
        self._heard = math.inf  # when the workers were last counted

    @property
    def alive(self) -> bool:
        connected = self.client.status == "running" and self.client.scheduler_comm is self._stream
        return connected and time.monotonic() < self._heard + SILENT_SECONDS

    def start[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def follow(self) -> None:
        """Check the scheduler's version, count the workers, and keep counting them."""
        try:
            found = self.client.run_on_scheduler(*_ASK_VERSION, callback_timeout=_ASK_SECONDS)
        except ImportError as error:
            found = error
        if found != version.VERSION:
            raise version.mismatch("The Dask scheduler", found, version.VERSION)
        # For a stock scheduler; `_ask_versions` sees to stock workers.
        self.client.run_on_scheduler(isolate_tls_errors, callback_timeout=_ASK_SECONDS)
        self.client.sync(self._count, callback_timeout=_ASK_SECONDS)
        self.start(self._keep_counting())

    def check_workers(self) -> None:
        """Raise if a worker is known to run other code."""
        for address, found in list(self._versions.items()):
            if found is not None and found != version.VERSION:
                raise version.mismatch(f"The Dask worker {address}", found, version.VERSION)

    def diagnose(self) -> None:
        """As `check_workers`, after asking any that joined since the last count."""
        with suppress(OSError):
            self.client.sync(self._ask_versions, None)
        self.check_workers()

    def broadcast(self, function: Callable[[], None], workers: list[str] | None = None) -> None:
        """Run something on each worker, without waiting for any: one may have hung."""
        self.start(self.client.run(function, workers=workers, on_error="ignore", asynchronous=True))

    def close(self) -> None:
        with suppress(OSError):
            self.client.close(timeout=2)

    async def _keep_counting(self) -> None:
        while self.alive:
            await asyncio.sleep(_CENSUS_SECONDS)
            with suppress(OSError):
                await asyncio.wait_for(self._count(), SILENT_SECONDS)
        metrics.WORKERS.set(0)

    async def _count(self) -> None:
        if (scheduler := self.client.scheduler) is None:
            return
        everyone, running = await scheduler.ncores(), await scheduler.ncores_running()
        paused = sorted(everyone.keys() - running.keys())
        given = await scheduler.processing() if paused else {}
        self.threads, self.paused = sum(running.values()), paused
        self.stuck = {key for address in paused for key in given.get(address, ())}
        if joined := sorted(everyone.keys() - self._versions.keys()):
            self.start(self._ask_versions(joined))
        self._versions = {address: self._versions.get(address) for address in everyone}
        self._heard = time.monotonic()
        metrics.WORKERS.set(len(everyone))

    async def _ask_versions(self, workers: list[str] | None) -> None:
        """Each task checks too, but a worker that cannot unpickle a task's inputs never runs it."""
        asking = self.client.run(
            *_ASK_VERSION, workers=workers, on_error="return", asynchronous=True
        )
        for address, found in (await asyncio.wait_for(asking, SILENT_SECONDS)).items():
            if isinstance(found, str | ImportError):
                self._versions[address] = found
            if found == version.VERSION:
                self.broadcast(isolate_tls_errors, [address])

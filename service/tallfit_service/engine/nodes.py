"""Dask's scheduler and worker as tallfit runs them: in processes of their own, or in the server."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from distributed import Nanny, Security, Status
from distributed.comm import connect
from distributed.http.routing import RoutingApplication
from distributed.stealing import WorkStealing
from distributed.system import MEMORY_LIMIT
from tornado import web
from tornado.ioloop import PeriodicCallback

from tallfit_service.engine.link import Link, host_and_port
from tallfit_service.engine.tls_errors import isolate_tls_errors
from tallfit_service.errors import Unavailable

_DEFAULTS = {
    # Dask's logs of recent messages hold their payloads: every pass's levels and coefficients.
    "distributed.admin.low-level-log-length": 0,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # Its watch on itself would take the GIL a hundred times a second, in an idle server too.
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.log-length": 10,
    "distributed.admin.tick.interval": "1s",
    "distributed.diagnostics.computations.max-history": 0,
    "distributed.diagnostics.erred-tasks.max-history": 0,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.worker-ttl": "60s",  # no kernel holds the GIL, so silence means death
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,  # samples stacks while holding the GIL
}
PAUSED_SECONDS = 20  # after which a worker restarts: only that frees memory which no result holds
_NANNY_BYTES = 96 << 20  # of the container's memory
_CODE_BYTES, _THREAD_BYTES = 400 << 20, 100 << 20  # what a worker needs, besides statistics
_CONNECT_SECONDS = 5

log = logging.getLogger(__name__)


@cache
def configure_dask() -> None:
    """As defaults, so that an operator's DASK_ variables still count."""
    nested: dict[str, Any] = {}
    dask.config.set(_DEFAULTS, config=nested)
    dask.config.update_defaults(nested)
    isolate_tls_errors()


class _NoHttp:
    """Dask serves HTTP even without a dashboard, to anyone who asks."""

    def start_http_server(self, *args: Any, **options: Any) -> None:
        self.http_application = RoutingApplication([])


class _NoSpans:
    """Dask's own extension keeps a record of every pass for ever. Stock workers report to it."""

    def __init__(self, scheduler: distributed.Scheduler) -> None:
        pass

    def observe_tasks(self, *args: Any, **options: Any) -> dict[Any, Any]:
        return {}

    def heartbeat(self, *args: Any) -> None:
        pass


class Scheduler(_NoHttp, distributed.Scheduler):
    def __init__(self, *, stealing: bool = True, **options: Any) -> None:
        extensions = {"spans": _NoSpans, **({"stealing": WorkStealing} if stealing else {})}
        super().__init__(extensions=extensions, dashboard=False, **options)


class Worker(_NoHttp, distributed.Worker):
    pass


class _ChildWorker(Worker):
    """Runs under a nanny, which kills it at the memory limit and starts another when it dies."""

    def __init__(self, *args: Any, configure_logs: Callable[[], None], **options: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the nanny
        _log_through(configure_logs)
        isolate_tls_errors()
        # Loaded before the worker joins, and not by the nanny.
        from tallfit_service.engine import tasks, version  # noqa: F401

        super().__init__(*args, **options)
        self._last_running = time.monotonic()
        self.periodic_callbacks["unpause"] = PeriodicCallback(self._restart_if_stuck, 1000)

    async def _restart_if_stuck(self) -> None:
        if self.status != Status.paused or self.state.executing_count:
            self._last_running = time.monotonic()
        elif time.monotonic() > self._last_running + PAUSED_SECONDS:
            log.warning("Restarting, after %d s paused for want of memory", PAUSED_SECONDS)
            await self.close(nanny=False, reason="paused")


async def run_scheduler(
    listen: Link, health: tuple[str, int] | None, configure_logs: Callable[[], None]
) -> None:
    stop = _prepare(configure_logs)
    security = Security(**listen.security("scheduler"))
    scheduler = Scheduler(host=listen.address, security=security)
    try:
        await scheduler
    except RuntimeError as error:
        raise _cannot_listen(listen.address, error) from None
    _serve_health(health, lambda: scheduler.status == Status.running)
    gc.freeze()
    gc.set_threshold(20_000)  # it makes many small objects, and hardly any cycles
    log.info("Listening on %s", replace(listen, port=scheduler.port).address)
    await _either(stop, scheduler)
    await scheduler.close(reason="stopped")


async def run_worker(
    scheduler: Link,
    listen: str,
    health: tuple[str, int] | None,
    configure_logs: Callable[[], None],
    *,
    threads: int | None,
    memory_limit: int | None,
    drain_seconds: float,
) -> None:
    """Work for whichever scheduler is at that address, until SIGTERM or SIGINT."""
    given, port = host_and_port(listen)
    host = None if given in ("0.0.0.0", "::") else Link(given, port, scheduler.tls).host
    memory_limit = memory_limit or MEMORY_LIMIT - _NANNY_BYTES
    threads = threads or min(CPU_COUNT, max((memory_limit - _CODE_BYTES) // _THREAD_BYTES, 1))
    stop = _prepare(configure_logs)
    nanny: Nanny | None = None
    _serve_health(health, lambda: bool(nanny and nanny.status == Status.running))
    while route := await _await_scheduler(scheduler, stop):
        ports = _free(host or route, port), _free(host or route, port and port + 1)
        nanny = Nanny(
            scheduler.address,
            host=host or route,
            worker_port=ports[0],
            port=ports[1],
            security=Security(**scheduler.security("worker")),
            nthreads=threads,
            memory_limit=memory_limit,
            reconnect=False,
            worker_class=_ChildWorker,
            configure_logs=configure_logs,
        )
        try:
            await nanny
        except RuntimeError as error:
            log.warning("Could not join %s: %s", scheduler.address, error.__cause__ or error)
            continue
        log.info("Joined %s as %s", scheduler.address, nanny.worker_address)
        await _either(stop, nanny)
        if nanny.status == Status.running:
            await _retire(nanny, drain_seconds)
        await nanny.close(reason="stopped")


def _prepare(configure_logs: Callable[[], None]) -> asyncio.Event:
    _log_through(configure_logs)
    configure_dask()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _log_through(configure_logs: Callable[[], None]) -> None:
    configure_logs()
    for name in ("distributed", "tornado", "tornado.application"):
        logger = logging.getLogger(name)
        logger.handlers.clear()
        logger.propagate = True
    logging.getLogger("distributed").setLevel(logging.WARNING)


async def _await_scheduler(scheduler: Link, stop: asyncio.Event) -> str | None:
    """Return this machine's address as the scheduler sees it, or None once told to stop."""
    arguments = Security(**scheduler.security("worker")).get_connection_args("worker")
    while not stop.is_set():
        try:
            comm = await connect(scheduler.address, _CONNECT_SECONDS, **arguments)
        except OSError as error:
            log.warning("Waiting for %s: %s", scheduler.address, error.__cause__ or error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
        else:
            host = Link.parse(comm.local_address, scheduler.tls).host
            await comm.close()
            return host
    return None


def _free(host: str, port: int) -> int:
    """A port in use is final, unlike the other faults that can stop a worker from joining."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise _cannot_listen(f"{host}:{port}", error) from None
    return port


async def _retire(nanny: Nanny, seconds: float) -> None:
    """Hand the worker's results to the others, so that none is computed again."""
    log.info("Leaving the cluster")
    leaving = nanny.scheduler.retire_workers(workers=[nanny.worker_address], close_workers=True)
    with suppress(OSError):  # which includes running out of time
        await asyncio.wait_for(leaving, seconds)


async def _either(stop: asyncio.Event, node: Scheduler | Nanny) -> None:
    waits = [asyncio.create_task(stop.wait()), asyncio.create_task(node.finished())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


class _Probe(web.RequestHandler):
    def initialize(self, holds: Callable[[], bool]) -> None:
        self._holds = holds

    def get(self) -> None:
        self.set_status(200 if self._holds() else 503)


def _serve_health(address: tuple[str, int] | None, ready: Callable[[], bool]) -> None:
    if address:
        probes = {"/liveness": lambda: True, "/readiness": ready}
        routes = [web.url(path, _Probe, {"holds": holds}) for path, holds in probes.items()]
        try:
            web.Application(list(routes)).listen(address[1], address[0], max_body_size=0)
        except OSError as error:
            raise _cannot_listen("{}:{}".format(*address), error) from None


def _cannot_listen(where: str, error: Exception) -> Unavailable:
    return Unavailable(f"Cannot listen on {where}: {error.__cause__ or error}.", "CANNOT_LISTEN")

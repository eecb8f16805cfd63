"""The processes that share a port to answer calls, so that no job shares their GIL.

Each says "ready" on stdout, and then writes a line whenever it has changed a job. It stops when
its stdin closes, which happens however the parent ends.
"""

import contextlib
import functools
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tallfit_service import metrics
from tallfit_service.engine.link import host_and_port
from tallfit_service.errors import Unavailable
from tallfit_service.rpc.guard import Handler
from tallfit_service.rpc.server import address_in_use

RESTART_SECONDS = 1

log = logging.getLogger(__name__)


class Processes:
    """Stands in for a Server. A process that dies is replaced."""

    def __init__(
        self, address: str, count: int, arguments: Sequence[str], nudge: Callable[[], None]
    ) -> None:
        self._reservation = _reserve(address)
        self.address = f"{address.rpartition(':')[0]}:{self._reservation.getsockname()[1]}"
        module = [sys.executable, "-P", "-m", __package__]
        self._command = [*module, "answer", *arguments, "--listen", self.address]
        self._nudge, self._stopping, self._lock = nudge, threading.Event(), threading.Lock()
        self._children = [self._spawn() for _ in range(count)]
        for slot, child in enumerate(self._children):
            assert child.stdout
            if (answer := child.stdout.readline().decode(errors="replace").strip()) != "ready":
                raise Unavailable(f"A process did not start. {answer}", "SERVICE_NOT_STARTED")
            threading.Thread(target=self._supervise, args=[slot], daemon=True).start()

    def stop(self, seconds: float) -> threading.Event:
        """The event is set once they have all ended."""
        with self._lock:
            self._stopping.set()
        for child in self._children:
            with contextlib.suppress(BrokenPipeError):
                assert child.stdin
                child.stdin.write(f"{seconds}\n".encode())
                child.stdin.close()
        ended = threading.Event()

        def wait() -> None:
            for child in self._children:
                child.wait()
            ended.set()

        threading.Thread(target=wait, daemon=True).start()
        return ended

    def _spawn(self) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE  # and a session of its own, as Ctrl-C is the parent's to act on
        return subprocess.Popen(self._command, stdin=pipe, stdout=pipe, start_new_session=True)

    def _supervise(self, slot: int) -> None:
        while True:
            child = self._children[slot]
            for line in child.stdout or ():
                if (said := line.decode(errors="replace").strip()) not in ("", "ready"):
                    log.error("Process %d did not start. %s", child.pid, said)
                self._nudge()
            status = child.wait()
            metrics.forget(child.pid)
            if self._stopping.wait(RESTART_SECONDS):
                return
            log.error("Process %d ended with status %d; starting another", child.pid, status)
            with self._lock:
                if not self._stopping.is_set():
                    self._children[slot] = self._spawn()


def announce_jobs(servicers: Iterable[object], pipe: int) -> None:
    """Have a child's handlers tell the parent at once of a job to start or to stop."""
    os.set_blocking(pipe, False)

    def announced(handler: Handler, request: Any, context: Any) -> Any:
        reply = handler(request, context)
        with contextlib.suppress(OSError):  # the parent also looks every second
            os.write(pipe, b"\n")
        return reply

    for servicer in servicers:
        for name in dir(servicer):
            if name.startswith(("Submit", "Cancel")):
                setattr(servicer, name, functools.partial(announced, getattr(servicer, name)))


def _reserve(address: str) -> socket.socket:
    """Hold the port without listening. It is shared only once bound, so no stranger has it."""
    try:
        family, *_, place = socket.getaddrinfo(*host_and_port(address), type=socket.SOCK_STREAM)[0]
        holder = socket.socket(family)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(place)
    except OSError:
        raise address_in_use(address) from None
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder

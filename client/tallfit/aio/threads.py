"""Runs the blocking client on threads, where cancelling a task is as pressing Ctrl-C.

So both clients have one implementation, and no Arrow conversion or plot holds up the event loop.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tallfit.connection import Connection
from tallfit.errors import FailedPrecondition, TallfitError

# Threads start as they are needed. Those that wait for jobs must not keep a prediction waiting.
_CALLS = ThreadPoolExecutor(32, "tallfit-call")
_WAITS = ThreadPoolExecutor(4096, "tallfit-wait")
_CLEANUP_SECONDS = 10

_OPERATION = contextvars.ContextVar["Operation"]("operation")


class _Interrupt(KeyboardInterrupt):
    pass


class Operation:
    """Blocking work for one task. If it `waits` for a job, its cleanup is awaited too."""

    def __init__(self, waits: bool = False) -> None:
        self._waits, self._lock = waits, threading.Lock()
        self._interrupted = False
        self._stream: Any = None  # the newest, as an operation reads one at a time

    async def run[T](self, work: Callable[[], T]) -> T:
        context = contextvars.copy_context()
        context.run(_OPERATION.set, self)
        future = (_WAITS if self._waits else _CALLS).submit(context.run, _quietly, work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.interrupt()
            if self._waits:  # else the client might close before the job is cancelled
                with contextlib.suppress(TallfitError, TimeoutError):
                    await asyncio.wait_for(asyncio.wrap_future(future), _CLEANUP_SECONDS)
            raise

    def interrupt(self) -> None:
        with self._lock:
            self._interrupted = True
            if self._stream is not None:
                self._stream.cancel()

    def check(self) -> None:
        """Raise once, so that the handlers can still call the server."""
        with self._lock:
            interrupted, self._interrupted = self._interrupted, False
        if interrupted:
            raise _Interrupt

    def hold[T](self, stream: T) -> T:
        with self._lock:
            self._stream = stream
            if self._interrupted:
                self._stream.cancel()
        return stream


class Interruptible:
    """A Connection that looks for an interrupt before each attempt, and never blocks the loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def call(self, method: Any, request: Any) -> Any:
        operation = _current()

        def attempt(*arguments: Any, **keywords: Any) -> Any:
            operation.check()
            return method(*arguments, **keywords)

        return self._connection.call(attempt, request)

    def stream(self, method: Any, request: Any, timeout: float | None = None) -> Iterator[Any]:
        operation = _current()

        def attempt(*arguments: Any, **keywords: Any) -> Any:
            operation.check()
            return operation.hold(method(*arguments, **keywords))

        try:
            yield from self._connection.stream(attempt, request, timeout)
        except TallfitError:
            operation.check()
            raise


def _current() -> Operation:
    if (operation := _OPERATION.get(None)) is None:
        message = (
            "Reading this would block the event loop. First `await model.load()`; "
            "for a step's coefficients, `await model.table(step=...)`."
        )
        raise FailedPrecondition(message, "NOT_LOADED")
    return operation


def _quietly(work: Callable[[], Any]) -> Any:
    with contextlib.suppress(_Interrupt):  # its task has CancelledError in place of a result
        return work()

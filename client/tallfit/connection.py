"""A channel to one server, whose calls raise TallfitError and outlast a restart."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from tallfit import errors
from tallfit.embedded import EmbeddedService
from tallfit.endpoint import Endpoint
from tallfit.retry import Retries, is_repeatable
from tallfit.v1 import data_pb2_grpc, jobs_pb2, jobs_pb2_grpc, models_pb2_grpc, predictions_pb2_grpc

RESUME_SECONDS = 0.1


class Connection:
    """Keeps an embedded `service` alive for as long as any client, job or model needs it.

    `credentials` are those of an Endpoint.
    """

    def __init__(
        self,
        address: str,
        service: EmbeddedService | None = None,
        *,
        reconnect_seconds: float | None = None,
        **credentials: Any,
    ) -> None:
        self.address, self._service, self._closed = address, service, False
        self.endpoint = Endpoint.private(address) if service else Endpoint(address, **credentials)
        self.retries = Retries(0 if service else reconnect_seconds)  # nothing restarts a service
        self._channel = self.endpoint.channel()
        self.data = data_pb2_grpc.DataServiceStub(self._channel)
        self.jobs = jobs_pb2_grpc.JobServiceStub(self._channel)
        self.models = models_pb2_grpc.ModelServiceStub(self._channel)
        self.predictions = predictions_pb2_grpc.PredictionServiceStub(self._channel)

    def call(self, method: Any, request: Any) -> Any:
        """`request` is a message, or an iterator of them, which is sent only once."""

        def once() -> Any:
            self._check_open()
            try:
                reply = method(request, metadata=self.endpoint.metadata)
            except grpc.RpcError as error:
                raise self._translate(error) from None
            self.retries.answered = True
            return reply

        if isinstance(request, Iterator):
            return once()
        return self.repeat(once, request)

    def stream(self, method: Any, request: Any, timeout: float | None = None) -> Iterator[Any]:
        """A watch resumes whenever it breaks; another stream, only before its first reply."""
        if isinstance(request, Iterator):
            yield from self._replies(method, request, timeout)
            return
        deadline = None if timeout is None else time.monotonic() + timeout

        def left() -> float | None:
            return None if deadline is None else max(deadline - time.monotonic(), 0)

        def begin() -> tuple[Any, Iterator[Any]]:
            replies = self._replies(method, request, left())
            return next(replies, None), replies

        while True:
            try:
                first, replies = self.repeat(begin, request, left())
            except errors.Unavailable as error:
                if left() == 0:
                    raise errors.DeadlineExceeded(str(error)) from None
                raise
            try:
                if first is not None:
                    yield first
                    yield from replies
                return
            except errors.Unavailable:
                if not (isinstance(request, jobs_pb2.WatchJobRequest) and self.retries.seconds):
                    raise
            time.sleep(RESUME_SECONDS)

    def pages(self, method: Any, request: Any, field: str) -> Iterator[Any]:
        while True:
            page = self.call(method, request)
            yield from getattr(page, field)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def repeat[T](
        self, action: Callable[[], T], request: Any = None, seconds: float | None = None
    ) -> T:
        """Do `action`, and again while the server is away, for `seconds` at most.

        Give the `request` that it sends, unless it is known to be safe to repeat.
        """
        try:
            return action()  # spares the usual call the cost of tenacity
        except errors.Unavailable as error:
            repeatable = request is None or is_repeatable(request)
            if not (self.retries.seconds and self.retries.allow(error, repeatable)):
                raise
        import tenacity

        return tenacity.Retrying(**self.retries.policy(repeatable, seconds))(action)

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        if self._service:
            self._service.stop()

    def _replies(self, method: Any, request: Any, timeout: float | None) -> Iterator[Any]:
        self._check_open()
        replies = method(request, timeout=timeout, metadata=self.endpoint.metadata)
        try:
            for reply in replies:
                self.retries.answered = True
                yield reply
        except grpc.RpcError as error:
            raise self._translate(error) from None
        finally:
            replies.cancel()

    def _check_open(self) -> None:
        if self._closed:
            raise errors.FailedPrecondition("The client is closed.", "CLIENT_CLOSED")

    def _translate(self, error: grpc.RpcError) -> errors.TallfitError:
        self._check_open()
        return self.endpoint.translate(error)

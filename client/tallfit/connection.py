"""A channel to one server, whose calls raise TallfitError."""

from collections.abc import Iterator
from typing import Any

import grpc

from tallfit import errors
from tallfit.embedded import EmbeddedService
from tallfit.v1 import jobs_pb2_grpc, models_pb2_grpc, predictions_pb2_grpc


class Connection:
    """Keeps an embedded `service` alive for as long as any client, job or model needs it."""

    def __init__(self, address: str, service: EmbeddedService | None = None) -> None:
        self.address, self._service, self._closed = address, service, False
        options = [("grpc.max_receive_message_length", -1), ("grpc.max_reconnect_backoff_ms", 2000)]
        self._channel = grpc.insecure_channel(address, options)
        self.jobs = jobs_pb2_grpc.JobServiceStub(self._channel)
        self.models = models_pb2_grpc.ModelServiceStub(self._channel)
        self.predictions = predictions_pb2_grpc.PredictionServiceStub(self._channel)

    def call(self, method: Any, request: Any) -> Any:
        self._check_open()
        try:
            return method(request)
        except grpc.RpcError as error:
            raise self._translate(error) from None

    def stream(self, method: Any, request: Any, timeout: float | None = None) -> Iterator[Any]:
        self._check_open()
        replies = method(request, timeout=timeout)
        try:
            yield from replies
        except grpc.RpcError as error:
            raise self._translate(error) from None
        finally:
            replies.cancel()

    def pages(self, method: Any, request: Any, field: str) -> Iterator[Any]:
        while True:
            page = self.call(method, request)
            yield from getattr(page, field)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        if self._service:
            self._service.stop()

    def _check_open(self) -> None:
        if self._closed:
            raise errors.FailedPrecondition("The client is closed.", "CLIENT_CLOSED")

    def _translate(self, error: Any) -> errors.TallfitError:
        from google.rpc import error_details_pb2, status_pb2

        info, message = error_details_pb2.ErrorInfo(), error.details()
        for key, value in error.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                for detail in status_pb2.Status.FromString(value).details:
                    detail.Unpack(info)  # does nothing for another type
        if error.code() == grpc.StatusCode.UNAVAILABLE and not info.reason:
            message = f"Cannot reach a tallfit server at {self.address}: {message}"
        field = info.metadata.get("field", "")
        return errors.from_code(error.code().value[0], message, info.reason, field)

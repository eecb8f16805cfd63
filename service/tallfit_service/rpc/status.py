"""The one place where errors become gRPC statuses."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from tallfit_service import errors

CODES = {
    errors.InvalidArgument.__name__: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound.__name__: grpc.StatusCode.NOT_FOUND,
    errors.FailedPrecondition.__name__: grpc.StatusCode.FAILED_PRECONDITION,
    errors.ResourceExhausted.__name__: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Aborted.__name__: grpc.StatusCode.ABORTED,
    errors.Unavailable.__name__: grpc.StatusCode.UNAVAILABLE,
    errors.Cancelled.__name__: grpc.StatusCode.CANCELLED,
}
MESSAGE_BYTES = 1500  # sent twice, once escaped, in trailers that clients cap at 8 KiB

Handler = Callable[[Any, grpc.ServicerContext], Any]

log = logging.getLogger(__name__)


def code_number(kind: str) -> int:
    return CODES.get(kind, grpc.StatusCode.INTERNAL).value[0]


def shorten(message: str) -> str:
    """Cut out the middle of a long message, as its end often holds the remedy."""
    data, half = message.encode(errors="replace"), MESSAGE_BYTES // 2
    if len(data) > MESSAGE_BYTES:
        data = data[:half] + b" ... " + data[-half:]
    return data.decode(errors="ignore")


def guard(servicer: object, service: ServiceDescriptor, streams: threading.Semaphore) -> None:
    """Wrap each handler once, where a grpc.ServerInterceptor would do so on every call."""
    for method in service.methods:
        handler = getattr(servicer, method.name)
        wrapped = _stream(handler, streams) if method.server_streaming else _unary(handler)
        setattr(servicer, method.name, wrapped)


def _unary(handler: Handler) -> Handler:
    def call(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return handler(request, context)
        except Exception as error:
            _abort(context, error)

    return call


def _stream(handler: Handler, streams: threading.Semaphore) -> Handler:
    def call(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        if not streams.acquire(blocking=False):
            message = "The server has too many open streams; try again later."
            _abort(context, errors.ResourceExhausted(message, "TOO_MANY_STREAMS"))
        try:
            yield from handler(request, context)
        except grpc.RpcError:
            return  # the client went away
        except Exception as error:
            _abort(context, error)
        finally:
            streams.release()

    return call


def _abort(context: grpc.ServicerContext, error: Exception) -> NoReturn:
    if not isinstance(error, errors.TallfitError):
        log.error("A call failed", exc_info=error)
        message = f"The call failed with an internal {type(error).__name__}; see the server's log."
        error = errors.TallfitError(message, "INTERNAL")
    status = status_pb2.Status(
        code=code_number(type(error).__name__), message=shorten(error.message)
    )
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain="tallfit")
    if error.field:
        info.metadata["field"] = error.field
        violation = {"field": error.field, "reason": error.reason}
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    status.details.add().Pack(info)
    context.abort_with_status(rpc_status.to_status(status))
    raise AssertionError("abort_with_status always raises")

"""What surrounds every handler: its role, the limit on streams, metrics, and errors as statuses."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from tallfit_service import metrics
from tallfit_service.errors import ResourceExhausted, TallfitError
from tallfit_service.rpc import decoding, status
from tallfit_service.rpc.access import ROLES, Tokens

HEALTH_CHECK = "/grpc.health.v1.Health/Check"

type Handler = Callable[[Any, grpc.ServicerContext], Any]


class Guard:
    """Wraps each handler once, where a grpc.ServerInterceptor would do so on every call."""

    def __init__(self, max_streams: int, tokens: Tokens | None) -> None:
        self._streams, self._tokens = threading.Semaphore(max_streams), tokens

    def handler(self, method: MethodDescriptor, answer: Handler) -> grpc.RpcMethodHandler:
        wrap = _unary
        if method.server_streaming:
            wrap = self._replies
        elif method.client_streaming:
            wrap = self._upload
        sides = (method.client_streaming, method.server_streaming)
        shape = "_".join("stream" if streams else "unary" for streams in sides)
        return getattr(grpc, f"{shape}_rpc_method_handler")(
            wrap(method.name, _parsing(method, answer)),
            response_serializer=GetMessageClass(method.output_type).SerializeToString,
        )

    def _replies(self, name: str, answer: Handler) -> Handler:
        def call(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._stream(name, context):
                for reply in answer(request, context):
                    if self._tokens:  # a stream must not outlive its token
                        self._tokens.check(name, context.invocation_metadata())
                    yield reply

        return call

    def _upload(self, name: str, answer: Handler) -> Handler:
        def call(requests: Any, context: grpc.ServicerContext) -> Any:
            with self._stream(name, context):
                return answer(requests, context)
            context.abort(grpc.StatusCode.CANCELLED, "The client went away.")

        return call

    @contextmanager
    def _stream(self, name: str, context: grpc.ServicerContext) -> Iterator[None]:
        if not self._streams.acquire(blocking=False):
            message = "The server has too many open streams; try again later."
            _abort(name, context, ResourceExhausted(message, "TOO_MANY_STREAMS"))
        metrics.OPEN_STREAMS.add(1)
        try:
            yield
            metrics.CALLS.add(1, name, "OK")
        except grpc.RpcError, GeneratorExit:  # the client went away
            metrics.CALLS.add(1, name, "CANCELLED")
        except Exception as error:
            _abort(name, context, error)
        finally:
            metrics.OPEN_STREAMS.add(-1)
            self._streams.release()


class Doorkeeper(grpc.ServerInterceptor):
    """Refuses a call by its headers, so that a stranger's message is never read or waited for.

    A stranger's health check gets the `readiness` of the whole server, whatever service it names.
    """

    def __init__(self, tokens: Tokens, readiness: Handler) -> None:
        self._tokens, self._readiness = tokens, readiness

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        name = handler_call_details.method.rpartition("/")[2]
        try:
            self._tokens.check(name, handler_call_details.invocation_metadata)
        except TallfitError as error:
            if handler_call_details.method == HEALTH_CHECK:
                return grpc.stream_unary_rpc_method_handler(self._readiness)
            label, refusal = name if name in ROLES else "other", error
            return grpc.stream_unary_rpc_method_handler(
                lambda _, context: _abort(label, context, refusal)
            )
        return continuation(handler_call_details)


def _parsing(method: MethodDescriptor, answer: Handler) -> Handler:
    """gRPC would parse on its one polling thread, and call any refusal an internal error."""
    parse = decoding.parser(method.input_type)
    if method.client_streaming:
        return lambda requests, context: answer(map(parse, requests), context)
    return lambda request, context: answer(parse(request), context)


def _unary(name: str, answer: Handler) -> Handler:
    def call(request: Any, context: grpc.ServicerContext) -> Any:
        start = time.perf_counter()
        try:
            reply = answer(request, context)
        except Exception as error:
            _abort(name, context, error)
        finally:
            metrics.CALL_SECONDS.observe(time.perf_counter() - start, name)
        metrics.CALLS.add(1, name, "OK")
        return reply

    return call


def _abort(name: str, context: grpc.ServicerContext, error: Exception) -> NoReturn:
    outcome = status.of(error)
    metrics.CALLS.add(1, name, outcome.code.name)
    context.abort_with_status(outcome)
    raise AssertionError("abort_with_status always raises")

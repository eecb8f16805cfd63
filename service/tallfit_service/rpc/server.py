"""The gRPC server, with standard health and reflection."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tallfit.v1 import (
    jobs_pb2,
    jobs_pb2_grpc,
    models_pb2,
    models_pb2_grpc,
    predictions_pb2,
    predictions_pb2_grpc,
)
from tallfit_service.errors import FailedPrecondition
from tallfit_service.jobs.queue import JobQueue
from tallfit_service.rpc.jobs import JobService
from tallfit_service.rpc.models import ModelService
from tallfit_service.rpc.predictions import PredictionService
from tallfit_service.rpc.status import guard
from tallfit_service.store.catalog import Catalog

MAX_STREAMS = 96  # each holds a thread while it is open
UNARY_THREADS = 32  # so these are always left for other calls
MAX_REQUEST_BYTES = 64 << 20
GRACE_SECONDS = 3


class Server:
    """Starts listening when constructed."""

    def __init__(self, address: str, queue: JobQueue, catalog: Catalog) -> None:
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_STREAMS + UNARY_THREADS, thread_name_prefix="rpc"),
            options=[
                ("grpc.so_reuseport", 0),  # or a second server would silently share the port
                ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            ],
        )
        self._health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [health.SERVICE_NAME, reflection.SERVICE_NAME]
        streams = threading.Semaphore(MAX_STREAMS)
        for servicer, messages, stubs in [
            (JobService(queue), jobs_pb2, jobs_pb2_grpc),
            (ModelService(catalog), models_pb2, models_pb2_grpc),
            (PredictionService(catalog), predictions_pb2, predictions_pb2_grpc),
        ]:
            (service,) = messages.DESCRIPTOR.services_by_name.values()
            guard(servicer, service, streams)
            getattr(stubs, f"add_{service.name}Servicer_to_server")(servicer, self._server)
            self._health.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
            names.append(service.full_name)
        reflection.enable_server_reflection(names, self._server)

        try:
            port = self._server.add_insecure_port(address)
        except RuntimeError:
            message = f"Cannot listen on {address}. Is another server using it?"
            raise FailedPrecondition(message, "ADDRESS_IN_USE", "listen") from None
        is_socket = address.startswith("unix:")
        self.address = address if is_socket else f"{address.rpartition(':')[0]}:{port}"
        self._server.start()

    def stop(self) -> threading.Event:
        """Refuse new calls. The event is set once those in flight have ended."""
        self._health.enter_graceful_shutdown()
        return self._server.stop(GRACE_SECONDS)

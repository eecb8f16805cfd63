"""What the server counts for Prometheus. Until `start` is called, counting does nothing."""

import os
from typing import Any

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # the library reads it when imported
CALL_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
JOB_BUCKETS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)

_declared: list[Metric] = []


class Metric:
    """`kind` is a class of prometheus_client, which is slow to import. Labels go by position."""

    def __init__(self, kind: str, name: str, text: str, *labels: str, **options: Any) -> None:
        self._kind, self._arguments, self._options = kind, (name, text, labels), options
        self.live: Any = None
        _declared.append(self)

    def add(self, amount: float, *labels: str) -> None:
        if self.live:
            self._series(labels).inc(amount)

    def set(self, value: float, *labels: str) -> None:
        if self.live:
            self._series(labels).set(value)

    def observe(self, value: float, *labels: str) -> None:
        if self.live:
            self._series(labels).observe(value)

    def start(self) -> None:
        import prometheus_client

        kind = getattr(prometheus_client, self._kind)
        self.live = kind(*self._arguments, namespace="tallfit", registry=None, **self._options)

    def _series(self, labels: tuple[str, ...]) -> Any:
        return self.live.labels(*labels) if labels else self.live


def _gauge(name: str, text: str, *labels: str) -> Metric:
    return Metric("Gauge", name, text, *labels, multiprocess_mode="livesum")


CALLS = Metric("Counter", "calls", "Calls that have ended.", "method", "code")
CALL_SECONDS = Metric(
    "Histogram", "call_seconds", "Time to answer a unary call.", "method", buckets=CALL_BUCKETS
)
OPEN_STREAMS = _gauge("open_streams", "Streams that are open.")
PREDICTED_ROWS = Metric("Counter", "predicted_rows", "Rows sent for prediction.")
MODEL_CACHE_BYTES = _gauge("model_cache_bytes", "Size of the models held in memory.")
JOBS = _gauge("jobs", "Jobs queued or running in the store, which replicas share.", "state")
JOBS_FINISHED = Metric("Counter", "jobs_finished", "Jobs that ended here.", "kind", "state")
JOB_SECONDS = Metric("Histogram", "job_seconds", "Time to run a job.", "kind", buckets=JOB_BUCKETS)
JOB_RETRIES = Metric("Counter", "job_retries", "Jobs tried again after a fault.")
ROWS_READ = Metric("Counter", "rows_read", "Rows read by the passes of jobs.")
FILES = Metric("Counter", "files", "Files that fits read, or reused from the cache.", "source")
WORKERS = _gauge("workers", "Workers in the Dask cluster.")
MEMORY_BYTES = _gauge("resident_memory_bytes", "Resident memory of the server's processes.")


def start(folder: str) -> None:
    """Count in files under `folder`, which all the processes of one server share."""
    os.environ[FOLDER_VARIABLE] = folder
    for metric in _declared:
        metric.start()


def publish(host: str, port: int) -> int:
    """Serve the sums over all processes by HTTP, and return the port."""
    from prometheus_client import CollectorRegistry, multiprocess, start_http_server

    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    server, _ = start_http_server(port, host, registry)
    return server.server_port


def note_memory() -> None:
    if MEMORY_BYTES.live:
        import psutil

        MEMORY_BYTES.set(psutil.Process().memory_info().rss)


def forget(process: int) -> None:
    """Drop the gauges of a process that has ended."""
    if MEMORY_BYTES.live:
        from prometheus_client import multiprocess

        multiprocess.mark_process_dead(process)

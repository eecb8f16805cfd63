"""A Dask scheduler and worker on threads of the server. Every kernel releases the GIL.

They open no socket, as whoever can reach a Dask port can run code as its owner.
"""

import os
from collections.abc import MutableMapping
from typing import Any

import dask
from dask.sizeof import sizeof
from distributed import Client, SpecCluster
from distributed.comm import inproc
from distributed.spill import SpillBuffer
from zict import Sieve

from tallfit_service.engine import nodes

_HELD_BYTES = 600 << 20
_LARGE_BYTES = 320 << 20


def start(threads: int) -> SpecCluster:
    dask.config.set({"distributed.scheduler.worker-ttl": None})  # a laptop may sleep
    inproc.global_manager._ip = "127.0.0.1"  # only a name, which Dask would ask the network for
    # No memory limit: the process is the server's too, and a fit keeps to its own budget.
    worker = {"protocol": "inproc://", "nthreads": threads, "memory_limit": 0, "data": _results}
    return SpecCluster(
        scheduler={"cls": nodes.Scheduler, "options": {"protocol": "inproc://", "stealing": False}},
        workers={0: {"cls": nodes.Worker, "options": worker}},
    )


def connect(cluster: SpecCluster) -> Client:
    client = Client(cluster, set_as_default=False)
    # At every hop, Dask holds messages back for some milliseconds in order to send them together.
    for stream in (
        client.scheduler_comm,
        *cluster.scheduler.client_comms.values(),
        *cluster.scheduler.stream_comms.values(),
        cluster.workers[0].batched_stream,
    ):
        stream.interval = 0
    return client


def _results(worker_local_directory: str) -> MutableMapping[Any, Any]:
    """What waits long for a merge may go to disk. The largest statistics are few, and do not."""
    small = SpillBuffer(os.path.join(worker_local_directory, "storage"), _HELD_BYTES)
    return Sieve({False: small, True: {}}, lambda key, value: sizeof(value) > _LARGE_BYTES)

"""Small jobs: one-row predictions beside an empty gRPC call, a small fit, and a cold command."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.empty_pb2 import Empty
from measure import report
from servers import listening, serving

import tallfit
from tallfit.v1 import predictions_pb2, predictions_pb2_grpc

FORMULA = "y ~ x0 + x1 + x2 + x3 + device + C(hour)"
ROW = {"x0": 0.5, "x1": -1.0, "x2": 2.0, "x3": 0.1, "device": "phone", "hour": 9}
KINDS = {float: "number", int: "integer", str: "text"}


def serve_nothing():
    server = grpc.server(ThreadPoolExecutor(4))
    handler = grpc.unary_unary_rpc_method_handler(
        lambda request, context: request, Empty.FromString, Empty.SerializeToString
    )
    server.add_registered_method_handlers("Empty", {"Call": handler})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"Listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


def medians(calls, rounds, each):
    """Take turns, so that all calls meet the same noise; return each one's median seconds."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, times, strict=True):
            for _ in range(each):
                start = time.perf_counter()
                call()
                found.append(time.perf_counter() - start)
    return [statistics.median(found) for found in times]


def small_file(path):
    random = np.random.default_rng(0)
    columns = dict(zip(["x0", "x1", "x2", "x3", "y"], random.normal(size=(5, 1000)), strict=True))
    columns |= {
        "device": random.choice(["phone", "desk", "tv"], 1000),
        "hour": np.arange(1000) % 24,
    }
    pq.write_table(pa.table(columns), path)
    return path


def checks():
    with (
        tempfile.TemporaryDirectory() as home,
        serving(home) as (_, address),
        listening(__file__, "empty") as (_, empty_address),
        tallfit.connect(address) as client,
    ):
        data = small_file(Path(home, "small.parquet"))
        model = client.fit(data, FORMULA, name="small")
        call = grpc.insecure_channel(empty_address).unary_unary(
            "/Empty/Call", Empty.SerializeToString, Empty.FromString, _registered_method=True
        )
        stub = predictions_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(address))
        values = {name: {KINDS[type(value)]: value} for name, value in ROW.items()}
        request = predictions_pb2.PredictRequest(model="small", rows=[{"values": values}])
        columns, nothing = {name: [value] for name, value in ROW.items()}, Empty()
        calls = [
            lambda: call(nothing),
            lambda: stub.Predict(request),
            lambda: model.predict(columns),
        ]
        empty, wire, python = medians(calls, 30, 200)
        (fit,) = medians([lambda: client.fit(data, FORMULA, cache=False).coefficients], 1, 30)
    with tempfile.TemporaryDirectory() as home:
        data = small_file(Path(home, "a.parquet"))
        command = [sys.executable, "-m", "tallfit", "fit", data, FORMULA]
        environment = os.environ | {"TALLFIT_HOME": home}
        (cold,) = medians(
            [lambda: subprocess.run(command, env=environment, check=True, capture_output=True)],
            1,
            5,
        )
    return {
        f"one row on the wire: {wire * 1e6:.0f} us, {wire / empty:.2f}x an empty call "
        f"({empty * 1e6:.0f} us); the goal is 1.5x": wire <= 1.5 * empty,
        f"one row through the client: {python * 1e6:.0f} us, "
        f"{python / empty:.2f}x; the goal is 2x": python <= 2 * empty,
        f"1,000-row fit on a running server: {fit * 1e3:.0f} ms; the goal is 100": fit < 0.1,
        f"tallfit fit from a cold process: {cold:.2f} s; the goal is 3": cold < 3,
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["empty"]:
        serve_nothing()
    sys.exit(not report(checks()))

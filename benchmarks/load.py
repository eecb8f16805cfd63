"""A server under load: load.py [mixed] [latency] [throughput]

mixed       Many clients predict, fit, test, list and delete. No errors, and no growth in memory.
latency     The p99 of one-row predictions, idle and during a large fit on the other cores.
throughput  One-row predictions a second, by the number of answering processes.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from measure import report
from servers import serving
from workloads import DEFAULT_FOLDER, dataset, formula_of, regression

import tallfit
from tallfit.endpoint import Endpoint
from tallfit.v1.predictions_pb2 import PredictRequest

FORMULA = "y ~ x0 + x1 + device"
ROW = {"x0": [0.5], "x1": [-1.0], "device": ["device_000001"]}
CELLS = {"x0": {"number": 0.5}, "x1": {"number": -1}, "device": {"text": "device_000001"}}
REQUEST = PredictRequest(model="m", rows=[{"values": CELLS}]).SerializeToString()
PREDICT = "/tallfit.v1.PredictionService/Predict"
FITS = [{}, {"method": "lasso"}, {"covariance": "hc1"}, {"method": "ridge", "penalty": 0.1}]


@contextmanager
def server(*flags):
    """Yield a server's process and address, and the data of the model "m" that it has."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.parquet")
        columns = regression(np.random.default_rng(0), 20_000, 2, levels={"device": 30})
        pq.write_table(pa.table(columns), data)
        with serving(f"{folder}/home", *flags) as (process, address):
            with tallfit.connect(address) as client:
                client.fit(data, FORMULA, name="m")
            yield psutil.Process(process.pid), address, data


def in_processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))  # gRPC cannot fork


def one_client(address, data, number, end):
    """Return how many of each action were done, and of each error. Nothing is retried."""
    random, table, done, errors = np.random.default_rng(number), pq.read_table(data), [], []
    with tallfit.connect(address, reconnect_seconds=0) as client:
        model = client.get_model("m")
        expected = model.predict(table)["prediction"].to_numpy()

        def predict(count, **options):
            start = random.integers(len(table) - count)
            found = model.predict(table.slice(start, count), **options)["prediction"]
            np.testing.assert_allclose(found, expected[start : start + count], atol=1e-9)

        def fit():
            options = FITS[random.integers(len(FITS))]
            name = client.fit(data, FORMULA, name=f"own-{number}", cache=False, **options).name
            client.predict(name, ROW)
            client.delete_model(name)

        actions = {
            "one row": (70, lambda: client.predict("m", ROW)),
            "interval": (10, lambda: predict(100, interval="prediction")),
            "stream": (4, lambda: predict(10_000)),
            "test": (5, lambda: model.test(["x0 = x1"])),
            "summary": (4, lambda: client.get_model("m").summary()),
            "list": (5, lambda: (client.list_models(), client.list_jobs(10))),
            "fit": (1.5, fit),
            "evaluate": (0.5, lambda: model.evaluate(data)),
        }
        shares = [share / 100 for share, _ in actions.values()]
        while time.time() < end:
            name = random.choice(list(actions), p=shares)
            try:
                actions[name][1]()
                done.append(str(name))
            except (tallfit.TallfitError, AssertionError) as error:
                errors.append(f"{name}: {error}"[:200])
    return Counter(done), Counter(errors)


def clients(address, data, numbers, end):
    with ThreadPoolExecutor(len(numbers)) as pool:
        return list(pool.map(lambda number: one_client(address, data, number, end), numbers))


def mixed(options):
    with server(*options.serve) as (process, address, data), in_processes(2) as pool:
        end, sizes = time.time() + options.seconds, []
        halves = [range(first, options.clients, 2) for first in (0, 1)]
        running = [pool.submit(clients, address, data, half, end) for half in halves]
        while time.time() < end:
            time.sleep(options.seconds / 100)
            sizes.append(sum(p.memory_info().rss for p in [process, *process.children()]) / 1e6)
        outcomes = [outcome for half in running for outcome in half.result()]
    done, errors = (sum(counts, Counter()) for counts in zip(*outcomes, strict=True))
    tenths = [np.median(part) for part in np.array_split(sizes, 10)]
    print(f"mixed: {options.clients} clients for {options.seconds:g} s did {dict(done)}")
    print("  server memory by tenths of the run, MB:", *(f"{size:.0f}" for size in tenths))
    for error, count in errors.most_common(10):
        print(f"  {count} x {error}")
    return {
        f"no errors in {done.total():,} actions": bool(done) and not errors,
        "memory ends within 5% of where it was halfway": tenths[-1] <= 1.05 * tenths[4],
    }


def pin(process, cores):
    for thread in process.threads():
        os.sched_setaffinity(thread.id, cores)


def call_times(predict, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        predict(REQUEST)
        times.append(time.perf_counter() - start)
    return times


def latency(options):
    """The answering process and its caller share the first core, and the fit has the rest."""
    first, *rest = sorted(everywhere := os.sched_getaffinity(0))
    large = dataset(options.dataset, options.data)
    with (
        server("--processes", 1, "--workers", len(rest), *options.serve) as (process, address, _),
        tallfit.connect(address) as client,
        Endpoint(address).channel() as channel,
    ):
        predict, idle, busy = channel.unary_unary(PREDICT), [], []
        call_times(predict, 1)
        pin(process, rest)
        for front in [psutil.Process(), *process.children()]:
            pin(front, {first})
        for _ in range(3):  # in turns, so that both meet the same noise
            idle += call_times(predict, options.seconds / 100)
            job = client.submit(large, formula_of(large), method="lasso", cache=False)
            while job.state == "queued":
                time.sleep(0.01)
            while (times := call_times(predict, 0.25)) and not job.done:
                busy += times
            job.wait()
        pin(psutil.Process(), everywhere)
    p99 = {}
    for name, times in {"idle": idle, "during a fit": busy}.items():
        median, p99[name] = 1000 * np.quantile(times, [0.5, 0.99])
        print(f"latency {name}: {len(times):,} calls, median {median:.2f} ms, p99 {p99[name]:.2f}")
    ratio = p99["during a fit"] / p99["idle"]
    return {f"p99 during a fit is {ratio:.1f} times idle, within 3": ratio <= 3}


def hammer(address, start, seconds):
    """Count replies on several connections. Threads sleep in gRPC, so the caller costs little."""
    counts = itertools.count()

    def call(channel):
        predict = channel.unary_unary(PREDICT)
        while (now := time.time()) < start + seconds:
            predict(REQUEST)
            if now > start:
                next(counts)

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        list(pool.map(call, [stack.enter_context(Endpoint(address).channel()) for _ in range(8)]))
    return next(counts)


def throughput(options):
    """The callers need cores too, so the server's own share of them is shown beside its rate."""
    cores, seconds, rates = len(os.sched_getaffinity(0)), options.seconds / 40, {}
    for count in sorted({1, 2, max(cores // 2, 1)}):
        with server("--processes", count) as (process, address, _), in_processes(count) as pool:
            start = time.time() + 5  # by when every process has loaded the model
            running = [pool.submit(hammer, address, start, seconds) for _ in range(count)]
            time.sleep(5)
            for front in (fronts := process.children()):
                front.cpu_percent()
            rates[count] = sum(caller.result() for caller in running) / seconds
            shares = [round(front.cpu_percent() / 100, 2) for front in fronts]
        each = rates[count] / sum(shares)
        print(
            f"throughput of {count}: {rates[count]:,.0f} a second, on {shares} of {cores} cores,"
            f" or {each:,.0f} a second for each core used"
        )
    if cores < 4:
        print("  with under 4 cores the callers and the server compete, so no growth is claimed")
        return {}
    return {"two processes answer at least 1.5 times as many as one": rates[2] >= 1.5 * rates[1]}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mixed, latency, throughput)}
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=style)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--seconds", type=float, default=600, help="of mixed; the others scale too")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--data", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--dataset", default="dense", help="of the large fit")
    parser.add_argument("--serve", type=str.split, default=[], help="more flags for the server")
    options = parser.parse_args()
    verdicts = [report(parts[name](options)) for name in options.parts or parts]
    sys.exit(not all(verdicts))

"""Time every method and every call through gRPC, Python and the CLI, on small and large data.

The gRPC column is the part of the Python call that is spent in the channel. The CLI is a new
process that uses the same running server. Name some operations to time only those.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import decode_seconds, timed
from servers import serving
from workloads import regression

from tallfit import Client
from tallfit.connection import Connection

SIZES = {"small": (1, 1000), "large": (4, 500_000)}  # files, and rows in each
NUMBERS = "y ~ " + " + ".join(f"x{j}" for j in range(12))
FORMULA = f"{NUMBERS} + shop + product"
_KERNEL = {"centres": 200, "penalty": 1e-4, "sigma": 4}
METHODS = {
    **{method: (FORMULA, {}) for method in ["ols", "ridge", "lasso", "elastic_net", "group_lasso"]},
    **{method: (FORMULA, {}) for method in ["scad", "mcp", "lars", "stagewise", "omp", "bregman"]},
    **{method: (FORMULA, {}) for method in ["forward", "backward", "stepwise", "pcr", "pls"]},
    "bridge": (FORMULA, {"q": 1.5}),
    "best_subset": (NUMBERS, {}),
    **dict.fromkeys(("kernel_ridge", "gaussian_process", "svr"), (NUMBERS, _KERNEL)),
}


class Clocked(Connection):
    seconds = 0.0

    def call(self, *arguments, **options):
        seconds, reply = timed(lambda: Connection.call(self, *arguments, **options))
        self.seconds += seconds
        return reply

    def stream(self, *arguments, **options):
        start = time.perf_counter()
        for reply in super().stream(*arguments, **options):
            self.seconds += time.perf_counter() - start
            yield reply
            start = time.perf_counter()


def operations(client, data, scratch):
    """Yield each operation's name, its Python call and its command, if it has one."""
    file, numbers = str(min(data.iterdir())), count()
    rows, model = pq.read_table(file), lambda: client.get_model("m")

    def fit(formula, **options):
        options = {"method": "ols", **options}
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        command = f"fit {data} '{formula}' --no-cache {flags}"
        return lambda: client.fit(data, formula, cache=False, **options).summary(), command

    for method, (formula, options) in METHODS.items():
        yield method, *fit(formula, method=method, **options)
    for family, response in {"binomial": "click", "poisson": "click", "gamma": "exp(y)"}.items():
        yield family, *fit(FORMULA.replace("y", response, 1), family=family)
    yield "absorbed", *fit(f"{NUMBERS} | shop + product")
    yield "hc3", *fit(FORMULA, covariance="hc3")
    yield "clustered", *fit(FORMULA, cluster="product")
    yield "groups", *fit(NUMBERS, by="product")

    client.fit(data, NUMBERS, name="nested")
    client.fit(data, FORMULA, method="lasso", name="path")
    job = client.submit(data, FORMULA, name="m")
    job.wait().export(exported := f"{scratch}/{data.name}.tallfit")
    out, scores = f"{scratch}/out", f"{scratch}/scores"
    # fmt: off
    yield from [
        ("refit", lambda: model().refit().summary(), "refit m"),
        ("dry run", lambda: client.plan(data, FORMULA), f"fit {data} '{FORMULA}' --dry-run"),
        ("describe", lambda: client.describe(data), f"describe {data}"),
        ("upload", lambda: client.upload(rows), None),
        ("predict", lambda: client.predict("m", rows), f"predict m {file} --output {out}.parquet"),
        ("intervals", lambda: client.predict("m", rows, interval="prediction"),
         f"predict m {file} --interval prediction --output {out}.parquet"),
        ("evaluate", lambda: model().evaluate(data), f"evaluate m {data}"),
        ("score", lambda: model().score(data, scores, overwrite=True),
         f"score m {data} {scores} --overwrite"),
        ("summary", lambda: model().summary(), "models show m"),
        ("covariance", lambda: model().covariance(), None),
        ("path", lambda: client.get_model("path").path, None),
        ("table", lambda: model().details("files"), None),
        ("test", lambda: model().test("x0 = x1"), "test m 'x0 = x1'"),
        ("anova", lambda: model().anova(), "test m"),
        ("estimate", lambda: model().estimate("x0 - x1"), None),
        ("effect", lambda: model().effect("shop"), None),
        ("compare", lambda: model().compare("nested"), None),
        ("conditioning", lambda: model().vif(), None),
        ("report", lambda: model().report(f"{out}.html"), f"report m -o {out}.html"),
        ("export", lambda: model().export(f"{out}-{data.name}-{next(numbers)}"),
         f"models export m {out} --overwrite"),
        ("import", lambda: client.import_model(exported, "i"), f"models import {exported}"),
        ("sql", lambda: model().to_sql("t"), "models sql m"),
        ("alias", lambda: client.set_alias("m", "prod"), "models alias m prod"),
        ("models", client.list_models, "models list"),
        ("revisions", lambda: client.list_revisions("m"), "models list m"),
        ("jobs", lambda: client.list_jobs(50), "jobs list"),
        ("job", lambda: client.get_job(job.name).cancel(), f"jobs cancel {job.name}"),
    ]
    # fmt: on


def main(chosen):
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(scratch) as (_, address),
        Client(connection := Clocked(address)) as client,
    ):
        for size, (files, rows) in SIZES.items():
            (data := Path(scratch, size)).mkdir()
            for k in range(files):
                levels = {"shop": 12, "product": 10 if size == "small" else 150}
                columns = regression(np.random.default_rng(k), rows, 12, 0.5, levels)
                pq.write_table(pa.table(columns), data / f"{k}.parquet")
            floor = decode_seconds(list(data.iterdir()), list(columns))
            print(f"\n{files * rows:,} rows; decoding takes {floor * 1e3:.0f} ms")
            print(f"{'ms':18}{'gRPC':>8}{'Python':>8}{'CLI':>8}")
            for name, call, command in operations(client, data, scratch):
                if chosen and name not in chosen:
                    continue
                if size == "small":
                    call()  # loads its kernels
                connection.seconds = 0.0
                times = [timed(call)[0], connection.seconds][::-1]
                if command:
                    words = [sys.executable, "-m", "tallfit", "--server", address]
                    words += shlex.split(command)
                    run = partial(subprocess.run, words, check=True, stdout=subprocess.DEVNULL)
                    times.append(timed(run)[0])
                print(f"{name:18}" + "".join(f"{t * 1e3:8.0f}" for t in times), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Time tallfit on one job, from Parquet path to coefficients: contender.py JOB DIR REPEATS.

As for the peers, start-up and a fit on a small file come first and are not timed.
"""

import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import jobs
import psutil
from method_jobs import METHOD_JOBS

import tallfit

JOBS = jobs.JOBS | METHOD_JOBS


class PeakMemory:
    """Resident memory of this process and all below it, in GB."""

    def __enter__(self):
        self.value, self._stop = 0.0, threading.Event()
        self._tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._stop.set()

    def _watch(self):
        while not self._stop.wait(0.02):
            self.value = max(self.value, sum(p.memory_info().rss for p in self._tree) / 1e9)


def decode_seconds(files, columns):
    """Read the used columns on all cores, and do nothing with them."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.parquet as pq

    text = [field.name for field in pq.read_schema(files[0]) if field.type == pa.string()]

    def read(path):
        file = pq.ParquetFile(path, read_dictionary=text, pre_buffer=False, buffer_size=1 << 16)
        for _ in file.iter_batches(1 << 16, columns=columns, use_threads=False):
            pass

    def once():
        start = time.perf_counter()
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(read, files))
        return time.perf_counter() - start

    return min(once(), once())


def timed(client, folder, formula, options):
    start = time.perf_counter()
    fit = client.submit(folder, formula, **options)
    model = fit.wait()
    assert model.coefficients
    return time.perf_counter() - start, fit, model


def main(name, folder, repeats):
    job, files = JOBS[name], sorted(Path(folder).glob("*.parquet"))
    formula = job.formula or (Path(folder) / "_formula.txt").read_text().strip()
    with tempfile.TemporaryDirectory() as home, tallfit.local(home=home) as client:
        client.fit(files[0], formula, where="x0 > 1.5", **job.options)
        times, plain = [], []
        with PeakMemory() as peak:
            for _ in range(int(repeats)):
                if job.baseline:  # in turn with the job, so that both meet the same noise
                    plain.append(timed(client, folder, formula, JOBS[job.baseline].options)[0])
                seconds, fit, model = timed(client, folder, formula, job.options)
                times.append(seconds)
        coefficients = model.coefficients
        result = {
            "seconds": min(times),
            "baseline": min(plain, default=None),
            "peak_gb": peak.value,
            "passes": fit.progress.pass_number,
            "coefficients": len(coefficients),
            "x0": coefficients.get("x0"),
            "l1_norm": sum(abs(v or 0) for name, v in coefficients.items() if name != "Intercept"),
            "statistics": model.statistics,
        }
        columns = list(dict.fromkeys(["click" if "click" in formula else "y", *model.inputs]))
    print(json.dumps(result | {"decode": decode_seconds(files, columns)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

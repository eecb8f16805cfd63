"""Time one contender on one job, from Parquet path to coefficients: contender.py JOB NAME FOLDER.

Start-up and a fit on a few rows come first and are not timed. Prints one line of JSON.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from jobs import JOBS, first_rows
from measure import PeakMemory, decode_seconds, into_page_cache, times_of


def repeated(call):
    """Return the best time and the peak memory, and the last result."""
    last = []

    def run():
        last.clear()  # a result may hold all the rows
        last.append(call())
        print("timed", flush=True)

    with PeakMemory() as peak:
        times = times_of(run)
    return {"seconds": min(times), "first": times[0], "peak_gb": peak.value}, last[0]


def time_peer(job, name, folder):
    peer, task = job.peers[name], job.task(folder)
    few = replace(task, files=[str(first_rows(folder))])
    if not job.formula:  # so few rows cannot bear many columns
        few = replace(few, numbers=few.numbers[:50], categories=few.categories[:1])
    peer(few)
    into_page_cache(task.files)
    print("ready", flush=True)
    measured, quality = repeated(lambda: peer(task))
    return measured | {key: float(value) for key, value in quality().items()}


def time_tallfit(job, folder):
    import tallfit

    task = job.task(folder)
    with tempfile.TemporaryDirectory() as home, tallfit.local(home) as client:

        def fit(job, data=folder):
            submitted = client.submit(data, **job.request(task))
            model = submitted.wait()
            return submitted.progress.pass_number, model, model.coefficients

        fit(job, first_rows(folder))
        into_page_cache(task.files)
        print("ready", flush=True)
        measured, (passes, model, coefficients) = repeated(lambda: fit(job))
        if job.baseline:
            measured["baseline"] = repeated(lambda: fit(JOBS[job.baseline]))[0]["seconds"]
        columns = list(dict.fromkeys([job.response, *task.numbers, *task.categories]))
        return (
            model.statistics
            | measured
            | {
                "passes": passes,
                "x0": coefficients.get("x0"),
                "l1_norm": sum(
                    abs(v or 0) for name, v in coefficients.items() if name != "Intercept"
                ),
                "decode": decode_seconds(task.files, columns),
            }
        )


if __name__ == "__main__":
    job, name, folder = JOBS[sys.argv[1]], sys.argv[2], Path(sys.argv[3])
    result = time_tallfit(job, folder) if name == "tallfit" else time_peer(job, name, folder)
    print(json.dumps(result), flush=True)

"""Time tallfit beside its peers and the decode floor: run.py [JOB or SET ...].

Every contender runs in a process of its own, one after another, and all must agree on the answer.
Exits 1 if they do not, or if a goal is missed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from jobs import JOBS, NEAR_FLOOR, SETS, Job, first_rows
from measure import report
from workloads import DEFAULT_FOLDER, dataset

CONTENDER = Path(__file__).with_name("contender.py")


def write_first_rows(data: Path) -> None:
    """Done here, so that it adds nothing to a contender's memory."""
    file = pq.ParquetFile(min(data.glob("*.parquet")), pre_buffer=False, buffer_size=1 << 16)
    rows = min(60_000, 20_000_000 // file.metadata.num_columns)
    pq.write_table(pa.table(next(file.iter_batches(rows))), first_rows(data))


def measure(name: str, contender: str, data: Path, patience: float) -> dict:
    """A contender whose first run takes longer than `patience` is stopped there."""
    write_first_rows(data)
    command = [sys.executable, CONTENDER, name, contender, data]
    with tempfile.TemporaryFile("w+") as errors:
        pipes = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
        process = subprocess.Popen(command, start_new_session=True, **pipes)
        overdue = threading.Event()

        def stop():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(patience, lambda: (overdue.set(), stop()))
        try:
            for line in process.stdout:
                if line == "ready\n":
                    timer.start()
                elif line == "timed\n":
                    timer.cancel()
                elif line.startswith("{"):
                    return json.loads(line)
        finally:
            timer.cancel()
            stop()
            process.communicate()
        errors.seek(0)
        last_words = (errors.read().strip().splitlines() or ["killed"])[-1]
    return {"over": patience} if overdue.is_set() else {"failure": last_words}


def compare(name: str, job: Job, args: argparse.Namespace) -> dict[str, dict]:
    data = dataset(job.data, args.data)
    rows = {"tallfit": measure(name, "tallfit", data, 3600)}
    for peer in [peer for peer in job.peers if peer not in args.without]:
        rows[peer] = measure(name, peer, data, args.patience)
    if args.tenfold:
        larger = dataset(job.data, args.data, 10)
        rows["tallfit, 10x the rows"] = measure(name, "tallfit", larger, 3600)
    return rows


def verdict(job: Job, rows: dict[str, dict]) -> bool:
    for contender, row in rows.items():
        if "seconds" in row:
            measured = "{seconds:8.2f} s {peak_gb:6.2f} GB; at first {first:.2f} s".format(**row)
            print(f"  {contender:24}{measured}")
        else:
            print(f"  {contender:24}{row.get('failure') or f'''over {row["over"]:.0f} s'''}")
    if "seconds" not in (ours := rows["tallfit"]):
        return False
    print(f"  {'decode only':24}{ours['decode']:8.2f} s; tallfit made {ours['passes']} passes")
    checks = {}
    if job.memory_gb:
        checks[f"under {job.memory_gb} GB"] = ours["peak_gb"] < job.memory_gb
    if lead := job.lead(rows):
        ratio, floor = lead.ratio, ours["seconds"] / ours["decode"]
        claim = f"{lead.over}{ratio:.1f}x {lead.peer}, {floor:.2f}x the floor"
        near_floor = job.goal == 2 and floor <= NEAR_FLOOR
        checks[f"{claim}; the goal is {job.goal}x"] = ratio >= job.goal or near_floor
    if answers := [rows[peer] for peer in job.peers if "seconds" in rows.get(peer, ())]:
        checks["the answers agree"] = all(job.agrees(ours, row) for row in answers)
    if job.baseline:
        ratio = ours["seconds"] / ours["baseline"]
        checks[f"{ratio:.2f}x {job.baseline}; the goal is at most {job.goal}x"] = ratio <= job.goal
    return report(checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*SETS, *JOBS]))
    parser.add_argument("--data", type=Path, default=DEFAULT_FOLDER, help="datasets are kept here")
    parser.add_argument("--patience", type=float, default=120, help="seconds allowed to a peer")
    parser.add_argument("--tenfold", action="store_true", help="also fit ten times the rows")
    parser.add_argument("--without", action="append", default=[], help="leave this peer out")
    parser.add_argument("--save", type=Path, help="add the results to this file, for chart.py")
    args = parser.parse_args()
    met = True
    for name in [name for word in args.jobs or SETS for name in SETS.get(word, [word])]:
        print(f"\n{name}: {JOBS[name].title}", flush=True)
        rows = compare(name, JOBS[name], args)
        met &= verdict(JOBS[name], rows)
        if args.save:
            with args.save.open("a") as results:
                print(json.dumps({"job": name, "contenders": rows}), file=results)
    return not met


if __name__ == "__main__":
    sys.exit(main())

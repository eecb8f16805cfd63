"""Time tallfit beside its peers and the decode floor: run.py [JOB ...].

Every contender runs in a process of its own, one after another, and all must agree on the answer.
Exits 1 if they do not, or if a goal is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import latency
from contender import JOBS
from jobs import Job

HERE = Path(__file__).resolve().parent
SUITES = Path(os.environ.get("TALLFIT_SUITES", HERE.parents[1] / "shared"))


def dataset(name: str, folder: Path, scale: int = 1) -> Path:
    path = folder / name
    if not (path / "_formula.txt").exists():
        subprocess.run([sys.executable, SUITES / "workloads.py", name, path], check=True)
    if scale == 1:
        return path
    larger = folder / f"{name}-x{scale}"  # hard links, to spare the disk
    if not larger.exists():
        larger.mkdir()
        os.link(path / "_formula.txt", larger / "_formula.txt")
        for copy in range(scale):
            for file in path.glob("*.parquet"):
                os.link(file, larger / f"{copy}-{file.name}")
    return larger


def measure(command: list, timeout: float) -> dict:
    try:
        done = subprocess.run([sys.executable, *command], capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"failure": f"no result in {timeout:.0f} s"}
    if done.returncode:
        return {"failure": (done.stderr.decode().strip().splitlines() or ["killed"])[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def compare(name: str, job: Job, args: argparse.Namespace) -> bool:
    data = dataset(job.data, args.data)
    ours = measure([HERE / "contender.py", name, data, "3"], 3600)
    rows = {"tallfit": ours}
    for peer in () if args.no_peers else job.peers:
        script = HERE / "own_peers.py" if job.own_peers else SUITES / "peers.py"
        runs = [measure([script, job.peer_job, peer, data], args.timeout)]
        while len(runs) < 3 and runs[0].get("seconds", 99) < 10:
            runs.append(measure([script, job.peer_job, peer, data], args.timeout))
        rows[peer] = min(runs, key=lambda run: run.get("seconds", float("inf")))
    if args.tenfold:
        larger = dataset(job.data, args.data, 10)
        rows["tallfit, 10x the rows"] = measure([HERE / "contender.py", name, larger, "1"], 3600)

    print(f"\n{name}: {job.title}")
    for contender, row in rows.items():
        result = row.get("failure") or f"{row['seconds']:8.2f} s {row['peak_gb']:6.2f} GB"
        print(f"  {contender:24}{result}")
    if "failure" in ours:
        return False
    print(f"  {'decode only':24}{ours['decode']:8.2f} s")
    print(f"  passes: {ours['passes']}, coefficients: {ours['coefficients']:,}")
    checks = {f"under {job.memory_gb} GB": ours["peak_gb"] < job.memory_gb}
    if peers := {peer: rows[peer] for peer in job.peers if "seconds" in rows.get(peer, ())}:
        best = min(peers, key=lambda peer: peers[peer]["seconds"])
        ratio = peers[best]["seconds"] / ours["seconds"]
        checks[f"{ratio:.1f}x {best}; the goal is {job.goal}x"] = ratio >= job.goal
        checks["the answers agree"] = all(job.agrees(ours, row) for row in peers.values())
    elif job.peers and not args.no_peers:
        checks["some peer gave an answer to compare with"] = False
    if job.baseline:
        ratio = ours["seconds"] / ours["baseline"]
        checks[f"{ratio:.2f}x the time of {job.baseline}; the goal is {job.goal}x"] = (
            ratio <= job.goal
        )
    return report(checks)


def report(checks: dict[str, bool]) -> bool:
    for claim, holds in checks.items():
        print(f"  {'ok    ' if holds else 'MISSED'} {claim}", flush=True)
    return all(checks.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*JOBS, "latency"]))
    parser.add_argument("--data", type=Path, default=HERE / "data", help="datasets are kept here")
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed to a peer")
    parser.add_argument("--tenfold", action="store_true", help="also fit ten times the rows")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    met = True
    for name in args.jobs or [*JOBS, "latency"]:
        if name == "latency":
            print("\nlatency")
            met &= report(latency.checks())
        else:
            met &= compare(name, JOBS[name], args)
    return not met


if __name__ == "__main__":
    sys.exit(main())

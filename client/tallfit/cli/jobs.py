"""tallfit jobs"""

import sys
from typing import Any

from tallfit import Job, Model
from tallfit.cli.common import (
    Arguments,
    command,
    local_time,
    open_client,
    print_json,
    print_result,
    wants_json,
)
from tallfit.cli.models import print_model
from tallfit.text import align, printable_lines

LISTED = 50


def register(commands: Any) -> None:
    actions = command(commands, "jobs", run).add_subparsers(title="actions", metavar="[ACTION]")
    command(actions, "list", list_jobs).add_argument(
        "--all", action="store_true", help=f"List more than the newest {LISTED}."
    )
    for action in (show, wait, cancel):
        command(actions, action.__name__, action).add_argument("job", metavar="JOB")


def run(arguments: Arguments) -> None:
    """List, show, wait for and cancel jobs."""
    list_jobs(arguments)


def list_jobs(arguments: Arguments) -> None:
    """List jobs, newest first."""
    with open_client(arguments) as client:
        jobs = client.list_jobs(None if getattr(arguments, "all", False) else LISTED)
    if wants_json(arguments):
        print_json([job.to_dict() for job in jobs])
    else:
        print(_table(jobs))


def show(arguments: Arguments) -> None:
    """Print a job's state, and its error if it has one."""
    with open_client(arguments) as client:
        _print_job(client.get_job(arguments.job), arguments)


def wait(arguments: Arguments) -> None:
    """Wait for a job and print its result. Ctrl-C leaves the job running."""
    with open_client(arguments) as client:
        result = client.get_job(arguments.job).wait(progress=sys.stderr.isatty())
        if isinstance(result, Model):
            print_model(result, arguments)
        else:
            print_result(result, arguments)


def cancel(arguments: Arguments) -> None:
    """Cancel a job."""
    with open_client(arguments) as client:
        job = client.get_job(arguments.job)
        job.cancel()
        _print_job(job, arguments)


def _print_job(job: Job, arguments: Arguments) -> None:
    if wants_json(arguments):
        print_json(job.to_dict())
    else:
        print(_table([job]))
        if error := job.error:
            print(f"\n{printable_lines(str(error))}")


def _table(jobs: list[Job]) -> str:
    rows = [["JOB", "STATE", "MODEL", "SUBMITTED", "FILES", "TASK"]]
    for job in jobs:
        fields = job.to_dict()
        state, progress = fields["state"], fields.get("progress", {})
        if state == "running" and progress.get("rows_total"):
            state += f" {progress.get('rows_done', 0) / progress['rows_total']:.0%}"
        model = fields["model"] + (f"@{fields['revision']}" if "revision" in fields else "")
        counts = {verb: progress.get(f"files_{verb}") for verb in ("read", "reused")}
        files = ", ".join(f"{count:,} {verb}" for verb, count in counts.items() if count)
        rows.append([job.name, state, model, local_time(job.create_time), files, job.description])
    return align(rows, left=range(6))

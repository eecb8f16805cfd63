"""tallfit fit, and tallfit refit"""

import argparse
import sys
from typing import Any

from tallfit.cli.common import Arguments, command, open_client, print_result
from tallfit.cli.flags import add_flags, read_flags
from tallfit.cli.models import print_model
from tallfit.client import Client
from tallfit.model import Model
from tallfit.v1.fit_pb2 import FitSpec


def register(commands: Any) -> None:
    parser = command(commands, "fit", fit)
    parser.add_argument("data", nargs="+", metavar="DATA", help="Parquet files, folders or globs.")
    parser.add_argument("formula", metavar="FORMULA", help="Such as 'cost ~ log(bid) + device'.")
    _add_job_flags(parser)
    add_flags(parser, FitSpec, skip=("data", "formula", "resurvey"))

    parser = command(commands, "refit", refit)
    parser.add_argument("model", metavar="MODEL", help="Such as cost, cost@3 or cost@prod.")
    parser.add_argument(
        "--unset",
        action="append",
        default=[],
        metavar="OPTION",
        help="Put an option back to its default. May be repeated.",
    )
    _add_job_flags(parser)
    add_flags(parser, FitSpec)


def _add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="Store the model as this name's next revision.")
    parser.add_argument("--request-id", metavar="ID", help="Repeating an id makes no second job.")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Print the route, passes, columns and memory, and fit nothing.",
    )


def fit(arguments: Arguments) -> None:
    """Fit a model, store it and print its summary. Ctrl-C cancels the job."""
    request, options = (arguments.data, arguments.formula), _options(arguments)
    with open_client(arguments) as client:
        if arguments.dry_run:
            print_result(client.plan(*request, **options), arguments)
        else:
            _print_fit(client, client.fit(*request, **options), arguments)


def refit(arguments: Arguments) -> None:
    """Repeat a model's request on the files as they are now, as its next revision."""
    overrides = dict.fromkeys(name.replace("-", "_") for name in arguments.unset)
    overrides |= _options(arguments)
    with open_client(arguments) as client:
        model = client.get_model(arguments.model)
        if arguments.dry_run:
            print_result(model.plan_refit(**overrides), arguments)
        else:
            _print_fit(client, model.refit(**overrides), arguments)


def _options(arguments: Arguments) -> dict[str, Any]:
    job = {"name": arguments.name, "request_id": arguments.request_id}
    return read_flags(arguments, FitSpec) | job


def _print_fit(client: Client, model: Model, arguments: Arguments) -> None:
    print_model(model, arguments)
    if (job := client.get_job(model.job)).files_reused:
        print(f"Files: {job.files_read:,} read, {job.files_reused:,} reused.", file=sys.stderr)

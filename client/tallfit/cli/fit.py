"""tallfit fit"""

from typing import Any

from tallfit.cli.common import Arguments, command, open_client
from tallfit.cli.flags import add_flags, read_flags
from tallfit.cli.models import print_model
from tallfit.v1.fit_pb2 import FitSpec


def register(commands: Any) -> None:
    parser = command(commands, "fit", run)
    parser.add_argument("data", nargs="+", metavar="DATA", help="Parquet files, folders or globs.")
    parser.add_argument("formula", metavar="FORMULA", help="Such as 'cost ~ log(bid) + device'.")
    parser.add_argument("--name", help="Store the model as this name's next revision.")
    parser.add_argument("--request-id", metavar="ID", help="Repeating an id makes no second job.")
    add_flags(parser, FitSpec, skip=("data", "formula"))


def run(arguments: Arguments) -> None:
    """Fit a model, store it and print its summary. Ctrl-C cancels the job."""
    options = read_flags(arguments, FitSpec)
    options |= {"name": arguments.name, "request_id": arguments.request_id}
    with open_client(arguments) as client:
        print_model(client.fit(arguments.data, arguments.formula, **options), arguments)

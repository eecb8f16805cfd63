"""tallfit score"""

from typing import Any

from tallfit.cli.common import Arguments, command, open_client, print_result
from tallfit.cli.flags import add_flags, read_flags
from tallfit.cli.models import REFERENCE
from tallfit.v1.scoring_pb2 import ScoreSpec


def register(commands: Any) -> None:
    parser = command(commands, "score", run)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("data", nargs="+", metavar="DATA", help="Parquet files, folders or globs.")
    parser.add_argument("output", metavar="OUTPUT", help="A new folder or s3:// prefix.")
    add_flags(parser, ScoreSpec, skip=("data", "output"))


def run(arguments: Arguments) -> None:
    """Predict a dataset on the cluster, into Parquet files. Ctrl-C cancels the job."""
    options = read_flags(arguments, ScoreSpec)
    with open_client(arguments) as client:
        job = client.submit_score(arguments.model, arguments.data, arguments.output, **options)
        print_result(job.attend(), arguments)

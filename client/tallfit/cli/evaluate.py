"""tallfit evaluate"""

from typing import Any

from tallfit.cli.common import Arguments, command, open_client, print_result
from tallfit.cli.flags import add_flags, read_flags
from tallfit.cli.models import REFERENCE
from tallfit.v1.evaluation_pb2 import EvaluationSpec


def register(commands: Any) -> None:
    parser = command(commands, "evaluate", run)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("data", nargs="+", metavar="DATA", help="Parquet files, folders or globs.")
    add_flags(parser, EvaluationSpec, skip=("data",))


def run(arguments: Arguments) -> None:
    """Measure a model's errors on a dataset. Ctrl-C cancels the job."""
    options = read_flags(arguments, EvaluationSpec)
    with open_client(arguments) as client:
        job = client.submit_evaluation(arguments.model, arguments.data, **options)
        print_result(job.attend(), arguments)

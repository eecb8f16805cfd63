"""tallfit describe"""

from typing import Any

from tallfit.cli.common import Arguments, command, open_client, print_result


def register(commands: Any) -> None:
    parser = command(commands, "describe", run)
    text = "Parquet files, folders, globs or s3:// addresses, or a Delta table."
    parser.add_argument("data", nargs="+", metavar="DATA", help=text)


def run(arguments: Arguments) -> None:
    """Show a dataset's columns, types, nulls and sizes, from its footers."""
    with open_client(arguments) as client:
        print_result(client.describe(arguments.data), arguments)

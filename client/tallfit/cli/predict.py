"""tallfit predict"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallfit.cli.common import Arguments, command, open_client, print_json, wants_json
from tallfit.cli.flags import add_flags, read_flags
from tallfit.cli.models import REFERENCE
from tallfit.text import align, number
from tallfit.v1.predictions_pb2 import PredictOptions

if TYPE_CHECKING:
    import pyarrow as pa


def register(commands: Any) -> None:
    parser = command(commands, "predict", run)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument(
        "rows",
        nargs="+",
        metavar="FILE | COLUMN=VALUE",
        help="A Parquet or CSV file, or values. Repeat the columns for more rows.",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="Write a .parquet or .csv file."
    )
    add_flags(parser, PredictOptions)


def run(arguments: Arguments) -> None:
    """Predict the rows of a file, or values given here."""
    from tallfit.cli import tables  # pyarrow is slow to import

    if arguments.output:
        tables.check_output(arguments.output, arguments.rows)
    with open_client(arguments) as client:
        model = client.get_model(arguments.model)
        rows = tables.read(arguments.rows, model.inputs, model.unused_inputs)
        result = model.predict(rows, **read_flags(arguments, PredictOptions))
    if arguments.output:
        tables.write(result, arguments.output)
        print(f"Wrote {result.num_rows:,} predictions to {arguments.output}", file=sys.stderr)
        if wants_json(arguments):
            print_json({"model": model.reference, "output": str(arguments.output)})
    elif wants_json(arguments):
        print_json({"model": model.reference, "predictions": result.to_pylist()})
    else:
        print(render(result))


def render(result: "pa.Table") -> str:
    columns = result.to_pydict()
    reasons = columns.pop("reason")
    cells = [[name, *map(number, values)] for name, values in columns.items()]
    if any(reasons):
        cells.append(["reason", *(reason or "" for reason in reasons)])
    return align(list(zip(*cells, strict=True)), left=[len(columns)])

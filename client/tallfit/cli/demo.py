"""tallfit demo"""

import tempfile
from pathlib import Path
from typing import Any

import tallfit
from tallfit.cli.common import Arguments
from tallfit.cli.predict import render

DAYS, ROWS_A_DAY = 4, 250_000
DEVICES = {"desktop": 0.0, "phone": -0.3, "tablet": 0.2}
FORMULA = "cost ~ log(bid) + device"


def register(commands: Any) -> None:
    commands.add_parser("demo", help=run.__doc__, description=run.__doc__).set_defaults(run=run)


def run(arguments: Arguments) -> None:
    """Fit and predict on generated data, in a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch, tallfit.local(Path(scratch, "home")) as client:
        logs = Path(scratch, "logs")
        _write_logs(logs)
        print(f"Generated {DAYS * ROWS_A_DAY:,} rows of Parquet in logs/, where")
        print("cost = 1 + 0.5 log(bid) - 0.3 if phone + 0.2 if tablet + noise.\n")
        print(f"$ tallfit fit logs/ '{FORMULA}' --name cost", flush=True)
        model = client.fit(logs, FORMULA, name="cost")
        print(model.summary())
        print("\n$ tallfit predict cost bid=1.5 device=phone --interval prediction")
        print(render(model.predict({"bid": [1.5], "device": ["phone"]}, interval="prediction")))


def _write_logs(folder: Path) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    random = np.random.default_rng(0)
    folder.mkdir()
    for day in range(DAYS):
        bid = random.lognormal(size=ROWS_A_DAY)
        codes = random.integers(len(DEVICES), size=ROWS_A_DAY)
        effect = np.array(list(DEVICES.values()))[codes]
        cost = 1 + 0.5 * np.log(bid) + effect + random.normal(scale=0.4, size=ROWS_A_DAY)
        device = pa.DictionaryArray.from_arrays(codes, list(DEVICES))
        table = pa.table({"cost": cost, "bid": bid, "device": device})
        parquet.write_table(table, folder / f"day-{day}.parquet")

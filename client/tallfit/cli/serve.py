"""tallfit serve"""

import argparse
import os
from typing import Any

from tallfit.cli.common import Arguments
from tallfit.embedded import service_command, service_environment

SETTINGS = {
    "listen": ("ADDRESS", "A loopback HOST:PORT, or unix:PATH. Default: 127.0.0.1:50051."),
    "home": ("FOLDER", "Where jobs and models are kept. Default: in the user's data folder."),
    "scheduler": ("ADDRESS", "Use this Dask cluster instead of an embedded one."),
    "workers": ("COUNT", "Workers of the embedded cluster. Default: one for each core."),
    "memory_budget": ("SIZE", "For a fit's statistics, such as 4GB."),
}


def register(commands: Any) -> None:
    parser = commands.add_parser("serve", help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    for name, (placeholder, text) in SETTINGS.items():
        flag, text = "--" + name.replace("_", "-"), f"{text} [TALLFIT_{name.upper()}]"
        parser.add_argument(flag, metavar=placeholder, help=text, default=argparse.SUPPRESS)


def run(arguments: Arguments) -> None:
    """Run the gRPC server until it is interrupted."""
    settings = {name: getattr(arguments, name, None) for name in SETTINGS}
    command = service_command()
    os.execve(command[0], command, service_environment(settings))

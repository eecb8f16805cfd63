"""The `tallfit` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

import tallfit
from tallfit.cli import (
    cluster,
    demo,
    describe,
    evaluate,
    fit,
    jobs,
    models,
    predict,
    report,
    score,
    serve,
    test,
)
from tallfit.cli.common import Parser
from tallfit.text import printable_lines


def parser() -> argparse.ArgumentParser:
    root = Parser(prog="tallfit", description="Linear models on Parquet data larger than memory.")
    root.add_argument("--version", action="version", version=f"tallfit {tallfit.__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (
        fit,
        predict,
        score,
        test,
        evaluate,
        describe,
        report,
        models,
        jobs,
        serve,
        cluster,
        demo,
    ):
        module.register(commands)
    root.add_server_flags()
    return root


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or it logs each failed handshake itself
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may not be able to spell a label
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (tallfit.TallfitError, OSError) as error:
        print(f"tallfit: {printable_lines(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tallfit: interrupted", file=sys.stderr)
        return 130
    return 0

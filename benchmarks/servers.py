"""Servers in processes of their own, for the benchmarks that call one over the network."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def listening(*arguments):
    """Run Python; yield the process, and the address that it prints as "Listening on ADDRESS"."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[2].rstrip(",")
        finally:
            process.terminate()


def serving(home, *flags):
    quietly = "--listen", "127.0.0.1:0", "--log-level", "error"
    return listening("-m", "tallfit", "serve", "--home", home, *quietly, *flags)

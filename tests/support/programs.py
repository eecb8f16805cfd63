"""Finding the programs that some tests need, and ports for them."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

INSTALLED = (Path(__file__).parents[2] / ".tools/programs/bin").resolve()  # by .ci/run


def program(name):
    """Return its path. Without it the test is skipped; under .ci/run, it fails."""
    if path := shutil.which(name, path=f"{INSTALLED}{os.pathsep}{os.environ['PATH']}"):
        return path
    give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    return give_up(f"{name} is not installed")


def python(version):
    """Return the path of that version's interpreter itself, and not of a version manager's shim."""
    command = [program(f"python{version}"), "-c", "import sys; print(sys._base_executable)"]
    return subprocess.check_output(command, text=True).strip()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

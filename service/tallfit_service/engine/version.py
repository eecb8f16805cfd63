"""Every process of a cluster must run the same code, as tasks and results travel as pickles."""

import pickle
import socket
import sys
import traceback
from importlib import metadata
from typing import Any

from tallfit_service.errors import Unavailable
from tallfit_service.version import VERSION as RELEASE
from tallfit_service.version import source_digest

VERSION = (
    f"tallfit {RELEASE} (source {source_digest()[:12]}) with distributed "
    f"{metadata.version('distributed')} on Python {sys.version_info.major}.{sys.version_info.minor}"
)


def call(version: str, packed: bytes, *inputs: Any) -> Any:
    """Run a task, which is unpacked only if it comes from the same code.

    Every version must keep this name and its first argument.
    """
    if version != VERSION:
        raise mismatch(f"A Dask worker on {socket.gethostname()}", VERSION, version)
    function, arguments, slots = pickle.loads(packed)
    for slot, value in zip(slots, inputs, strict=True):
        arguments[slot] = value
    try:
        return function(*arguments)
    except Exception as error:
        # Dask keeps the traceback in a cycle, and with it the task's rows and statistics.
        traceback.clear_frames(error.__traceback__)
        raise


def mismatch(who: str, found: object, wanted: str) -> Unavailable:
    """Unavailable, as it passes: in a rolling upgrade, the job should be tried again."""
    has = f"runs {found}" if isinstance(found, str) else f"cannot import tallfit ({found})"
    message = f"{who} {has}, but the server runs {wanted}. Install the same on both."
    return Unavailable(message, "VERSION_MISMATCH")

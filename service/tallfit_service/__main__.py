"""The server process: `python -m tallfit_service [--embedded]`, set up by its environment.

An embedded server belongs to the process that started it. It answers with one line on stdout,
"ready" or why not, and stops when its stdin closes, which happens however the parent ends.
"""

import contextlib
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from tallfit_service.application import Application
from tallfit_service.errors import TallfitError
from tallfit_service.settings import Settings

STOP_SECONDS = 10  # then exit, whatever is still running


def serve(embedded: bool) -> int:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A handler runs on the main thread, which may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    try:
        settings = Settings.from_environment()
        application = Application(settings)
    except (TallfitError, OSError) as error:
        print(error, file=sys.stdout if embedded else sys.stderr, flush=True)
        return 1

    if embedded:
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), b"ready\n")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe any more
        threading.Thread(target=_follow_parent, args=[stop], daemon=True).start()
    else:
        print(f"Listening on {application.address}, with models in {settings.home}", flush=True)
        threading.Thread(target=application.warm, daemon=True).start()

    application.run(stop)
    threading.Timer(STOP_SECONDS, os._exit, [1]).start()
    try:
        application.close()
    finally:
        if embedded:  # the parent may have been killed, so remove the socket's folder for it
            with contextlib.suppress(OSError):
                Path(settings.listen.removeprefix("unix:")).parent.rmdir()
    return 0


def _follow_parent(stop: threading.Event) -> None:
    sys.stdin.buffer.read()
    stop.set()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    status = 1
    try:
        status = serve("--embedded" in sys.argv)
    except Exception:
        logging.exception("The server failed")
    finally:
        os._exit(status)  # without waiting for threads: a solver may be deep in LAPACK

"""`python -m tallfit_service COMMAND [FLAGS]`, which the client starts.

An `embedded` or `answer` process belongs to the one that started it, and tells it on stdout why
it could not start.
"""

import logging
import os
import sys

from tallfit_service.errors import TallfitError
from tallfit_service.settings import EMBEDDED, Settings, StoreSettings


def run(command: str, arguments: list[str]) -> None:
    """The layers are imported only once the flags are known to be good."""
    if command == "migrate":
        store = StoreSettings.load("tallfit migrate", arguments)
        from tallfit_service import logs
        from tallfit_service.store.database import Database

        logs.configure(store.log_format, store.log_level)
        Database(store.home, store.database_url).close()
        return
    fixed = EMBEDDED if command == "embedded" else {}
    settings = Settings.load("tallfit serve", arguments, **fixed)
    from tallfit_service import serving

    if command == "embedded":
        serving.serve_parent(settings, shared=False)
    elif command == "answer":
        serving.serve_parent(settings.model_copy(update={"running_jobs": 0}), shared=True)
    else:
        serving.serve(settings, arguments)


def main(command: str = "serve", *arguments: str) -> int:
    try:
        run(command, list(arguments))
    except SystemExit as exit:  # from the parser
        return int(exit.code or 0)
    except KeyboardInterrupt:  # before the server handles signals
        return 130
    except (TallfitError, OSError) as error:
        print(error, file=sys.stdout if command in ("embedded", "answer") else sys.stderr)
        return 1
    except Exception:
        logging.exception("The server failed")
        return 1
    return 0


if __name__ == "__main__":
    status = 1
    try:
        status = main(*sys.argv[1:])
        sys.stdout.flush()
    finally:
        os._exit(status)  # without waiting for threads: a solver may be deep in LAPACK

"""Puts the layers together as one running server."""

import logging
import threading

from tallfit_service.errors import TallfitError
from tallfit_service.jobs.fitter import Fitter
from tallfit_service.jobs.queue import JobQueue
from tallfit_service.rpc.server import Server
from tallfit_service.settings import Settings
from tallfit_service.store import artifacts
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.database import Database

log = logging.getLogger(__name__)


class Application:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings.home)
        artifacts.sweep(self._database)
        self._catalog = Catalog(self._database, settings.model_cache)
        self._fitter = Fitter(settings.scheduler, settings.workers, settings.memory_budget)
        self._queue = JobQueue(
            self._database,
            self._catalog,
            self._fitter.fit,
            self._fitter.evaluate,
            settings.running_jobs,
            settings.lease_seconds,
        )
        self._server = Server(settings.listen, self._queue, self._catalog)
        self.address = self._server.address
        self._interval = min(1.0, settings.lease_seconds / 4)

    def run(self, stop: threading.Event) -> None:
        """Keep leases and cached names fresh until `stop` is set."""
        while not stop.is_set():
            try:
                self._queue.tend()
                self._catalog.refresh()
            except TallfitError as error:
                log.warning("%s", error)
            stop.wait(self._interval)

    def warm(self) -> None:
        """Start the cluster ahead of the first fit. Predictions work even if this fails."""
        try:
            self._fitter.warm()
        except TallfitError as error:
            log.warning("%s", error)

    def close(self) -> None:
        drained = self._server.stop()
        self._queue.close()
        drained.wait()
        self._database.close()
        self._fitter.close()

"""Puts the layers together, as the settings say."""

import logging
import threading
from functools import partial

from tallfit_service.data.roots import Roots
from tallfit_service.data.uploads import Uploads
from tallfit_service.engine.cache import Cache
from tallfit_service.engine.link import Link
from tallfit_service.errors import TallfitError
from tallfit_service.jobs.fitter import Fitter
from tallfit_service.jobs.queue import JobQueue, QueueSettings
from tallfit_service.rpc.access import Tokens
from tallfit_service.rpc.data import DataService
from tallfit_service.rpc.jobs import JobService
from tallfit_service.rpc.models import ModelService
from tallfit_service.rpc.predictions import PredictionService
from tallfit_service.rpc.server import Door
from tallfit_service.rpc.tls import Certificate
from tallfit_service.settings import Settings
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.database import Database

log = logging.getLogger(__name__)


class Application:
    """The store, the jobs and the handlers of one process."""

    def __init__(self, settings: Settings, private: bool = False) -> None:
        roots = _roots(settings)
        self._fitter = _fitter(settings, roots)
        self._database = Database(settings.home, settings.database_url, settings.migrate)
        self._catalog = Catalog(self._database, settings.model_cache, settings.keep_revisions)
        rules = QueueSettings(
            running_jobs=settings.running_jobs,
            lease_seconds=settings.lease_seconds,
            max_queued_jobs=settings.max_queued_jobs,
            job_retention=settings.job_retention.total_seconds(),
            retry_seconds=settings.retry_seconds,
            private=private,
        )
        self.queue = JobQueue(self._database, self._catalog, self._fitter, rules)
        uploads = _uploads(settings, self.queue)
        self.servicers: list[object] = [
            DataService(roots, uploads),
            JobService(self.queue, roots),
            ModelService(self._catalog),
            PredictionService(self._catalog),
        ]
        self._interval = min(1.0, settings.lease_seconds / 4)
        self._closed, self._nudged = False, threading.Event()
        threading.Thread(target=self._tend, name="tend", daemon=True).start()
        if uploads:  # on a thread of its own, as a slow S3 must not hold up the leases
            tidy = partial(uploads.keep_tidy, lambda: self._closed)
            threading.Thread(target=tidy, name="uploads", daemon=True).start()

    def nudge(self) -> None:
        """Look at the store now, as another process has changed a job."""
        self._nudged.set()

    def warm(self) -> None:
        """Start the cluster ahead of the first fit. Predictions work even if this fails."""
        try:
            self._fitter.warm()
        except TallfitError as error:
            log.warning("%s", error)

    def hand_over(self) -> None:
        """End the watches, and leave the jobs that are not done to another server."""
        self._closed = True
        self.queue.close()

    def close(self) -> None:
        self._database.close()
        self._fitter.close()

    def _tend(self) -> None:
        """Keep leases and cached names fresh."""
        while not self._closed:
            self._nudged.clear()
            try:
                self.queue.tend()
            except TallfitError as error:
                log.warning("%s", error)
            except Exception:
                log.exception("Tending the jobs failed")
            self._nudged.wait(self._interval)


def door(settings: Settings, shared: bool = False) -> Door:
    credentials = None
    if settings.tls_cert and settings.tls_key:
        files = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        credentials = Certificate(*files).credentials()
    tokens = Tokens(settings.tokens_file) if settings.tokens_file else None
    age = settings.max_connection_age.total_seconds()
    return Door(settings.listen, credentials, tokens, shared, settings.max_streams, age)


def _roots(settings: Settings) -> Roots:
    """None stands for anywhere."""
    if not settings.data_roots:
        return Roots(None, settings.output_roots or None)
    readable = filter(None, [*settings.data_roots, _upload_root(settings)])
    return Roots(readable, settings.output_roots or ())


def _upload_root(settings: Settings) -> str | None:
    """Workers elsewhere cannot read the home."""
    return settings.upload_root or (None if settings.scheduler else str(settings.home / "uploads"))


def _uploads(settings: Settings, queue: JobQueue) -> Uploads | None:
    if not (root := _upload_root(settings)):
        return None
    retention = settings.upload_retention.total_seconds()
    return Uploads(root, settings.max_upload_size, retention, queue.locations_in_use)


def _fitter(settings: Settings, roots: Roots) -> Fitter:
    tls = settings.dask_tls_ca, settings.dask_tls_cert, settings.dask_tls_key
    location = settings.cache_location or str(settings.home / "cache")
    return Fitter(
        Link.of(settings.scheduler, *tls),
        settings.workers,
        settings.memory_budget,
        roots=roots,
        cache=Cache(location, settings.cache_size) if settings.cache_size else None,
    )

"""The Dask cluster that jobs run on: a separate one, or one inside this process."""

import logging
import threading
from collections.abc import Callable

from dask.system import CPU_COUNT
from distributed import Client, Security, SpecCluster
from distributed.system import MEMORY_LIMIT

from tallfit_service import metrics
from tallfit_service.engine import embedded, nodes
from tallfit_service.engine.link import Link
from tallfit_service.engine.process import tune_process
from tallfit_service.engine.session import Session
from tallfit_service.errors import Unavailable

CONNECT_SECONDS = 10
PROGRESS_TOPIC = "tallfit-progress"


class Cluster:
    """Connects on first use, and again after the scheduler was lost."""

    local_memory = MEMORY_LIMIT  # of this machine or its container
    local_threads = CPU_COUNT

    def __init__(self, link: Link | None = None, workers: int | None = None) -> None:
        self._link, self._workers = link, workers or CPU_COUNT
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._embedded: SpecCluster | None = None
        self.listeners: dict[str, Callable[[int, int], None]] = {}  # by pass; gets task and rows

    def start(self) -> None:
        self.session()

    def session(self) -> Session:
        with self._lock:
            if self._session and not self._session.alive:
                self._session.close()
                self._session = None
            if self._session is None:
                tune_process()
                nodes.configure_dask()
                logging.getLogger("distributed").setLevel(logging.CRITICAL)  # jobs log what fails
                self._session = self._connect(self._link) if self._link else self._embed()
                self._session.client.subscribe_topic(PROGRESS_TOPIC, self._on_progress)
            return self._session

    def threads(self) -> int:
        """Return how many tasks can run at once; 0 while there is no worker."""
        return self.session().threads if self._link else self._workers

    def on_each_worker(self, function: Callable[[], None], is_slow: bool = False) -> None:
        """For tidying up, so a worker or scheduler that has gone is no failure.

        It is waited for only in this process, and only if it is quick.
        """
        if self._link is None and is_slow:
            threading.Thread(target=function, name="tidy").start()
        elif self._link is None:
            function()
        elif (session := self._session) and session.alive:
            session.broadcast(function)

    def close(self) -> None:
        with self._lock:
            for part in (self._session, self._embedded):
                if part is not None:
                    part.close()
            self._session = self._embedded = None

    def _connect(self, link: Link) -> Session:
        session = None
        try:
            security = Security(**link.security("client"))
            session = Session(
                Client(link.address, None, CONNECT_SECONDS, set_as_default=False, security=security)
            )
            session.follow()
            return session
        except (OSError, Unavailable) as error:
            if session:
                session.close()
            if isinstance(error, Unavailable):
                raise
            cause = error.__cause__ or error
            message = f"Cannot reach the Dask scheduler at {link.address}: {cause}"
            raise Unavailable(message, "NO_SCHEDULER") from None

    def _embed(self) -> Session:
        self._embedded = self._embedded or embedded.start(self._workers)
        metrics.WORKERS.set(1)
        return Session(embedded.connect(self._embedded), self._workers)

    def _on_progress(self, event: tuple[float, tuple[str, int, int]]) -> None:
        name, task, rows = event[1]
        if listener := self.listeners.get(name):
            listener(task, rows)

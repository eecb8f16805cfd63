"""The way from a job to the cluster. Dask and Numba are imported only once a job needs them."""

import datetime
import threading
from typing import TYPE_CHECKING

from tallfit_service.engine.cache import Cache
from tallfit_service.engine.link import Link
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.scoring.spec import ScoreSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.model import Model
from tallfit_service.progress import Monitor
from tallfit_service.store.jobs import Json

if TYPE_CHECKING:
    from tallfit_service.data.roots import Roots
    from tallfit_service.engine.cluster import Cluster


class Fitter:
    def __init__(
        self,
        scheduler: Link | None,
        workers: int | None,
        memory_budget: int | None,
        *,
        roots: Roots | None = None,
        cache: Cache | None = None,
    ) -> None:
        self._scheduler, self._workers = scheduler, workers
        self._memory_budget, self._roots, self._cache = memory_budget, roots, cache
        self._cluster: Cluster | None = None
        self._lock = threading.Lock()  # also for imports: two threads at them can deadlock

    def fit(
        self, spec: FitSpec, monitor: Monitor, today: datetime.date, previous: Model | None = None
    ) -> Artifact:
        with self._lock:
            from tallfit_service.fitting.driver import fit
        return fit(spec, self._context(monitor, today, previous))

    def plan(
        self, spec: FitSpec, monitor: Monitor, today: datetime.date, previous: Model | None = None
    ) -> Json:
        """Return the fields of a FitPlan message."""
        with self._lock:
            from tallfit_service.fitting.dry_run import plan
        return plan(spec, self._context(monitor, today, previous))

    def evaluate(
        self, model: Model, spec: EvaluationSpec, monitor: Monitor, today: datetime.date
    ) -> Json:
        with self._lock:
            from tallfit_service.fitting.evaluation import evaluate
        return evaluate(model, spec, self._context(monitor, today))

    def score(
        self, model: Model, spec: ScoreSpec, monitor: Monitor, today: datetime.date, job: str
    ) -> Json:
        with self._lock:
            from tallfit_service.fitting.scoring.driver import score
        return score(model, spec, self._context(monitor, today), job)

    def warm(self) -> None:
        with self._lock:
            import tallfit_service.fitting.driver  # noqa: F401
        self._load().start()

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()

    def _context(
        self, monitor: Monitor, today: datetime.date, previous: Model | None = None
    ) -> Context:
        budget = self._memory_budget
        return Context(self._load(), monitor, today, budget, self._roots, self._cache, previous)

    def _load(self) -> Cluster:
        with self._lock:
            if self._cluster is None:
                from tallfit_service.engine.cluster import Cluster

                self._cluster = Cluster(self._scheduler, self._workers)
            return self._cluster

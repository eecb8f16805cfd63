"""The way from a job to the cluster. Dask and Numba are imported only once a fit needs them."""

import datetime
import threading
from typing import TYPE_CHECKING

from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.model import Model
from tallfit_service.progress import Monitor
from tallfit_service.store.jobs import Json

if TYPE_CHECKING:
    from tallfit_service.engine.cluster import Cluster


class Fitter:
    def __init__(
        self, scheduler: str | None, workers: int | None, memory_budget: int | None
    ) -> None:
        self._scheduler, self._workers, self._memory_budget = scheduler, workers, memory_budget
        self._cluster: Cluster | None = None
        self._lock = threading.Lock()

    def fit(self, spec: FitSpec, monitor: Monitor, today: datetime.date) -> Artifact:
        cluster = self._load()
        return self._fit(spec, cluster, monitor, memory_budget=self._memory_budget, today=today)

    def evaluate(
        self, model: Model, spec: EvaluationSpec, monitor: Monitor, today: datetime.date
    ) -> Json:
        cluster = self._load()
        return self._evaluate(model, spec, cluster, monitor, today)

    def warm(self) -> None:
        self._load().start()

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()

    def _load(self) -> "Cluster":
        with self._lock:
            if self._cluster is None:
                from tallfit_service.engine.cluster import Cluster
                from tallfit_service.fitting.driver import fit
                from tallfit_service.fitting.evaluation import evaluate

                self._fit, self._evaluate = fit, evaluate
                self._cluster = Cluster(self._scheduler, self._workers)
            return self._cluster

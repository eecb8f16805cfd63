"""The entry point of a fit."""

import datetime
from collections.abc import Callable

from tallfit_service.engine.cluster import Cluster
from tallfit_service.fitting.ols import fit_ols
from tallfit_service.fitting.problem import Problem, prepare
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.artifact import Artifact
from tallfit_service.progress import Monitor

DRIVERS: dict[str, Callable[[Problem], Artifact]] = {"ols": fit_ols}


def fit(
    spec: FitSpec,
    cluster: Cluster,
    monitor: Monitor,
    *,
    memory_budget: int | None,
    today: datetime.date,
) -> Artifact:
    """`memory_budget` is the server's, by default half its memory; a request may only lower it."""
    ceiling = memory_budget or cluster.local_memory // 2
    budget = min(spec.memory_budget or ceiling, ceiling)
    return DRIVERS[spec.method](prepare(spec, cluster, monitor, budget, today))

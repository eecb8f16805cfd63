"""The entry point of a fit."""

import datetime
from importlib import import_module

from tallfit_service.engine.cluster import Cluster
from tallfit_service.fitting.methods import METHODS
from tallfit_service.fitting.problem import prepare
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.artifact import Artifact
from tallfit_service.progress import Monitor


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
    module, function = METHODS[spec.method].driver.split(":")
    driver = getattr(import_module(f"{__package__}.{module}"), function)
    problem = prepare(spec, cluster, monitor, budget, today)
    try:
        return driver(problem)
    finally:
        problem.passes.close()

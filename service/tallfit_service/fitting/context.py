"""All that a job gets from the server that runs it."""

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tallfit_service.engine.cache import Cache
from tallfit_service.model.model import Model
from tallfit_service.progress import Monitor

if TYPE_CHECKING:
    from tallfit_service.data.roots import Roots
    from tallfit_service.engine.cluster import Cluster


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    monitor: Monitor = field(default_factory=Monitor)
    today: datetime.date = field(default_factory=datetime.date.today)  # when it was submitted
    memory_budget: int | None = None  # by default, half the server's memory
    roots: Roots | None = None
    cache: Cache | None = None
    previous: Model | None = None  # the revision that a refit repeats

    def budget(self, asked: int | None = None) -> int:
        """Return the bytes that a job may hold; its request may only lower the server's figure."""
        ceiling = self.memory_budget or self.cluster.local_memory // 2
        return min(asked or ceiling, ceiling)

"""The benchmark jobs and their goals."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Job:
    title: str
    data: str
    peer_job: str = ""
    peers: tuple[str, ...] = ()
    goal: float = 2  # times faster than the fastest peer, or at most times slower than `baseline`
    memory_gb: float = 1
    options: dict = field(default_factory=dict)
    formula: str | None = None  # by default the dataset's own
    tolerance: float = 1e-6  # on the coefficient of x0; peers stop short of full precision
    own_peers: bool = False
    baseline: str | None = None

    def agrees(self, ours: dict, peer: dict) -> bool:
        return math.isclose(ours["x0"], peer["x0"], abs_tol=self.tolerance)


JOBS = {
    "dense": Job(
        "least squares, 10M x 50", "dense", "ols", ("dask-array", "sklearn", "glum", "duckdb"), 2.5
    ),
    "logs": Job("least squares, 20M rows, 1,311 levels", "logs", "ols", ("glum", "pyfixest"), 10),
}

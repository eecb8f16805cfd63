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


_NUMBERS = " + ".join(f"x{j}" for j in range(8))
_CATEGORIES = "hour + weekday + device + region + advertiser + site"
_GROUP = "floor(1e6 * abs(x0)) - 1000 * floor(1e3 * abs(x0))"  # three of its digits

JOBS = {
    "dense": Job(
        "least squares, 10M x 50", "dense", "ols", ("dask-array", "sklearn", "glum", "duckdb"), 2.5
    ),
    "logs": Job("least squares, 20M rows, 1,311 levels", "logs", "ols", ("glum", "pyfixest"), 10),
    "lasso-cv": Job(
        "lasso, 100 penalties, 10 folds, 1M x 300",
        "path",
        "lasso-cv",
        ("sklearn",),
        15,
        options={"method": "lasso", "standardize": False},
        tolerance=2e-3,
    ),
    "logistic": Job(
        "logistic regression, 20M rows, 1,311 levels",
        "logs",
        "logistic",
        ("glum",),
        4,
        2,
        options={"family": "binomial"},
        formula=f"click ~ {_NUMBERS} + {_CATEGORIES}",
        tolerance=1e-5,
    ),
    "absorbed": Job(
        "absorbed effects, 10M rows, 220k levels",
        "wide",
        "ols",
        ("pyfixest",),
        3,
        2,
        formula=f"y ~ {_NUMBERS} | region + site + keyword",
    ),
    "dense-robust": Job(
        "HC1 errors, 10M x 50", "dense", goal=2.2, options={"covariance": "hc1"}, baseline="dense"
    ),
    "logs-robust": Job(
        "HC1 errors, 20M rows, 1,311 levels",
        "logs",
        goal=2.2,
        options={"covariance": "hc1"},
        baseline="logs",
    ),
    "dense-groups": Job(
        "1,000 groups, 10M x 50", "dense", memory_gb=2, options={"by": _GROUP}, baseline="dense"
    ),
    "million": Job(
        "lasso on a million columns, 10M rows",
        "wide",
        memory_gb=2,
        options={"method": "lasso", "penalty": 2e-5, "standardize": False},
        formula=f"y ~ {_NUMBERS} + region + site + keyword + region:site + keyword:(x0 + x1)",
    ),
}

"""The benchmark jobs whose peers are in own_peers.py, and the settings that both sides share."""

import math

from jobs import Job

FOLDS = 10
SUBSET_COLUMNS = 40
SEQUENTIAL_COLUMNS = 12  # scikit-learn refits every candidate, so more would not finish
SPLINE_COLUMNS, SPLINE_DF = 10, 8
KERNEL_COLUMNS, CENTRES, SIGMA, KERNEL_PENALTY = 8, 1000, 3.0, 1e-6
TEST_COLUMN, TEST_ABOVE = "x299", 1.28  # a tenth of the rows, unrelated to the kernel's inputs
WIDE_PENALTY = 2e-5


def inputs(count: int, term: str = "{}") -> str:
    return " + ".join(term.format(f"x{j}") for j in range(count))


class SameFit(Job):
    """Folds and knots differ between tools, so the mean squared residuals are compared."""

    def agrees(self, ours: dict, peer: dict) -> bool:
        statistics = ours["statistics"]
        return math.isclose(statistics["rss"] / statistics["rows"], peer["error"], rel_tol=1e-3)


class SameTestError(Job):
    """Each tool draws its own centres, which moves the error by a little."""

    def agrees(self, ours: dict, peer: dict) -> bool:
        return ours["statistics"]["test_error"] <= 1.005 * peer["test_error"]


class NoWorseObjective(Job):
    def agrees(self, ours: dict, peer: dict) -> bool:
        statistics = ours["statistics"]
        loss = statistics["deviance"] / (2 * statistics["rows"])
        return loss + WIDE_PENALTY * ours["l1_norm"] <= peer["objective"] * (1 + 1e-9)


def _tuned(method: str, peer: str = "sklearn", columns: int = 300, **options: str) -> Job:
    name = "-".join([options.get("variant", method).replace("_", "-"), "cv"])
    return SameFit(
        f"{' '.join([method, *options.values()])}, {FOLDS} folds, 1M x {columns}",
        "path",
        name,
        (peer,),
        goal=5,
        options={"method": method, "folds": FOLDS, **options},
        formula=f"y ~ {inputs(columns)}",
        own_peers=True,
    )


_LASSO = {"method": "lasso", "penalty": WIDE_PENALTY, "standardize": False}
_WIDE = f"{inputs(8)} + region + site + keyword"
METHOD_JOBS = {
    "lars": _tuned("lars", variant="lasso"),
    "lar": _tuned("lars", variant="lar"),
    "omp": _tuned("omp"),
    "pcr": _tuned("pcr"),
    "pls": _tuned("pls"),
    "forward": _tuned("forward", columns=SEQUENTIAL_COLUMNS),
    "backward": _tuned("backward", columns=SEQUENTIAL_COLUMNS),
    "best-subset": _tuned("best_subset", "abess", SUBSET_COLUMNS),
    "best-subset-dense": Job(
        f"best_subset, {FOLDS} folds, 10M x {SUBSET_COLUMNS}, every column active",
        "dense",
        options={"method": "best_subset", "folds": FOLDS},
        formula=f"y ~ {inputs(SUBSET_COLUMNS)}",
    ),
    "spline": SameFit(
        f"{SPLINE_COLUMNS} B-splines of {SPLINE_DF} df, 1M rows",
        "path",
        "spline",
        ("formulaic-glum",),
        goal=5,
        formula=f"y ~ {inputs(SPLINE_COLUMNS, f'bs({{}}, df={SPLINE_DF})')}",
        own_peers=True,
    ),
    "nystroem": SameTestError(
        f"kernel ridge on {CENTRES:,} centres, 1M x {KERNEL_COLUMNS}",
        "path",
        "nystroem",
        ("sklearn",),
        goal=2,
        memory_gb=2,
        options={
            "method": "kernel_ridge",
            "centres": CENTRES,
            "sigma": SIGMA,
            "penalty": KERNEL_PENALTY,
            "standardize": False,
            "test": f"{TEST_COLUMN} > {TEST_ABOVE}",
        },
        formula=f"I(sin(x0) * x1 + y / 20) ~ {inputs(KERNEL_COLUMNS)}",
        own_peers=True,
    ),
    "wide-lasso": NoWorseObjective(
        "lasso, 10M rows, 220k levels",
        "wide",
        "lasso",
        ("glum", "skglm", "celer"),
        goal=10,
        memory_gb=2,
        options=_LASSO,
        own_peers=True,
    ),
    "wide-logistic": NoWorseObjective(
        "logistic lasso, 10M rows, 220k levels",
        "wide",
        "logistic-lasso",
        ("glum", "sklearn"),
        goal=2,
        memory_gb=2,
        options=_LASSO | {"family": "binomial"},
        formula=f"click ~ {_WIDE}",
        own_peers=True,
    ),
    "absorbed-clustered": Job(
        "absorbed effects, errors clustered by site, 10M rows, 220k levels",
        "wide",
        "clustered",
        ("pyfixest",),
        goal=3,
        memory_gb=2,
        options={"cluster": "site"},
        formula=f"y ~ {inputs(8)} | region + site + keyword",
        own_peers=True,
    ),
}

"""The benchmark jobs, their peers and their goals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from peers import Task, penalized, tuned, unpenalized
from workloads import LOG_LEVELS, WIDE_LEVELS, WORKLOADS

NEAR_FLOOR = 1.3  # a job this close to its decode time needs no other ratio


def same_slope(tolerance):
    """Peers stop short of full precision."""
    return lambda ours, peer: math.isclose(ours["x0"], peer["x0"], abs_tol=tolerance)


def same_error(tolerance):
    """For when folds, knots or names differ between tools."""
    return lambda ours, peer: math.isclose(
        ours["deviance"] / ours["rows"], peer["error"], rel_tol=tolerance
    )


def no_worse_objective(ours, peer):
    objective = ours["deviance"] / (2 * ours["rows"]) + penalized.PENALTY * ours["l1_norm"]
    return objective <= peer["objective"] * (1 + 1e-9)


def no_worse_test_error(ours, peer):
    """Each tool draws its own centres, which moves the error by a little."""
    return ours["test_error"] <= 1.005 * peer["test_error"]


class Lead(NamedTuple):
    """Over the fastest peer. One that was stopped in its first run is set beside our first."""

    ratio: float
    peer: str
    seconds: float
    over: str  # a prefix for both figures, if it was stopped


@dataclass(frozen=True)
class Job:
    title: str
    data: str
    numbers: int | list[str]  # a count stands for x0, x1 and so on
    categories: list[str] = field(default_factory=list)
    peers: dict[str, Callable] = field(default_factory=dict)
    goal: float = 2  # times faster than the fastest peer, or at most times slower than `baseline`
    memory_gb: float | None = 1
    options: dict = field(default_factory=dict)
    response: str = "y"
    formula: str | None = None  # by default the response on all those columns
    above: tuple[str, float] | None = None
    agrees: Callable[[dict, dict], bool] = field(default=same_slope(1e-6))
    baseline: str | None = None

    def task(self, folder: Path) -> Task:
        numbers = names(self.numbers) if isinstance(self.numbers, int) else self.numbers
        files = sorted(map(str, folder.glob("*.parquet")))
        return Task(files, numbers, self.categories, self.response, self.above)

    def lead(self, contenders: dict[str, dict]) -> Lead | None:
        times = [
            (row.get("seconds") or row["over"], peer, "over" in row)
            for peer, row in contenders.items()
            if peer in self.peers and "failure" not in row
        ]
        if not times:
            return None
        seconds, peer, stopped = min(times)
        ours = contenders["tallfit"]["first" if stopped else "seconds"]
        return Lead(seconds / ours, peer, seconds, "over " if stopped else "")

    def request(self, task: Task) -> dict:
        formula = f"{task.response} ~ {' + '.join([*task.numbers, *task.categories])}"
        where = {"where": "{} > {}".format(*self.above)} if self.above else {}
        return {"formula": self.formula or formula, "cache": False, **where, **self.options}


def first_rows(folder: Path) -> Path:
    """The file that contenders warm up on."""
    return folder.with_name(f"{folder.name}.first-rows")


def names(count):
    return [f"x{j}" for j in range(count)]


def terms(count, term="{}"):
    return " + ".join(map(term.format, names(count)))


def _of(*peers):
    return {peer.__name__: peer for peer in peers}


_LOGS, _WIDE = list(LOG_LEVELS), list(WIDE_LEVELS)
_ON_NUMBERS = _of(unpenalized.sklearn, unpenalized.duckdb, unpenalized.dask)
_ON_LEVELS = _of(unpenalized.glum, unpenalized.pyfixest)
_ABSORBED = f"y ~ {terms(8)} | region + site + keyword"
_LASSO = {"method": "lasso", "penalty": penalized.PENALTY, "standardize": False}
_CURVED = "I(sin(x0) * x1 + y / 20)"
_GROUP = "floor(1e6 * abs(x0)) - 1000 * floor(1e3 * abs(x0))"  # three of its digits


def _glm(family, response, **more):
    title = f"{family} regression, 20M rows, 1,311 levels"
    peers = {"glum": partial(unpenalized.glum, family=family)}
    more |= {"options": {"family": family}, "response": response, "agrees": same_slope(1e-5)}
    return Job(title, "logs", 8, _LOGS, peers, memory_gb=2, **more)


def _tuned(method, peer, columns=300, goal=5, by="sklearn", **options):
    title = f"{' '.join([method, *options.values()])}, {tuned.FOLDS} folds, 1M x {columns}"
    options |= {"method": method, "folds": tuned.FOLDS}
    return Job(title, "path", columns, [], {by: peer}, goal, 1, options, agrees=same_error(1e-3))


def _sklearn(estimator, **options):
    return partial(tuned.sklearn, estimator=estimator, **options)


def _kernel(method, learner, centres, **options):
    options |= {"method": method, "centres": centres, "sigma": penalized.SIGMA}
    options |= {"standardize": False, "test": "{} > {}".format(*penalized.HELD_OUT)}
    peers = {"sklearn": partial(penalized.nystroem, centres=centres, learner=learner)}
    title, formula = f"{method}, {centres:,} centres, 1M x 8", f"{_CURVED} ~ {terms(8)}"
    more = {"memory_gb": 2, "options": options, "formula": formula, "agrees": no_worse_test_error}
    return Job(title, "path", 8, [], peers, **more)


def _fixed(method, penalty, q=None, **options):
    peers = {"skglm": partial(tuned.skglm, penalty=penalty, alpha=0.01, **options)}
    options |= {"method": method, "penalty": 0.01, "standardize": False} | ({"q": q} if q else {})
    title = f"{method} at one penalty, 1M x 300"
    return Job(title, "path", 300, [], peers, options=options, agrees=same_error(1e-4))


def _layout(data, title, numbers=20, categories=(), peers=_ON_NUMBERS, **more):
    rows = WORKLOADS[data].files * WORKLOADS[data].rows
    return Job(f"{title}, {rows / 1e6:g}M rows", data, numbers, list(categories), peers, **more)


def _by_formula(title, data, numbers, categories, right, absorbed=None, **more):
    """`absorbed` is the same model as pyfixest would have it."""
    peers = {"glum": partial(unpenalized.glum, formula=right)}
    if absorbed:
        peers["pyfixest"] = partial(unpenalized.pyfixest, formula=f"y ~ {absorbed}")
    return Job(title, data, numbers, categories, peers, formula=f"y ~ {right}", **more)


# fmt: off
STANDARD = {
    "dense": Job("least squares, 10M x 50", "dense", 50, [], _ON_NUMBERS, 2.5),
    "dense-spark": Job("least squares, 10M x 50", "dense", 50, [],
                       _of(unpenalized.spark), 20),
    "logs": Job("least squares, 20M rows, 1,311 levels", "logs", 8, _LOGS, _ON_LEVELS, 10),
    "logistic": _glm("binomial", "click", goal=4),
    "lasso-cv": _tuned("lasso", _sklearn("LassoCV", precompute=True, copy_X=False), goal=15),
    "absorbed": Job("absorbed effects, 10M rows, 220k levels", "wide", 8, _WIDE,
                    _of(unpenalized.pyfixest), 3, 2, formula=_ABSORBED),
    "wide-lasso": Job("lasso, 10M rows, 220k levels", "wide", 8, _WIDE,
                      _of(penalized.skglm, penalized.celer), 10, 2, _LASSO,
                      agrees=no_worse_objective),
    "small-categories": Job("three small categories, 20M rows", "logs", [], _LOGS[:3],
                            {"duckdb": unpenalized.duckdb_cells,
                             "polars": unpenalized.polars_cells}, 1, agrees=same_error(1e-9)),
}
METHODS = {
    "poisson": _glm("poisson", "click"),
    "gamma": _glm("gamma", "y", formula=f"exp(y) ~ {terms(8)} + {' + '.join(_LOGS)}"),
    "ridge": _tuned("ridge", tuned.ridge),
    "elastic-net": _tuned("elastic_net", _sklearn("ElasticNetCV", precompute=True, copy_X=False)),
    "scad": _fixed("scad", "SCAD", gamma=3.7),
    "mcp": _fixed("mcp", "MCPenalty", gamma=3.0),
    "group-lasso": _fixed("group_lasso", "L1"),  # every group is one column
    "bridge": _fixed("bridge", "L0_5", q=0.5),
    "lars": _tuned("lars", _sklearn("LassoLarsCV", precompute=True), variant="lasso"),
    "lar": _tuned("lars", _sklearn("LarsCV", precompute=True), variant="lar"),
    # No Python library has these two, so each is set beside the nearest path that one has.
    "stagewise": _tuned("stagewise", _sklearn("LassoLarsCV", precompute=True)),
    "bregman": _tuned("bregman", _sklearn("LassoCV", precompute=True, copy_X=False)),
    # Half as many again as the 30 true columns; tallfit goes on to all 300.
    "omp": _tuned("omp", _sklearn("OrthogonalMatchingPursuitCV", max_iter=45)),
    "pcr": _tuned("pcr", partial(tuned.projected, path_of=tuned.pcr_path)),
    "pls": _tuned("pls", partial(tuned.projected, path_of=tuned.pls_path)),
    # scikit-learn refits every candidate, so it would not finish on more columns.
    "forward": _tuned("forward", partial(tuned.sequential, direction="forward"), 12),
    "backward": _tuned("backward", partial(tuned.sequential, direction="backward"), 12),
    "stepwise": _tuned("stepwise", partial(tuned.sequential, direction="forward"), 12,
                       criterion="cv"),
    "best-subset": _tuned("best_subset", tuned.abess, 40, by="abess"),
    "spline": Job("ten B-splines of 8 df, 1M rows", "path", 10, [],
                  {"formulaic and glum": partial(unpenalized.formulaic_glum,
                                                 terms=terms(10, "bs({}, df=8)"))},
                  5, formula=f"y ~ {terms(10, 'bs({}, df=8)')}", agrees=same_error(1e-3)),
    "kernel-ridge": _kernel("kernel_ridge", penalized.ridge, 1000,
                            penalty=penalized.KERNEL_PENALTY),
    # Its peer gives the same mean, and is spared the search for the penalty.
    "gaussian-process": _kernel("gaussian_process", penalized.ridge, 1000),
    "svr": _kernel("svr", penalized.svr, 200,
                   penalty=penalized.KERNEL_PENALTY, epsilon=penalized.EPSILON),
    "wide-logistic": Job("logistic lasso, 10M rows, 220k levels", "wide", 8, _WIDE,
                         _of(penalized.glum, penalized.liblinear), 2, 2,
                         _LASSO | {"family": "binomial"}, "click", agrees=no_worse_objective),
    "clustered": Job("absorbed effects and clustered errors, 10M rows", "wide", 8, _WIDE,
                     {"pyfixest": partial(unpenalized.pyfixest, cluster="site")}, 3, 2,
                     {"cluster": "site"}, formula=_ABSORBED),
}
COSTS = {
    "dense-robust": Job("HC1 errors, 10M x 50", "dense", 50, goal=2.2,
                        options={"covariance": "hc1"}, baseline="dense"),
    "logs-robust": Job("HC1 errors, 20M rows, 1,311 levels", "logs", 8, _LOGS, goal=2.2,
                       options={"covariance": "hc1"}, baseline="logs"),
    "dense-groups": Job("1,000 groups, 10M x 50", "dense", 50, memory_gb=2,
                        options={"by": _GROUP}, baseline="dense"),
    "million": Job("lasso on a million columns, 10M rows", "wide", 8, _WIDE, memory_gb=2,
                   options=_LASSO, formula=f"y ~ {terms(8)} + region + site + keyword"
                                           " + region:site + keyword:(x0 + x1)"),
}
BREADTH = {
    "tiny-files": _layout("tiny-files", "10,000 files of 8 numbers", 8),
    "one-group": _layout("one-group", "one row group of 5 GB", 50),
    "many-columns": _layout("many-columns", "5 columns used of 2,000", 4),
    "zstd": _layout("zstd", "zstd, 20 numbers"),
    "gzip": _layout("gzip", "gzip, 20 numbers"),
    "none": _layout("none", "no compression, 20 numbers"),
    "float32": _layout("float32", "20 float32 columns"),
    "integers": _layout("integers", "20 integer columns"),
    "decimals": _layout("decimals", "20 decimal columns"),
    "nulls": _layout("nulls", "30% nulls in three of 20 columns",
                     peers=_of(unpenalized.sklearn, unpenalized.duckdb)),
    "filter": _layout("dense", "a filter that keeps 1%, 50 numbers", 50, above=("x1", 2.326),
                      peers=_of(unpenalized.sklearn, unpenalized.duckdb)),
    "plain-text": _layout("plain-text", "plain-encoded text, 1,311 levels", 8, _LOGS, _ON_LEVELS),
    "integer-keys": _layout("integer-keys", "integer keys, 1,311 levels", 8, _LOGS, _ON_LEVELS,
                            formula=f"y ~ {terms(8)} + {' + '.join(map('C({})'.format, _LOGS))}"),
    "fifty-categories": _layout("fifty-categories", "50 categories", 2,
                                [f"g{k}" for k in range(50)], _ON_LEVELS),
    "5000-columns": _layout("5000-columns", "5,000 numbers", 5000, memory_gb=None,
                            peers=_of(unpenalized.sklearn)),
    "category-by-category": _by_formula(
        "24 by 50 levels crossed, 20M rows", "logs", 8, ["hour", "region"],
        f"{terms(8)} + hour * region", f"{terms(8)} | hour^region"),
    "category-by-spline": _by_formula(
        "a spline for each of 30 levels, 8M rows", "plain-text", 2, ["device"],
        "x0 + device * bs(x1, df=6)", agrees=same_error(1e-4)),
    "ill-conditioned": Job(
        "a cubic in the year beside 3,000 levels, 8M rows", "ill-conditioned",
        [*names(6), "year"], ["site"],
        {"pyfixest": partial(unpenalized.pyfixest, alternating=True,
                             formula=f"y ~ {terms(6)} + year + I(year**2) + I(year**3) | site")},
        formula=f"y ~ {terms(6)} + year + I(year**2) + I(year**3) + site"),
}
# fmt: on
SETS = {"standard": STANDARD, "methods": METHODS, "costs": COSTS, "breadth": BREADTH}
JOBS = {name: job for jobs in SETS.values() for name, job in jobs.items()}

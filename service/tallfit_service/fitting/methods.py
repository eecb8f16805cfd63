"""The methods: each one's driver, and the options that apply to it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from tallfit_service.errors import InvalidArgument, suggestion

EVERYWHERE = {
    "data", "formula", "where", "weights", "frequency", "offset", "missing", "absent_columns",
    "method", "family", "memory_budget", "cache", "resurvey", "smearing",
}  # fmt: skip
FOLD_OPTIONS = {"folds", "fold_column", "fold_by", "validation"}
STEP_OPTIONS = {"penalty", "bound", "size", "components", "f_enter"}  # each fixes the step

CRITERIA_BY_DF = ("aic", "bic", "cp", "gcv")  # the others need folds
_SCREENING = {"screen_correlation", "screen_top"}
_HOLDING_OUT = {"test", "seed", "fold_by"}
_TUNING = FOLD_OPTIONS | _HOLDING_OUT | {"criterion", "standardize"}
_FROM_MOMENTS = _TUNING | _SCREENING | {"by"}
_PENALIZED = _FROM_MOMENTS | {"penalty", "penalties", "penalty_factors", "max_iterations"}
_SPARSE = _PENALIZED | {"signs", "relax", "inference"}
_CONVEX = {"route", "exposure"}
_SUBSET = _FROM_MOMENTS | {"size", "inference"}
_KERNEL = _HOLDING_OUT | {"kernel", "sigma", "degree", "coef0", "centres", "penalty", "standardize"}


@dataclass(frozen=True)
class Method:
    driver: str  # module:function in this package; imported on first use
    options: set[str]
    families: bool = False  # it takes other families than the gaussian
    criterion: str | None = "cv"  # what chooses the step, if the request does not
    standardize: str = "true"
    every_level: bool = True

    @property
    def kind(self) -> str:
        """One of "unpenalized", "penalized", "selection" and "kernel"."""
        return self.driver.partition(":")[0].partition(".")[0]


_OLS = {
    "by",
    "covariance",
    "cluster",
    "variance",
    "exposure",
    "max_iterations",
    "anova",
    "diagnose",
}
_PENALTY, _SELECT = "penalized.driver:fit_penalized", "selection:fit_selection"
_RIDGE, _LASSO = _PENALIZED | _CONVEX, _SPARSE | _CONVEX
METHODS = {
    "ols": Method(
        "unpenalized.driver:fit_unpenalized",
        _OLS | _SCREENING,
        families=True,
        criterion=None,
        every_level=False,
    ),
    "ridge": Method(_PENALTY, _RIDGE | {"bound", "signs"}, families=True, standardize="numeric"),
    "lasso": Method(_PENALTY, _LASSO | {"bound"}, families=True, standardize="numeric"),
    "elastic_net": Method(_PENALTY, _LASSO | {"l1_ratio"}, families=True, standardize="numeric"),
    "group_lasso": Method(_PENALTY, _LASSO | {"group_norm"}, families=True),
    "scad": Method(_PENALTY, _SPARSE | {"gamma"}),
    "mcp": Method(_PENALTY, _SPARSE | {"gamma"}),
    "bridge": Method(_PENALTY, _SPARSE | {"q"}),
    "lars": Method(_SELECT, _SUBSET | {"variant", "penalty", "relax"}, criterion=None),
    "stagewise": Method(_SELECT, _SUBSET | {"step_size", "max_iterations", "relax"}),
    "bregman": Method(_SELECT, _SUBSET | {"step_size", "max_iterations", "relax"}),
    "omp": Method(_SELECT, _SUBSET),
    "best_subset": Method(_SELECT, _SUBSET | {"subsets", "time_limit"}),
    "forward": Method(_SELECT, _SUBSET | {"f_enter"}),
    "backward": Method(_SELECT, _SUBSET | {"f_enter"}),
    "stepwise": Method(
        _SELECT, _FROM_MOMENTS | {"f_enter", "inference"}, criterion="aic", every_level=False
    ),
    "pcr": Method(_SELECT, _FROM_MOMENTS | {"components"}),
    "pls": Method(_SELECT, _FROM_MOMENTS | {"components"}),
    "kernel_ridge": Method(
        "kernel.ridge:fit_kernel_ridge", _KERNEL | _TUNING | {"penalties", "gamma", "norm"}
    ),
    "gaussian_process": Method(
        "kernel.ridge:fit_gaussian_process", _KERNEL | {"gamma"}, criterion=None
    ),
    "svr": Method(
        "kernel.svr:fit_svr",
        _KERNEL | _TUNING | {"penalties", "gamma", "epsilon", "max_iterations"},
    ),
}

_CLASHES = [
    ("penalty", "penalties"), ("penalty", "bound"), ("bound", "penalties"), ("size", "f_enter"),
    ("size", "penalty"), ("offset", "exposure"), ("folds", "fold_column"), ("folds", "validation"),
    ("fold_column", "fold_by"), ("fold_column", "validation"),
    ("by", "variance"), ("by", "diagnose"), ("inference", "relax"), ("inference", "test"),
    ("penalty_factors", "screen_top"), ("penalty_factors", "screen_correlation"),
    *((step, "criterion") for step in sorted(STEP_OPTIONS)),
]  # fmt: skip
_GAUSSIAN_ONLY = _SCREENING | {"by", "variance", "inference", "bound"}


def check_options(given: Mapping[str, Any], absorbs: bool) -> None:
    """Refuse an option that would otherwise be ignored."""
    name, family = given.get("method", "ols"), given.get("family", "gaussian")
    if (method := METHODS.get(name)) is None:
        refuse("method", f"There is no method {name!r}.{suggestion(name, METHODS)}")
    for option in sorted(set(given) - EVERYWHERE - method.options):
        others = ", ".join(other for other, known in METHODS.items() if option in known.options)
        refuse(option, f"{option} does not apply to the method {name}, only to: {others}.")
    for a, b in _CLASHES:
        if {a, b} <= _turned_on(given):
            refuse(b, f"Give {a} or {b}, not both.")
    if family != "gaussian":
        if not method.families:
            refuse("family", f"The method {name} takes only the gaussian family.")
        for option in sorted(_GAUSSIAN_ONLY & set(given)):
            refuse(option, f"{option} applies only to the gaussian family.")
    if "smearing" in given and (family != "gaussian" or method.kind == "kernel"):
        refuse("smearing", "smearing applies only to linear models of the gaussian family.")
    if "anova" in given and (family == "gaussian" or absorbs):
        refuse("anova", "anova applies only to the other families, with no absorbed effects.")
    if "exposure" in given and family not in ("poisson", "gamma"):
        refuse("exposure", "exposure applies only to the poisson and gamma families.")
    if given.get("criterion") in CRITERIA_BY_DF:
        for option in sorted(for_folds_alone(given)):
            refuse(option, f"{option} does not apply to the criterion {given['criterion']}.")
    if given.get("criterion") == "cv_1se" and "validation" in given:
        refuse("criterion", "cv_1se needs several folds, and a validation set is one.")
    if given.get("cluster") and given.get("covariance") in ("classical", "hc2", "hc3"):
        refuse("covariance", "With cluster, the covariance is hc1 (the default) or hc0.")
    if name == "ols" and family == "gaussian" and "max_iterations" in given and not absorbs:
        refuse("max_iterations", "Least squares does not iterate.")
    if absorbs:
        if name != "ols" or family not in ("gaussian", "poisson"):
            refuse(
                "formula", "Effects can be absorbed only by ols, in the gaussian or poisson family."
            )
        for option in sorted((_SCREENING | {"by", "variance"}) & set(given)):
            refuse(option, f"{option} does not apply to a fit with absorbed effects.")


def overridden(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request of a refit. An override of None removes that option.

    So does an override that rules it out, such as another method, or `bound` for `penalty`.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    dropped = {"resurvey", *overrides}
    turned_on = _turned_on(given)
    dropped |= {other for pair in _CLASHES if turned_on & set(pair) for other in pair}
    if method := METHODS.get(given.get("method", "")):
        dropped |= set(stored) - EVERYWHERE - method.options
    if given.get("criterion") in CRITERIA_BY_DF:
        dropped |= for_folds_alone((set(stored) - dropped) | set(given))
    return {name: value for name, value in stored.items() if name not in dropped} | given


def for_folds_alone(given: Collection[str]) -> set[str]:
    """Return the options that only folds use: `fold_by` also draws the rows that are held out."""
    holds_out = "test" in given or "inference" in given
    return (FOLD_OPTIONS - {"fold_by"} if holds_out else FOLD_OPTIONS) & set(given)


def _turned_on(given: Mapping[str, Any]) -> set[str]:
    """An option that is set to False clashes with no other."""
    return {name for name, value in given.items() if value is not False}


def refuse(field: str, message: str) -> NoReturn:
    raise InvalidArgument(message, "BAD_OPTION", field)

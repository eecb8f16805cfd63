"""What the kernel methods share: their options, inputs, centres and width, and the stored model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.kernel.rows import HeldRows, sample_rows
from tallfit_service.fitting.methods import refuse
from tallfit_service.fitting.one_pass import Sample, from_moments
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.training import Training
from tallfit_service.fitting.tuning import (
    Steps,
    Validation,
    check_parts,
    chosen_step,
    measure,
    test_error,
)
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.kernel import save_kernel
from tallfit_service.model.notice import Notice
from tallfit_service.model.path import save_path
from tallfit_service.solvers.kernel_ridge import WidthSearch, whitening
from tallfit_service.stats.batch import CONSTANT
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.kernel_features import Features, Inputs, Kernel

CENTRES = 1_000
_MAX_INPUTS = 2_000
_MAX_CENTRES = 10_000
_WIDTH_ROWS = 1_000
_PARAMETERS = {
    "sigma": ["gaussian"],
    "degree": ["polynomial"],
    "coef0": ["polynomial", "sigmoid"],
    "gamma": ["sigmoid"],
}
_INTERPOLATES = (
    "The fit passes through every row: rows that repeat exactly, or have a frequency, look free of "
    "noise to the tuning. If there is noise, drop the repeats, use weights in place of frequency, "
    "or give sigma and penalty."
)
_NO_INFERENCE = (
    "A kernel model has no coefficient for each column, so no standard errors or tests. "
    "For intervals on its predictions, fit with method='gaussian_process'."
)


@dataclass(frozen=True, eq=False)
class Basis:
    """A fit is a penalized linear one on `transform`' times the features."""

    problem: Problem
    sample: Sample  # the moments of the inputs
    gram: Gram  # the same over the fitted rows, centred
    rows: HeldRows
    features: Features
    counts: np.ndarray  # how many observations each centre stands for

    @property
    def holds_all_rows(self) -> bool:
        return bool(np.isclose(self.rows.frequency.sum(), self.gram.moments.observations, 1e-12))

    @cached_property
    def centre_of_row(self) -> np.ndarray | None:
        """None unless every fitted row is a centre, which makes the fit exact."""
        found = _distinct(self.rows)[1]
        return found if self.holds_all_rows and found.max() < len(self.counts) else None

    @cached_property
    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The transform; and if it whitens the centres' kernel matrix, that one's eigenvalues."""
        if self.features.kernel is None:
            return np.eye(len(self.features)), np.empty(0)
        if penalizes_coefficients(self.problem.spec):  # equal columns share one coefficient
            copies = np.ones(len(self.counts)) if self.centre_of_row is None else self.counts
            return np.diag(np.sqrt(copies)), np.empty(0)
        return whitening(self.features.at(self.features.centres))

    def steps(
        self, levels: np.ndarray, errors: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> Steps:
        """Return a path as the tuning takes it; `errors` are the weighted sums of squares."""
        gram, moments = self.gram, self.gram.moments
        null = Gram(moments, self.problem.design.recipe.intercept).diagonal[gram.response]
        no_effects, no_centre = sp.csr_array((len(levels), len(gram))), np.zeros(len(gram))
        sizes = moments.observations, gram.weight
        return Steps(
            no_effects, levels, no_centre, errors, null, *sizes, values, moments.log_weights
        )

    def save(
        self,
        steps: Steps,
        coefficients: np.ndarray,
        validation: Validation | None,
        statistics: Mapping[str, float],
        posterior: Artifact | None = None,
    ) -> Artifact:
        """Choose a step and store it with the path; `coefficients` is (steps, centres)."""
        problem, features, coding = self.problem, self.features, self.sample.coding
        spec, values = problem.spec, measure(problem, steps, validation)
        del values["size"]
        chosen = chosen_step(spec, values)
        found = {name: value[chosen] for name, value in values.items()} | dict(statistics)
        found |= {"rows": round(steps.observations), "null_deviance": steps.null_deviance}
        found["centres"] = len(features)
        if features.kernel and features.kernel.name == "gaussian":
            found["kernel_sigma"] = features.kernel.sigma
        if spec.test:
            fitted = partial(features.combined, coefficients[chosen], steps.levels[chosen])
            found |= test_error(problem, coding, fitted)

        inputs = features.inputs
        original = features.centres * inputs.scale[:, None] + inputs.centre[:, None]
        columns = dict(zip(coding.names(), original, strict=True))
        problem.tables["centres"] = columns | {"(coefficient)": coefficients[chosen]}
        problem.notices.append(self._notice())
        repeats = self.centre_of_row is not None and steps.observations > len(features)
        if repeats and spec.penalty is None and found["r_squared"] > 0.9999:
            problem.notices.append(Notice("kernel_interpolates", _INTERPOLATES))
        model = problem.save(
            steps.linear(coding, chosen),
            self.gram.squares,
            found,
            no_inference=_NO_INFERENCE,
            path=save_path(steps.effects, steps.levels, values, chosen),
            kernel=save_kernel(features, coefficients, posterior),
        )
        listed = int(problem.design.recipe.intercept)  # the columns have no coefficients
        return replace(model, header=model.header | {"coefficients": listed})

    def _notice(self) -> Notice:
        held = f"The model holds the inputs of {len(self.features):,} training rows as its centres."
        if self.centre_of_row is not None:
            return Notice("kernel_exact", f"The kernel fit is exact. {held}")
        return Notice("kernel_nystrom", f"The kernel fit is a Nyström approximation. {held}")


def fit_on_basis(problem: Problem, solve: Callable[[Basis], Artifact], rows: int = 0) -> Artifact:
    """Make a pass for levels and scales, and one to sample at least this many rows; then solve."""
    _check_options(problem.spec)
    advice = "Kernel methods write out every indicator."
    limit = WidthLimit(_MAX_INPUTS, max(problem.budget // 4, 1 << 20), advice)
    return from_moments(problem, limit, lambda _, sample: solve(_basis(problem, sample, rows)))


def penalizes_coefficients(spec: FitSpec) -> bool:
    default = spec.method == "kernel_ridge" and spec.kernel == "sigmoid"
    return spec.norm == "coefficients" if spec.norm else default


def _check_options(spec: FitSpec) -> None:
    for option, kernels in _PARAMETERS.items():
        if getattr(spec, option) is not None and spec.kernel not in kernels:
            refuse(option, f"{option} does not apply to the {spec.kernel} kernel.")
    indefinite = spec.kernel == "sigmoid" or (spec.coef0 or 0) < 0
    if indefinite and not penalizes_coefficients(spec):
        which = (
            "The sigmoid kernel" if spec.kernel == "sigmoid" else "With coef0 below 0, the kernel"
        )
        advice = "Use method='kernel_ridge' with norm='coefficients'."
        refuse("kernel", f"{which} is indefinite, and this fit needs a definite one. {advice}")
    if spec.method != "kernel_ridge" and 0 in (spec.penalty, *spec.penalties):
        refuse("penalty", f"The method {spec.method} needs a penalty above 0.")
    if _is_primal(spec) and spec.centres:
        refuse("centres", "A linear support vector regression has no centres.")


def _is_primal(spec: FitSpec) -> bool:
    return spec.method == "svr" and spec.kernel == "linear"


def _basis(problem: Problem, sample: Sample, least_rows: int) -> Basis:
    spec, coding = problem.spec, sample.coding
    check_parts(problem, sample.parts)
    if not len(coding.index):
        refuse("formula", f"The method {spec.method} needs at least one term.")
    training = Training(problem, coding, sample.gram(sample.fitting))
    gram, inputs = Gram(training.gram.moments, centred=True), _inputs(spec, training)
    wanted = spec.centres or CENTRES
    if not _is_primal(spec):
        _check_size(problem, int(min(wanted, gram.moments.observations)), len(sample.folds))
    # Twice the centres, as rows with equal inputs make only one.
    rows = sample_rows(problem, coding, inputs, max(2 * wanted, _WIDTH_ROWS, least_rows))
    problem.report("solving")
    first, centre_of_row = _distinct(rows)
    centres, counts = rows.points[:, first[:wanted]], np.bincount(centre_of_row, rows.frequency)
    kernel = None if _is_primal(spec) else _kernel(problem, rows, gram.weight)
    if kernel and not (kernel.within(rows.points) < 1e100).all():
        refuse("degree", "The kernel overflows. Lower the degree, or standardize the inputs.")
    features = Features(inputs, kernel, np.ascontiguousarray(centres))
    return Basis(problem, sample, gram, rows, features, counts[:wanted])


def _inputs(spec: FitSpec, training: Training) -> Inputs:
    coding, gram = training.coding, training.gram
    scale = np.ones(len(coding.index))
    scale[training.kept] = training.scale
    centred = {"true": True, "false": False, "numeric": coding.products != CONSTANT}[spec.scaling]
    if spec.kernel in ("gaussian", "linear"):  # a shift keeps digits, where it changes no fit
        centred = spec.kernel == "gaussian" or gram.centred
    return Inputs(coding.design.layout, coding.index, gram.mean[coding.index] * centred, scale)


def _check_size(problem: Problem, centres: int, folds: int) -> None:
    most = min(int((problem.budget / (8 * (6 + 2 * folds))) ** 0.5), _MAX_CENTRES)
    if centres > most:
        message = (
            f"{centres:,} centres are too many; the limit with this memory budget is {most:,}."
        )
        raise InvalidArgument(message, "TOO_MANY_CENTRES", "centres")


def _distinct(rows: HeldRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row with each input, in order, and each row's place among those."""
    _, first, found = np.unique(rows.points, axis=1, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[found.ravel()]


def _kernel(problem: Problem, rows: HeldRows, weight: float) -> Kernel:
    spec = problem.spec
    if spec.kernel == "polynomial":
        coef0 = 1.0 if spec.coef0 is None else spec.coef0
        return Kernel(spec.kernel, degree=spec.degree or 2, coef0=coef0)
    if spec.kernel == "sigmoid":
        return Kernel(
            spec.kernel, gamma=spec.gamma or 1 / len(rows.points), coef0=spec.coef0 or 0.0
        )
    if spec.kernel == "linear" or spec.sigma:
        return Kernel(spec.kernel, spec.sigma or 1.0)
    few, intercept = rows.take(slice(_WIDTH_ROWS)), problem.design.recipe.intercept
    shares = few.weights / few.weights.sum()
    search = WidthSearch(few.points, few.target, shares, intercept, None, problem.compute)
    if spec.method == "gaussian_process":  # the sample has the same noise as all the rows
        search = replace(
            search, strength=spec.penalty and spec.penalty * weight / few.weights.sum()
        )
        return Kernel("gaussian", search.by_likelihood(few.frequency.sum() - intercept))
    if spec.method == "kernel_ridge":
        search = replace(search, strength=spec.penalty)
    else:  # gross outliers, which support vectors shrug off, must not decide the width
        low, high = np.quantile(few.target, [0.1, 0.9])
        if low < high:
            search = replace(search, response=few.target.clip(2 * low - high, 2 * high - low))
    return Kernel("gaussian", search.by_leaving_one_out(penalizes_coefficients(spec)))

"""Selection and projection: each method as a path on one training set's cross-products."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tallfit_service.errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from tallfit_service.fitting.methods import STEP_OPTIONS
from tallfit_service.fitting.notices import counted
from tallfit_service.fitting.paths import Path, fit_path
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.training import Training
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.notice import Notice
from tallfit_service.model.tables import Table
from tallfit_service.solvers import greedy, incremental, projection
from tallfit_service.solvers.best_subset import Subsets, best_subsets, stack_bytes
from tallfit_service.solvers.lars import least_angle
from tallfit_service.solvers.products import Products
from tallfit_service.solvers.stepwise import Cost, Search

EXACT_COLUMNS = 40  # up to here, a search for best subsets has no time limit unless given one
TIME_LIMIT = 60.0  # seconds for all of one model's searches, beyond that
MAX_ITERATIONS = 10_000_000


@dataclass(frozen=True, eq=False)
class _Plan(Path):
    """A path that tells the folds how to take the same steps."""

    step: float = 0.0
    stops: np.ndarray | None = None  # counts of iterations
    deadline: float = 0.0


def fit_selection(problem: Problem) -> Artifact:
    return fit_path(problem, partial(_solve, problem))


def _solve(problem: Problem, training: Training, like: Path | None) -> Path:
    spec, method = problem.spec, _METHODS[problem.spec.method]
    wanted, width = spec.size or spec.components or 0, len(training.coding.index)
    option, noun = ("size", "column") if spec.size else ("components", "component")
    if wanted > width:
        message = f"{option} is {wanted}, but the formula has only {counted(width, 'column')}."
        raise InvalidArgument(message, "BAD_OPTION", option)
    rank = min(len(training.kept), max(int(_df(training)), 0))
    products = Products(training.cross, training.target, training.total, rank)
    path = method(problem, training, products, like)
    if spec.model_fields_set & STEP_OPTIONS:  # then folds only report the error
        path = replace(path, chosen=len(path.coefficients) - 1)
    if (reached := _reach(path)) < wanted:
        message = f"The path ends at {counted(reached, noun)}, not the {wanted} asked for."
        path = replace(path, notices=[*path.notices, Notice("short_path", message)])
    return path


def _df(training: Training) -> float:
    """Return the empty model's residual degrees of freedom."""
    return training.observations - training.gram.centred


def _reach(path: Path) -> int:
    """Return the last step's count of components or columns."""
    if "components" in path.values:
        return int(path.values["components"][-1])
    return int(np.count_nonzero(path.coefficients[-1]))


def _count(problem: Problem, like: Path | None) -> int | None:
    """Return how many columns or components a path that gains one a step needs."""
    if like is None or problem.spec.f_enter:
        return problem.spec.size or problem.spec.components
    return len(like.coefficients) if like.coefficients.any() else 0


def _from_one(steps: np.ndarray) -> np.ndarray:
    """Leave out the empty model, unless it is all there is."""
    return steps[1:] if len(steps) > 1 else steps


def _ending_like(like: Path | None, coefficients: np.ndarray) -> np.ndarray:
    """Make a path that stopped by its own rule end at the step where `like` does."""
    if like is None or like.chosen is None:
        return coefficients
    return np.vstack([coefficients[: like.chosen], coefficients[-1:]])


def _names(training: Training) -> list[str]:
    names = training.coding.names()
    return [names[k] for k in training.kept]


def _lars(problem: Problem, training: Training, products: Products, like: Path | None) -> Path:
    spec = problem.spec
    if like is None:
        knots = least_angle(products, spec.variant, problem.compute, spec.penalty or 0, spec.size)
        return Path(knots.coefficients, {"penalty": knots.penalties})
    penalties = like.values["penalty"]
    coefficients = least_angle(products, spec.variant, problem.compute, penalties[-1]).at(penalties)
    coefficients[0] = 0  # the empty model, though this fold's first knot may come sooner
    return Path(coefficients)


def _nested(problem: Problem, training: Training, products: Products, like: Path | None) -> Path:
    spec, count = problem.spec, _count(problem, like)
    if spec.method == "backward":
        nested = greedy.backward(products, problem.compute)
    else:
        grow = greedy.forward if spec.method == "forward" else greedy.matching_pursuit
        nested = grow(products, count, problem.compute)
    if spec.f_enter:
        passes = nested.f_statistics(products.total, _df(training)) >= spec.f_enter
        if spec.method == "forward":  # up to the first that fails
            count = int(np.argmin(np.r_[passes, False]))
        else:  # down to the first that passes
            count = int(np.flatnonzero(np.r_[True, passes])[-1])
    coefficients = nested.coefficients(len(products.target))[: None if count is None else count + 1]
    return Path(_ending_like(like, _from_one(coefficients)))


def _best_subset(
    problem: Problem, training: Training, products: Products, like: Path | None
) -> Path:
    spec, size = problem.spec, _count(problem, like)
    if stack_bytes(products, size) * problem.compute.threads > problem.budget:
        raise ResourceExhausted(
            f"A search for the best subsets of {len(products.target):,} columns exceeds the memory "
            "budget. Give a smaller size or screen_top, or use the method forward or lasso.",
            "TOO_WIDE",
            "size",
        )
    seconds = spec.time_limit or (TIME_LIMIT if len(products.target) > EXACT_COLUMNS else np.inf)
    deadline = like.deadline if isinstance(like, _Plan) else time.monotonic() + seconds
    found = best_subsets(products, size, 1 if like else spec.subsets, deadline, problem.compute)
    fits = [np.zeros(len(products.target)), *(products.fit(best[0]) for best in found.columns)]
    path = _Plan(_from_one(np.array(fits)), deadline=deadline)
    if like is None:
        table = _subsets_table(training, found)
        message = (
            f"The search reached its time_limit of {seconds:g} s. Its subsets are the best that it "
            "saw, and no worse than forward selection's, but are not proven to be the best."
        )
        notices = [] if found.proven else [Notice("not_proven", message)]
        return replace(path, tables={"subsets": table}, notices=notices)
    if not found.proven and not like.notices:
        raise FailedPrecondition(
            "The best subsets were found, but cross-validation reached the time_limit. Raise it, "
            "give a size, or choose the size by criterion='bic'.",
            "TIME_LIMIT",
            "time_limit",
        )
    return path


def _subsets_table(training: Training, found: Subsets) -> Table:
    names, counts = _names(training), [len(subsets) for subsets in found.columns]
    unexplained = np.concatenate([[], *found.unexplained])
    return {
        "size": np.repeat(np.arange(1, len(counts) + 1), counts),
        "rank": np.array([k + 1 for count in counts for k in range(count)], np.int64),
        "rss": unexplained * training.total * training.gram.weight,
        "r_squared": 1 - unexplained,
        "columns": [" + ".join(names[j] for j in row) for rows in found.columns for row in rows],
    }


def _stepwise(problem: Problem, training: Training, products: Products, like: Path | None) -> Path:
    spec, design = problem.spec, problem.design
    terms, labels = [set(term) for term in design.recipe.terms], design.term_labels
    within = np.zeros((len(terms), len(terms)), bool)
    for b, term in enumerate(terms):
        if len(term) > 1:
            within[:, b] = [other < term for other in terms]
    search = Search(products, training.terms, within, _df(training), problem.compute)
    by_folds = not spec.f_enter and spec.cross_validates
    cost = _cost(problem, training, products)
    moves = list(search.by_f(spec.f_enter) if spec.f_enter else search.by_cost(cost))
    if by_folds:
        moves += search.to_the_end(cost)
    coefficients = np.array([np.zeros(len(products.target)), *(m.coefficients for m in moves)])
    table: Table = {
        "step": np.arange(1, len(moves) + 1),
        "move": ["add" if move.added else "drop" for move in moves],
        "term": [labels[move.term] for move in moves],
    }
    chosen = None if by_folds else len(moves)
    return Path(_ending_like(like, coefficients), chosen=chosen, tables={"moves": table})


def _cost(problem: Problem, training: Training, products: Products) -> Cost:
    """Return the criterion that stepwise lowers, up to a constant, and on the scale of AIC."""
    n, df, criterion = training.observations, _df(training), problem.spec.tuned_by
    if criterion == "gcv":
        return lambda rss, rank: n * (np.log(rss) - 2 * np.log(np.maximum(df - rank, 1e-9)))
    if criterion == "cp":
        effects = greedy.forward(products, None, problem.compute).effects
        if len(effects) >= df:
            message = "There are too few rows for the criterion cp; use cv."
            raise InvalidArgument(message, "TOO_FEW_ROWS", "criterion")
        variance = max(1 - effects @ effects / (products.total or 1), 1e-13) / (df - len(effects))
        return lambda rss, rank: rss / variance + 2 * rank
    return lambda rss, rank: n * np.log(rss) + (np.log(n) if criterion == "bic" else 2) * rank


def _stagewise(problem: Problem, training: Training, products: Products, like: Path | None) -> Path:
    spec, compute = problem.spec, problem.compute
    if isinstance(like, _Plan) and like.stops is not None:
        step, stops = like.step, like.stops
        moves = incremental.stagewise_moves(products, step, stops[-1], compute)
    else:
        step = spec.step_size or incremental.stagewise_step(products)
        limit = (spec.max_iterations or MAX_ITERATIONS) + 1
        moves = incremental.stagewise_moves(products, step, limit, compute, spec.size)
        _check_iterations(problem, len(moves))
        stops = incremental.stagewise_stops(moves)
    return _iterated(
        incremental.stagewise_path(moves, stops, step, len(products.target)), step, stops
    )


def _bregman(problem: Problem, training: Training, products: Products, like: Path | None) -> Path:
    spec, compute = problem.spec, problem.compute
    if isinstance(like, _Plan) and like.stops is not None:
        return Path(incremental.bregman_path(products, like.step, like.stops, compute)[1])
    step, stops = incremental.bregman_schedule(products, spec.step_size)
    _check_iterations(problem, stops[-1])
    stops, coefficients = incremental.bregman_path(products, step, stops, compute, spec.size)
    return _iterated(coefficients, step, stops)


def _iterated(coefficients: np.ndarray, step: float, stops: np.ndarray) -> Path:
    table = {"iterations": stops.astype(np.int64), "step_size": np.full(len(stops), step)}
    return _Plan(coefficients, tables={"iterations": table}, step=step, stops=stops)


def _check_iterations(problem: Problem, needed: float) -> None:
    if needed > (limit := problem.spec.max_iterations or MAX_ITERATIONS):
        raise FailedPrecondition(
            f"The {problem.spec.method} path does not converge in {counted(limit, 'iteration')}. "
            "Raise max_iterations or step_size.",
            "NOT_CONVERGED",
            "max_iterations",
        )


def _projection(
    problem: Problem, training: Training, products: Products, like: Path | None
) -> Path:
    is_pcr = problem.spec.method == "pcr"
    find = projection.principal_components if is_pcr else projection.partial_least_squares
    found = find(products, _count(problem, like), problem.compute)
    counts = np.arange(len(found.slopes) + 1)
    values = {"components": _from_one(counts), "effective_df": _from_one(counts).astype(float)}
    path = Path(_from_one(found.coefficients()), values)
    if like is not None:
        return path
    inputs, response = found.shares(products)
    variance = {
        "component": counts[1:],
        "inputs": inputs,
        "inputs_cumulative": inputs.cumsum(),
        "response": response,
        "response_cumulative": response.cumsum(),
    }

    def by_column(rows: np.ndarray) -> Table:
        return {"column": _names(training), **{f"c{k + 1}": row for k, row in enumerate(rows)}}

    tables: dict[str, Table] = {"variance": variance, "loadings": by_column(found.loadings)}
    return replace(
        path, tables=tables if is_pcr else tables | {"weights": by_column(found.weights)}
    )


_METHODS = {
    "lars": _lars,
    "forward": _nested,
    "backward": _nested,
    "omp": _nested,
    "best_subset": _best_subset,
    "stepwise": _stepwise,
    "stagewise": _stagewise,
    "bregman": _bregman,
    "pcr": _projection,
    "pls": _projection,
}

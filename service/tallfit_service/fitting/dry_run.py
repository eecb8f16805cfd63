"""What a fit would do, told from the footers and from a sample's levels."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

from tallfit_service.design.design import Design
from tallfit_service.design.encoder import empty_levels
from tallfit_service.design.formula import term_label
from tallfit_service.design.levels import Levels
from tallfit_service.design.limits import TOO_WIDE, WidthLimit, widths
from tallfit_service.engine.reuse import Reuse
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting import notices
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.exact import exact_limit
from tallfit_service.fitting.kernel.basis import CENTRES
from tallfit_service.fitting.methods import METHODS
from tallfit_service.fitting.one_pass import form_of
from tallfit_service.fitting.paths import MATRICES, gram_limit
from tallfit_service.fitting.penalized.driver import gram_route
from tallfit_service.fitting.penalized.path_tracer import allowed_bytes
from tallfit_service.fitting.problem import Problem, prepare
from tallfit_service.fitting.questions import MOMENTS, Question, census_of, margins_of
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.splits import Split
from tallfit_service.fitting.unpenalized.population import pinned_bytes
from tallfit_service.model.retransform import logarithm_of
from tallfit_service.stats.accumulator import Folded

_SAMPLE_CELLS, _SAMPLE_ROWS = 10_000_000, 200_000  # at most


def plan(spec: FitSpec, context: Context) -> dict[str, Any]:
    """Return the fields of a FitPlan message, or refuse what the fit would be sure to."""
    problem = prepare(spec, context, lambda n: max(min(_SAMPLE_CELLS // n, _SAMPLE_ROWS), 1_000))
    design, passes, surveys = problem.design, problem.passes, problem.passes.count
    is_whole = passes.sample is None or passes.rows <= passes.sample
    levels = empty_levels(design)
    if design.factors:
        tally = passes.run(design, partial(Folded, len, max))  # only the labels are wanted
        if is_whole and not tally.counts.kept:
            raise notices.no_rows(tally.counts)
        levels = list(map(Levels, tally.labels))
    sizes, split = tuple(map(len, levels)), Split.of(spec, design)
    route = _route(problem, levels)

    terms: list[dict[str, Any]] = [{"term": label, "columns": 0} for label in design.term_labels]
    for part in design.parts:
        terms[part.term]["columns"] += widths(design, part, sizes)[1]
    columns = sum(term["columns"] for term in terms)
    columns += design.recipe.intercept and not design.absorbed
    for term, factor in zip(design.recipe.absorbed, design.absorbed, strict=True):
        terms.append({"term": term_label(term), "columns": sizes[factor], "absorbed": True})
    groups = sizes[design.keys["by"]] if spec.by else 1

    unread = {file.path for file in passes.files}
    if passes.cache:
        reuse = Reuse[Any](passes.cache, _question(problem, route, split), design, passes.files)
        unread = reuse.files_read()
    steps = [("find knots, centres or labels", "once")] * surveys
    steps += _passes(problem, route)
    threads = context.cluster.threads() or context.cluster.local_threads
    return {
        "route": route,
        "passes": [
            {"purpose": purpose, "times": times, "cached": k == surveys and bool(passes.cache)}
            for k, (purpose, times) in enumerate(steps)
        ],
        "columns": columns * groups,
        "exact": is_whole or not design.factors,
        "memory_bytes": _memory(
            problem, route, sizes, columns, groups * _parts(split, sizes), threads
        ),
        "memory_budget": problem.budget,
        "files": len(passes.files),
        "files_cached": len(passes.files) - len(unread),
        "rows": passes.rows,
        "inputs": design.columns,
        "terms": terms,
    }


def _route(problem: Problem, levels: Sequence[Levels]) -> str:
    spec, design = problem.spec, problem.design
    kind = METHODS[spec.method].kind
    if kind == "kernel":
        return kind
    if kind == "unpenalized":
        exact_limit(problem.budget).check(design, levels, 0)
        return "absorbed" if design.absorbed else "gram" if spec.family == "gaussian" else "irls"
    limit: WidthLimit | None = gram_limit(problem.budget)
    can_switch = False
    if kind == "penalized":
        limit, can_switch = gram_route(problem)
    try:
        if limit:
            limit.check(design, levels, 0)
    except InvalidArgument as error:
        if not (can_switch and error.reason == TOO_WIDE):
            raise
        limit = None
    return "gram" if limit else "chunked"


def _question(problem: Problem, route: str, split: Split) -> Question:
    design, family = problem.design, problem.spec.family
    if route == "chunked":
        return Question.of(margins_of(family), design, split)
    if family != "gaussian":
        return Question.of(census_of(family), design)
    return Question.of(MOMENTS if design.absorbed else form_of(design, split), design, split)


def _passes(problem: Problem, route: str) -> Iterator[tuple[str, str]]:
    """Yield the purpose of each pass after the survey, and how often it is made."""
    spec, design = problem.spec, problem.design
    is_gaussian = spec.family == "gaussian"
    if route == "chunked":
        yield "find the levels, and each column's mean and spread", "once"
        yield "compute gradients, and the working set's cross-products", "repeatedly"
    elif not is_gaussian:
        yield "find the levels, and check the response", "once"
        yield "take a Newton step", "repeatedly"
    else:
        yield "compute the cross-products", "once"
    if route == "kernel":
        yield "choose the centres", "once"
        yield "compare the rows with the centres, if they are more", "if needed"
    if route == "absorbed" and (not is_gaussian or design.recipe.weights):
        yield "link the absorbed levels", "once"
    if route == "absorbed" and len(design.absorbed) > 1:
        yield "solve for the effects, if their tables outgrow the budget", "if needed"
    if is_gaussian and (spec.method == "ols" or spec.inference):
        yield "regain digits, if columns are collinear or the fit is nearly exact", "if needed"
    if spec.variance:
        yield "model the variance, and fit again with its weights", "repeatedly"
    if spec.family == "gamma" and spec.method == "ols":
        yield "weigh the rows for standard errors", "once"
    if route == "irls" and spec.anova is not False and len(design.recipe.terms) > 1:
        yield "fit the nested models of the anova", "repeatedly" if spec.anova else "if needed"
    if spec.cluster or spec.covariance not in (None, "classical"):
        yield "compute robust standard errors", "once"
    if spec.test:
        yield "measure the error on the test rows", "once"
    if spec.diagnose:
        yield "diagnose the residuals", "once"
    smears = is_gaussian and spec.smearing and route != "kernel" and not spec.variance
    if smears and logarithm_of(design.recipe.response):
        yield "find the smearing factor of a logged response", "once"


def _parts(split: Split, sizes: Sequence[int]) -> int:
    folds = split.folds if split.fold_factor is None else sizes[split.fold_factor]
    return max(folds, 1) + len(split.shares) + len(split.marks)


def _memory(
    problem: Problem, route: str, sizes: Sequence[int], columns: int, parts: int, threads: int
) -> int:
    design, rows = problem.design, problem.passes.rows
    encoded = rows * (8 * design.layout.width + 4 * len(design.factors))
    if route == "chunked":
        vectors = 8 * 16 * 25 * parts * columns  # for each of the steps that share passes
        return min(allowed_bytes(problem), encoded + vectors + 150 * columns**2 // 2)
    held = (threads + 1) * _moments_bytes(design, sizes, rows, parts)  # by tasks, and by a merge
    if route == "kernel":
        return held + 8 * MATRICES * min(problem.spec.centres or CENTRES, rows) ** 2
    if problem.spec.family != "gaussian":
        held += min(encoded, pinned_bytes(problem))
    levels = sum(sizes[factor] for factor in design.absorbed)
    matrices = 1 if problem.spec.method == "ols" else MATRICES
    return held + 8 * matrices * columns**2 + 64 * levels * (columns + 1)


def _moments_bytes(design: Design, sizes: Sequence[int], rows: int, parts: int) -> int:
    layout = design.layout
    levels = [sizes[block.factor] for block in layout.blocks]
    cells = sum(min(parts * prod(pair), 2 * rows) for pair in combinations(levels, 2))
    return 8 * (parts * (layout.width + 1) * (layout.width + 1 + sum(levels)) + cells)

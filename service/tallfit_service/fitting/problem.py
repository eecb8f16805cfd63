"""From a request to a problem: the files fixed, the formula bound to them, and passes on tap."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design
from tallfit_service.design.encoder import empty_levels
from tallfit_service.design.formula import Term
from tallfit_service.design.limits import WidthLimit
from tallfit_service.engine.passes import Passes
from tallfit_service.fitting import notices
from tallfit_service.fitting.binding import bind
from tallfit_service.fitting.context import Context
from tallfit_service.fitting.findings import about_kept_state, with_state_of
from tallfit_service.fitting.questions import Question, cluster_names, with_counters
from tallfit_service.fitting.response import bind_response
from tallfit_service.fitting.smearing import smearing
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.fitting.splits import Split
from tallfit_service.fitting.survey import about_survey, surveyed
from tallfit_service.model.artifact import Artifact, finite
from tallfit_service.model.linear import Linear
from tallfit_service.model.model import Model, save_model
from tallfit_service.model.notice import Notice
from tallfit_service.model.tables import Table, save_tables
from tallfit_service.progress import Monitor, Progress
from tallfit_service.solvers.triangular import Compute
from tallfit_service.stats.accumulator import Accumulator
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.distinct import distinct_count


@dataclass
class Problem:
    spec: FitSpec
    design: Design
    passes: Passes
    monitor: Monitor
    compute: Compute
    budget: int  # bytes
    notices: list[Notice] = field(default_factory=list)
    variance: tuple[Term, ...] = ()  # of the option `variance`
    previous: Model | None = None  # the revision that a refit repeats
    started: float = field(default_factory=time.monotonic)
    tables: dict[str, Table] = field(default_factory=dict)  # stored with the model
    fingerprint: int = 0  # of the rows that the first pass kept
    distinct: dict[str, float] = field(default_factory=dict)  # clusters, roughly, by extra

    def first_pass[S](
        self,
        start: Callable[[], Accumulator[S]],
        limit: WidthLimit,
        statistic: str,
        split: Split | None = None,
    ) -> tuple[S, Coding]:
        """Make the pass that finds the levels and counts the rows.

        For the cache, `statistic` and `split` must say all about `start` that the design does not.
        """
        design = self.design
        limit.check(design, empty_levels(design), 0)
        question = partial(Question.of, statistic, design, split)
        tally = self.passes.run(
            design, with_counters(design, start), limit=limit, question=question
        )
        value, self.fingerprint, *least = tally.value
        self.distinct = dict(zip(cluster_names(design), map(distinct_count, least), strict=True))
        if not tally.counts.kept:
            raise notices.no_rows(tally.counts)
        for factor in design.categories.values():
            design.category(factor).refuse_numbers_as_text(tally.labels[factor])
        self.notices += [
            *notices.about_rows(tally.counts),
            *notices.about_levels(design, tally.labels),
        ]
        self.report("solving")
        return value, Coding(design, tally.labels)

    def later_pass[S](self, coding: Coding, start: Callable[[], Accumulator[S]], stage: str) -> S:
        """Make a pass with the levels that the first one found, and return its statistic."""
        progress = Progress(stage)
        return self.passes.run(coding.design, start, levels=coding.levels, progress=progress).value

    def save(
        self,
        linear: Linear,
        squares: np.ndarray,
        statistics: Mapping[str, float],
        *,
        estimated: np.ndarray | None = None,
        rows: Callable[[Batch], Batch] | None = None,
        no_inference: str | None = None,
        **sections: Artifact | None,
    ) -> Artifact:
        """`squares` has the layout's weighted sums of squares; `estimated` marks model columns.

        `rows` picks the rows that were fitted from a batch, if they are not all.
        """
        if estimated is None:
            estimated = np.ones(len(linear.coding.index), bool)
        spec = self.spec
        if (
            spec.smearing
            and spec.family == "gaussian"
            and not (spec.variance or "kernel" in sections)
        ):
            statistics = {**statistics, **smearing(self.passes, linear, rows)}
        header = self.header(statistics) | {"no_inference": no_inference}
        tables = save_tables(self.tables)
        return save_model(header, linear, estimated, squares, tables=tables, **sections)

    def header(self, statistics: Mapping[str, float]) -> dict[str, Any]:
        return {
            "method": self.spec.method,
            "family": self.spec.family,
            "formula": self.spec.formula,
            "statistics": finite(statistics),
            "notices": [asdict(notice) for notice in self.notices],
            "fingerprint": f"{self.fingerprint:x}",
        }

    def report(self, stage: str) -> None:
        rows = self.passes.rows
        self.monitor.report(Progress(stage, self.passes.count, rows, rows))


def prepare(spec: FitSpec, context: Context, sample: Callable[[int], int] | None = None) -> Problem:
    """For a dry run, `sample` gives the most rows that a pass of so many columns may read."""
    cluster, previous = context.cluster, context.previous
    context.monitor.report(Progress("planning"))
    recipe, files, blank, variance = bind(spec, context)
    if previous and not spec.resurvey:
        recipe = with_state_of(previous.recipe, recipe)
    cache, rows = context.cache if spec.cache else None, sample and sample(len(recipe.types))
    passes = Passes(cluster, files, context.monitor, cache, rows)
    design = surveyed(bind_response(recipe, passes, spec), passes)
    found = [
        *notices.about_files(blank),
        *notices.about_terms(design),
        *about_survey(design),
        *about_kept_state(recipe),
    ]
    compute = Compute(cluster.local_threads, context.monitor.check)
    budget = context.budget(spec.memory_budget)
    return Problem(spec, design, passes, passes.monitor, compute, budget, found, variance, previous)

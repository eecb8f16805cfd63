"""Passes over the rows of one fit. Every statistic is computed by `Passes.run`."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tallfit_service.data.dataset import File
from tallfit_service.data.footers import Footer, read_footers
from tallfit_service.data.fragments import cut
from tallfit_service.data.reader import Scan
from tallfit_service.design.design import Design
from tallfit_service.design.levels import Levels
from tallfit_service.design.limits import WidthLimit
from tallfit_service.engine.cluster import Cluster
from tallfit_service.engine.schedule import Schedule
from tallfit_service.engine.tasks import Tally, Work, merge_tallies, reduce_fragments
from tallfit_service.progress import Monitor, Progress
from tallfit_service.stats.accumulator import Accumulator, S

_FOOTERS_PER_TASK = 250

T = TypeVar("T")


def footers_of(paths: list[str], cluster: Cluster, monitor: Monitor) -> list[Footer | None]:
    if len(paths) <= _FOOTERS_PER_TASK:
        return read_footers(paths)
    with Schedule(cluster, monitor.check) as schedule:
        starts = range(0, len(paths), _FOOTERS_PER_TASK)
        chunks = [paths[start : start + _FOOTERS_PER_TASK] for start in starts]
        futures = [schedule.submit(_call, partial(read_footers, chunk)) for chunk in chunks]
        schedule.drain()
        return [footer for future in futures for footer in future.result()]


class Passes:
    def __init__(self, cluster: Cluster, files: Sequence[File], monitor: Monitor) -> None:
        self._cluster, self._files, self._monitor = cluster, files, monitor
        self._threads = cluster.threads() or cluster.local_threads
        self.rows = sum(sum(file.group_rows) for file in files)
        self.count = 0

    def run(
        self,
        design: Design,
        start: Callable[[], Accumulator[S]],
        *,
        levels: Sequence[Levels] | None = None,
        limit: WidthLimit | None = None,
        progress: Progress | None = None,
    ) -> Tally[S]:
        """Give each task an accumulator from `start`, feed it batches, and merge the results."""
        self.count += 1
        tasks = cut(self._files, len(design.columns), self._threads)
        row_bytes = 8 * design.layout.width + 4 * len(design.factors)
        recipe = design.recipe
        scan = Scan(
            design.columns, recipe.types, recipe.where, row_bytes, len(tasks) < self._threads
        )
        meter = _Meter(self._monitor, progress or Progress("reading"), self.count, self.rows)
        with Schedule(self._cluster, self._monitor.check) as schedule:
            work: Any = Work(schedule.name, design, scan, start, levels, limit or WidthLimit())
            if len(tasks) > 1:  # sent once, by a task that Dask can repeat if its worker dies
                work = schedule.submit(_same, work)

            def leaf(number: int) -> Any:
                rows = sum(fragment.rows for fragment in tasks[number])
                then = partial(meter.record, number, rows)
                return schedule.submit(reduce_fragments, work, number, tasks[number], then=then)

            self._cluster.listeners[schedule.name] = meter.record
            try:
                return schedule.reduce(
                    [partial(leaf, number) for number in range(len(tasks))],
                    lambda parts: schedule.submit(merge_tallies, work, *parts, priority=1),
                    window=2 * self._threads + 2,
                )
            finally:
                del self._cluster.listeners[schedule.name]


class _Meter:
    def __init__(self, monitor: Monitor, progress: Progress, number: int, rows: int) -> None:
        self._monitor = monitor
        self._progress = replace(progress, pass_number=number, rows_total=rows)
        self._by_task: dict[int, int] = {}
        self._done = 0
        self._lock = threading.Lock()
        monitor.report(self._progress)

    def record(self, task: int, rows: int) -> None:
        with self._lock:
            if rows > (before := self._by_task.get(task, 0)):
                self._by_task[task] = rows
                self._done += rows - before
                self._monitor.report(replace(self._progress, rows_done=self._done))


def _same(value: T) -> T:
    return value


def _call(function: Callable[[], T]) -> T:
    """Hides the arguments from Dask, which would search them for the keys of other tasks."""
    return function()

"""Passes over the rows of one fit. Every statistic is computed by `Passes.run`."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial, reduce
from math import ceil
from typing import Any

from tallfit_service.data.dataset import File
from tallfit_service.data.fragments import Fragment
from tallfit_service.data.fragments import cut as cut_files
from tallfit_service.data.reader import Scan
from tallfit_service.design.design import Design
from tallfit_service.design.levels import Levels
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.signature import digest
from tallfit_service.engine import pins
from tallfit_service.engine.cache import Cache
from tallfit_service.engine.cluster import Cluster
from tallfit_service.engine.keeping import Keeping, reduce_units
from tallfit_service.engine.meter import FileMeter, RowMeter
from tallfit_service.engine.process import return_memory
from tallfit_service.engine.reuse import Question, Reuse
from tallfit_service.engine.schedule import Handle, Schedule, Tree
from tallfit_service.engine.tasks import (
    Adjustment,
    Tally,
    Work,
    cut_tally,
    finish_tally,
    merge_tallies,
    reduce_fragments,
)
from tallfit_service.engine.units import in_tasks
from tallfit_service.progress import Monitor, Progress
from tallfit_service.stats.accumulator import Accumulator

_FEW_ROWS = 100_000
_SHUFFLED_BYTES = 256 << 20  # decoded, for each thread's few tasks
_SAMPLED_GROUPS = 16
_MERGED = Handle(("merged", 0), None)  # stands for a task whose result is in an earlier one's


class Passes:
    def __init__(
        self,
        cluster: Cluster,
        files: Sequence[File],
        monitor: Monitor,
        cache: Cache | None = None,
        sample: int | None = None,
    ) -> None:
        """With `sample`, no pass reads more than about that many rows."""
        self._cluster, self.files, self.cache, self.sample = cluster, files, cache, sample
        self._cut = lru_cache(maxsize=2)(partial(cut_files, files))  # slow, for very many files
        self.meter = FileMeter(monitor, files)
        self.monitor = self.meter.monitor
        self._threads = cluster.threads() or cluster.local_threads
        self.rows = sum(sum(file.group_rows) for file in files)
        self.count = 0
        self._adjusting: tuple[Sequence[Adjustment], Sequence[str], int] = (), (), 0
        self._pin_bytes = 0
        self._pinned: tuple[str, Design, Sequence[Levels]] | None = None
        self._workers: dict[int, str] = {}

    @cached_property
    def snapshot(self) -> str:
        """Changes with the files, and with the values that their paths give."""
        return digest([(f.path, f.stamp, f.digest, f.constants or None) for f in self.files])

    def pin(self, nbytes: int) -> None:
        """Let each worker keep this much of the rows that the next pass at fixed levels encodes.

        Later passes of the same design and levels use them, so accumulators must not change them.
        """
        self._pin_bytes = nbytes

    @contextmanager
    def adjusting(
        self, adjust: Adjustment, columns: Sequence[str] = (), row_bytes: int = 0
    ) -> Iterator[None]:
        """Within the block, every pass also reads these columns and adjusts its batches.

        `row_bytes` is the memory that adjusting takes for a row. No such pass is cached.
        """
        self._adjusting = [adjust], columns, row_bytes
        try:
            yield
        finally:
            self._adjusting, self._pin_bytes = ((), (), 0), 0
            self.release()

    def release(self) -> None:
        if self._pinned:
            name, self._pinned = self._pinned[0], None
            self._cluster.on_each_worker(partial(pins.release, name))

    def close(self) -> None:
        self.release()
        self.meter.close()
        if self.rows > _FEW_ROWS and self.meter.reused < len(self.files):
            self._cluster.on_each_worker(return_memory, is_slow=True)

    def run[S](
        self,
        design: Design,
        start: Callable[[], Accumulator[S]],
        *,
        levels: Sequence[Levels] | None = None,
        limit: WidthLimit | None = None,
        progress: Progress | None = None,
        sample: int | None = None,
        question: Callable[[], Question] | None = None,
    ) -> Tally[S]:
        """Give each task an accumulator from `start`, feed it batches, and merge the results.

        `sample` asks for only about that many rows, from all over the data. A pass that finds
        its levels uses the cache if it can tell what `question` it answers.
        """
        if (threads := self._cluster.threads()) >= 1.5 * self._threads:
            self.release()  # the pins are for tasks too few to keep the new workers busy
            self._threads, self._workers = threads, {}
        limit, sample = limit or WidthLimit(), sample or self.sample
        if question and self.cache and not (sample or self._adjusting[0]):
            reuse = Reuse[S](self.cache, question(), design, self.files)
            if keeping := reuse.begin():
                return self._run_cached(design, start, limit, progress, reuse, keeping)
        tasks = self._cut(len(design.columns), self._threads)
        if sample is not None and sample < self.rows:
            tasks, sample = _thin(tasks, sample, self._threads)
        else:
            sample = None
        work = self._work(design, len(tasks), start, levels, limit)
        if sample:
            work = replace(work, sample=sample, scan=replace(work.scan, head_only=True))
        else:
            work = replace(work, pins=self._pins_for(design, levels), pin_bytes=self._pin_bytes)
        with self._pass(work, len(tasks), progress) as (schedule, shared, meter):
            tree = _tree(schedule, shared, work)
            for number, task in enumerate(tasks):
                schedule.make_room()
                tree.push(self._leaf(schedule, shared, meter, number, task, bool(work.pins)))
            tally: Tally[S] = schedule.result(tree.root())
        self._workers = tally.workers or self._workers
        self.meter.record(None)
        return tally

    def _run_cached[S](
        self,
        design: Design,
        start: Callable[[], Accumulator[S]],
        limit: WidthLimit,
        progress: Progress | None,
        reuse: Reuse[S],
        keeping: Keeping[S],
    ) -> Tally[S]:
        tasks = in_tasks(reuse.units, self._cut(len(design.columns), self._threads))
        reading = sum(any(unit.source is None for unit in task) for task in tasks)
        work, tally = self._work(design, reading or len(tasks), start, None, limit), None
        try:
            with self._pass(work, len(tasks), progress) as (schedule, shared, meter):
                tree = _tree(schedule, shared, work)
                for run in reuse.runs(tasks, self._threads):
                    schedule.make_room()
                    rows = {number: sum(unit.rows for unit in tasks[number]) for number in run}
                    arguments = shared, schedule.name, run.start, tasks[run.start : run.stop]
                    done = partial(meter.record_all, rows)
                    tree.push(schedule.submit(reduce_units, *arguments, keeping, then=done))
                    for _ in run[1:]:
                        tree.push(_MERGED)
                tally = schedule.result(tree.root())
        finally:
            reuse.end(tally)
        limit.check(design, list(map(Levels, tally.labels)), 0)  # a lone entry meets no merge
        self.meter.record(reuse.files_read(tally))
        return tally

    def shuffle[S, T](
        self,
        design: Design,
        start: Callable[[], Accumulator[S]],
        partitions: int,
        *,
        cut: Callable[[S, int], S],
        finish: Callable[[S], T],
        total: Callable[[T, T], T],
        levels: Sequence[Levels],
        progress: Progress,
    ) -> T:
        """Make a pass whose statistic may be too large for any one process.

        Each task's result is `cut` into partitions. Each partition is merged over the tasks and
        made small by `finish`, all on the workers, and only the `total` of those comes back.
        """
        if partitions == 1:
            return finish(self.run(design, start, levels=levels, progress=progress).value)
        # A task's result may be as large as its rows, so tasks are kept small.
        decoded = 8 * design.layout.width * self.rows
        threads = max(self._threads, decoded // _SHUFFLED_BYTES)
        tasks = self._cut(len(design.columns), threads)
        work = self._work(design, len(tasks), start, levels, WidthLimit())
        with self._pass(work, len(tasks), progress) as (schedule, shared, meter):
            submit = partial(schedule.submit, priority=1)
            trees = [Tree(partial(submit, merge_tallies, shared)) for _ in range(partitions)]
            for position, task in enumerate(tasks):
                schedule.drain(leave=self._threads * (partitions + 1))
                whole = self._leaf(schedule, shared, meter, position, task)
                for number, tree in enumerate(trees):
                    tree.push(submit(cut_tally, whole, cut, number))
                del whole
            totals = Tree(partial(submit, _total, total))
            for tree in trees:
                schedule.drain(leave=2 * self._threads)
                totals.push(submit(finish_tally, tree.root(), finish))
            result: T = schedule.result(totals.root())
        self.meter.record(None)
        return result

    def _pins_for(self, design: Design, levels: Sequence[Levels] | None) -> str | None:
        if self._pin_bytes and levels is not None and not self._pinned:
            self._pinned = uuid.uuid4().hex, design, levels
        if self._pinned and self._pinned[1] is design and self._pinned[2] is levels:
            return self._pinned[0]
        return None

    def _work[S](
        self,
        design: Design,
        tasks: int,
        start: Callable[[], Accumulator[S]],
        levels: Sequence[Levels] | None,
        limit: WidthLimit,
    ) -> Work[S]:
        recipe, row_bytes = design.recipe, 8 * design.layout.width + 4 * len(design.factors)
        adjustments, extra, extra_bytes = self._adjusting
        columns = list(dict.fromkeys([*design.columns, *extra]))
        scan = Scan(
            columns, recipe.types, recipe.where, row_bytes + extra_bytes, tasks < self._threads
        )
        return Work(design, scan, start, levels, limit, adjustments=adjustments)

    @contextmanager
    def _pass(
        self, work: Work[Any], tasks: int, progress: Progress | None
    ) -> Iterator[tuple[Schedule, Any, RowMeter]]:
        """Yield a schedule, the work as its tasks take it, and what counts their rows."""
        self.count += 1
        meter = RowMeter(self.monitor, progress or Progress("reading"), self.count, self.rows)
        with Schedule(self._cluster, self.monitor.check) as schedule:
            # Sent once, by a task that Dask can repeat if its worker dies.
            shared = schedule.submit(_same, work) if tasks > 1 else work
            self._cluster.listeners[schedule.name] = meter.record
            try:
                yield schedule, shared, meter
            finally:
                del self._cluster.listeners[schedule.name]

    def _leaf(
        self,
        schedule: Schedule,
        shared: Any,
        meter: RowMeter,
        number: int,
        task: list[Fragment],
        is_pinned: bool = False,
    ) -> Handle:
        done = partial(meter.record, number, sum(part.rows for part in task))
        workers = [self._workers[number]] if is_pinned and number in self._workers else []
        arguments = shared, schedule.name, number, task
        return schedule.submit(reduce_fragments, *arguments, then=done, workers=workers)


def _tree(schedule: Schedule, shared: Any, work: Work[Any]) -> Tree:
    def merge(*parts: Handle) -> Handle:
        if parts[-1] is _MERGED:
            return parts[0]
        return schedule.submit(merge_tallies, shared, *parts, priority=1)

    return Tree(merge, work.fan_in)


def _thin(tasks: list[list[Fragment]], rows: int, threads: int) -> tuple[list[list[Fragment]], int]:
    """Choose row groups from all over the data; return their tasks and the rows to take of each."""
    groups = [(part, group) for task in tasks for part in task for group in part.groups]
    typical = sum(part.rows for task in tasks for part in task) / len(groups)
    count = min(len(groups), max(_SAMPLED_GROUPS, ceil(rows / typical)))
    chosen = [groups[k * len(groups) // count] for k in range(count)]
    parts = [replace(part, groups=range(group, group + 1)) for part, group in chosen]
    return [parts[k::threads] for k in range(min(threads, count))], ceil(rows / count)


def _total[T](add: Callable[[T, T], T], *values: T) -> T:
    return reduce(add, values)


def _same[T](value: T) -> T:
    return value

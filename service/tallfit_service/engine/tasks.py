"""What runs on the workers: reduce some fragments to a statistic, and merge statistics."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import get_worker

from tallfit_service.data.file_rows import FileRows
from tallfit_service.data.fragments import Fragment
from tallfit_service.data.joining import in_runs, read_run
from tallfit_service.data.reader import Scan
from tallfit_service.design.coding import absorb_labels
from tallfit_service.design.design import Design
from tallfit_service.design.encoder import RowCounts, TrainingEncoder
from tallfit_service.design.levels import Labels, Levels
from tallfit_service.design.limits import WidthLimit
from tallfit_service.design.rows import Rows
from tallfit_service.engine import pins
from tallfit_service.engine.cluster import PROGRESS_TOPIC
from tallfit_service.engine.process import return_memory, tune_process
from tallfit_service.engine.schedule import FAN_IN
from tallfit_service.errors import Aborted, Cancelled, TallfitError
from tallfit_service.stats.accumulator import Accumulator
from tallfit_service.stats.batch import Batch

_PROGRESS_SECONDS = 0.5
_LARGE_BYTES = 16 << 20
_CROWDING_BYTES = 128 << 20  # a merge of this much is the peak of a pass

type Adjustment = Callable[[Batch, Rows], Batch]  # given the raw rows that the batch was made from


@dataclass(frozen=True)
class Work[S]:
    """One pass, as every task of it sees it."""

    design: Design
    scan: Scan
    start: Callable[[], Accumulator[S]]
    levels: Sequence[Levels] | None  # None: find them
    limit: WidthLimit
    sample: int | None = None  # rows to take from the head of each fragment
    adjustments: Sequence[Adjustment] = ()
    pins: str | None = None  # keep the encoded batches under this name
    pin_bytes: int = 0

    @property
    def fan_in(self) -> int:
        """How many results a merge takes: two if they may be large, so that fewer are held."""
        width = self.design.layout.width
        nbytes = 8 * width * (width + sum(map(len, self.levels or ())))
        has_unknown_tables = self.design.absorbed and self.levels is None
        return 2 if has_unknown_tables or nbytes > _LARGE_BYTES else FAN_IN


@dataclass(frozen=True)
class Tally[S]:
    value: S
    labels: list[Labels]  # of the codes in `value`; empty if the pass was given its levels
    counts: RowCounts
    nbytes: int
    workers: dict[int, str] = field(default_factory=dict)  # where each task pinned its rows
    reread: tuple[str, ...] = ()  # units that were listed in the cache, but had to be read
    written: int = 0  # bytes, to the cache

    def __sizeof__(self) -> int:  # Dask moves the smaller inputs of a merge
        return self.nbytes


class Reduction[S]:
    """One statistic as it grows. Others are absorbed first, and then rows are read."""

    def __init__(self, work: Work[S]) -> None:
        tune_process()
        self._work, self._accumulator = work, work.start()
        self._encoder = TrainingEncoder(work.design, work.levels)

    def absorb(self, tally: Tally[S]) -> None:
        work, levels, relabel = self._work, self._encoder.levels, None
        if work.levels is None:
            relabel = absorb_labels(work.design, levels, tally.labels)
            work.limit.check(work.design, levels, self._accumulator.nbytes)
        self._accumulator.absorb(tally.value, relabel, tuple(map(len, levels)))
        self._encoder.counts += tally.counts

    def read(
        self, fragments: Sequence[Fragment], heartbeat: Callable[[int], None], task: int = 0
    ) -> None:
        work, encoder, accumulator = self._work, self._encoder, self._accumulator
        checked = None
        for number, run in enumerate(in_runs(fragments, work.scan)):
            batches = _batches(work, encoder, run)
            if work.pins:
                key = work.pins, task, number
                rows = sum(fragment.rows for fragment in run)
                batches = pins.through(key, batches, encoder, rows, work.pin_bytes)
            for batch in batches:
                if len(batch):
                    if encoder.grow and (size := (batch.sizes, accumulator.nbytes)) != checked:
                        work.limit.check(work.design, encoder.levels, accumulator.nbytes)
                        checked = size
                    accumulator.add(batch)
                heartbeat(encoder.counts.read)

    def finish(self) -> Tally[S]:
        encoder, accumulator = self._encoder, self._accumulator
        labels = [known.labels for known in encoder.levels] if encoder.grow else []
        return Tally(accumulator.finish(), labels, encoder.counts, accumulator.nbytes)


def reduce_fragments[S](
    work: Work[S], name: str, task: int, fragments: Sequence[Fragment]
) -> Tally[S]:
    reduction = Reduction(work)
    reduction.read(fragments, Heartbeat(name, task), task)
    return replace(reduction.finish(), workers={task: get_worker().address} if work.pins else {})


def _batches[S](work: Work[S], encoder: TrainingEncoder, run: list[Fragment]) -> Iterator[Batch]:
    enough = encoder.counts.kept + (work.sample or sys.maxsize)
    for rows in read_run(run, work.scan):
        if isinstance(rows, int):
            encoder.counts.read += rows
            encoder.counts.filtered += rows
            continue
        try:
            batch = _encode(work, encoder, rows)
        except TallfitError:
            for part in rows.parts:  # alone, the file at fault is named
                _encode(work, encoder, part)
            raise
        if (excess := encoder.counts.kept - enough) >= 0:
            encoder.counts.kept = enough
            yield batch.take(np.arange(len(batch) - excess))
            return
        yield batch


def _encode[S](work: Work[S], encoder: TrainingEncoder, rows: FileRows) -> Batch:
    batch = encoder.encode(rows)
    if not encoder.grow and batch.codes.min(initial=0) < 0:
        message = f"{rows.origins[0].path} changed while the fit was reading it."
        raise Aborted(message, "FILE_CHANGED", "data")
    for adjust in work.adjustments if len(batch) else ():
        batch = adjust(batch, rows)
    return batch


def merge_tallies[S](work: Work[S], *tallies: Tally[S]) -> Tally[S]:
    if sum(tally.nbytes for tally in tallies) > _CROWDING_BYTES:
        return_memory()
    reduction = Reduction(work)
    for tally in tallies:
        reduction.absorb(tally)
    return replace(
        reduction.finish(),
        workers={task: address for tally in tallies for task, address in tally.workers.items()},
        reread=tuple(name for tally in tallies for name in tally.reread),
        written=sum(tally.written for tally in tallies),
    )


def cut_tally[S](tally: Tally[S], cut: Callable[[S, int], S], number: int) -> Tally[S]:
    value = cut(tally.value, number)
    return replace(tally, value=value, nbytes=sizeof(value))


def finish_tally[S](tally: Tally[S], finish: Callable[[S], Any]) -> Any:
    return finish(tally.value)


class Heartbeat:
    """Between batches: stop if the task was cancelled, which Dask does not do, and report rows."""

    def __init__(self, name: str, task: int) -> None:
        self._worker, self._name, self._task = get_worker(), name, task
        self._state = self._worker.state.tasks[self._worker.get_current_task()]
        self._due = time.monotonic() + _PROGRESS_SECONDS

    def __call__(self, rows: int) -> None:
        if self._state.state == "cancelled":
            raise Cancelled("The job was cancelled.")
        if (now := time.monotonic()) > self._due:
            self._due = now + _PROGRESS_SECONDS
            self._worker.log_event(PROGRESS_TOPIC, (self._name, self._task, rows))

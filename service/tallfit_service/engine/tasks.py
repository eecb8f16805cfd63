"""What runs on the workers: reduce some fragments to a statistic, and merge statistics."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic

from distributed import get_worker
from threadpoolctl import threadpool_limits

from tallfit_service.data.fragments import Fragment
from tallfit_service.data.reader import Scan, read
from tallfit_service.design.coding import absorb_labels
from tallfit_service.design.design import Design
from tallfit_service.design.encoder import RowCounts, TrainingEncoder, empty_levels
from tallfit_service.design.levels import Labels, Levels
from tallfit_service.design.limits import WidthLimit
from tallfit_service.errors import Aborted, Cancelled
from tallfit_service.stats.accumulator import Accumulator, S

PROGRESS_TOPIC = "tallfit-progress"
_PROGRESS_SECONDS = 0.5


@dataclass(frozen=True)
class Work(Generic[S]):
    """One pass, as every task of it sees it."""

    name: str
    design: Design
    scan: Scan
    start: Callable[[], Accumulator[S]]
    levels: Sequence[Levels] | None  # None: find them
    limit: WidthLimit


@dataclass(frozen=True)
class Tally(Generic[S]):
    value: S
    labels: list[Labels]  # of the codes in `value`; empty if the pass was given its levels
    counts: RowCounts
    nbytes: int

    def __sizeof__(self) -> int:  # Dask moves the smaller inputs of a merge
        return self.nbytes


@cache
def use_one_blas_thread() -> None:
    """Tasks and solvers bring their own threads, and BLAS's would fight them for the cores."""
    threadpool_limits(1)


def reduce_fragments(work: Work[S], task: int, fragments: Sequence[Fragment]) -> Tally[S]:
    use_one_blas_thread()
    encoder, accumulator = TrainingEncoder(work.design, work.levels), work.start()
    heartbeat = _Heartbeat(work.name, task)
    for fragment in fragments:
        for rows in read(fragment, work.scan):
            if isinstance(rows, int):
                encoder.counts += RowCounts(read=rows, filtered=rows)
            elif len(batch := encoder.encode(rows, fragment.file.digest, rows.first_row)):
                if encoder.grow:
                    work.limit.check(work.design, encoder.levels, accumulator.nbytes)
                elif batch.codes.min(initial=0) < 0:
                    message = f"{fragment.file.path} changed while the fit was reading it."
                    raise Aborted(message, "FILE_CHANGED", "data")
                accumulator.add(batch)
            heartbeat(encoder.counts.read)
    return _tally(work, accumulator, encoder.levels, encoder.counts)


def merge_tallies(work: Work[S], *tallies: Tally[S]) -> Tally[S]:
    levels, accumulator, counts = (
        work.levels or empty_levels(work.design),
        work.start(),
        RowCounts(),
    )
    for tally in tallies:
        relabel = None
        if work.levels is None:
            relabel = absorb_labels(work.design, levels, tally.labels)
            work.limit.check(work.design, levels, accumulator.nbytes)
        accumulator.absorb(tally.value, relabel, tuple(map(len, levels)))
        counts += tally.counts
    return _tally(work, accumulator, levels, counts)


def _tally(
    work: Work[S], accumulator: Accumulator[S], levels: Sequence[Levels], counts: RowCounts
) -> Tally[S]:
    labels = [known.labels for known in levels] if work.levels is None else []
    return Tally(accumulator.finish(), labels, counts, accumulator.nbytes)


class _Heartbeat:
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

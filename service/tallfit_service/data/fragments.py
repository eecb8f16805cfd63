"""Cutting a dataset into tasks: some row groups of a big file, or many small files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallfit_service.data.dataset import File
from tallfit_service.data.roots import is_s3

_MIN_BYTES = 8 << 20  # decoded; less is not worth a task's few milliseconds
_MAX_BYTES = 512 << 20  # a few seconds at most, so that a lost worker loses little
_OPENING_BYTES = 256 << 10  # opening a file takes about as long as decoding this much
_UPCOMING = 8  # files whose first request is under way while another is read
_TASKS_PER_THREAD = 2  # each more is another statistic to build and merge
_MERGE_COST = 8  # a task decodes this many times the size of its Gram matrix, if it can
_SCHEDULED_THREADS = 64  # past which tasks grow, or the scheduler could not keep up with them


@dataclass(frozen=True)
class Fragment:
    file: File
    groups: range
    upcoming: tuple[File, ...] = ()  # on S3, and next in the same task

    @property
    def rows(self) -> int:
        return sum(self.file.group_rows[self.groups.start : self.groups.stop])


def task_count(cost: float, threads: int, statistic_bytes: int = 0) -> int:
    worthwhile = _MERGE_COST * statistic_bytes
    largest = max(_MAX_BYTES * max(1, threads / _SCHEDULED_THREADS), worthwhile)
    wanted = threads if cost < worthwhile * threads else _TASKS_PER_THREAD * threads
    count = int(max(min(wanted, cost // _MIN_BYTES), cost // largest, 1))
    return count - count % threads if count > threads else count


def cut(files: Sequence[File], columns: int, threads: int) -> list[list[Fragment]]:
    """Return tasks of about equal work, in a number that keeps every thread busy to the end."""
    costs = [
        [
            8 * max(columns, 1) * rows + _OPENING_BYTES / len(file.group_rows)
            for rows in file.group_rows
        ]
        for file in files
    ]
    total = sum(map(sum, costs))
    count = task_count(total, threads, 8 * columns**2)
    tasks: dict[int, list[Fragment]] = {}
    done = 0.0
    for file, group_costs in zip(files, costs, strict=True):
        spans: dict[int, range] = {}
        for group, cost in enumerate(group_costs):
            task = int((done + cost / 2) / total * count)
            spans[task] = range(spans[task].start if task in spans else group, group + 1)
            done += cost
        for task, groups in spans.items():
            tasks.setdefault(task, []).append(Fragment(file, groups))
    return [with_upcoming(task) for task in tasks.values()]


def with_upcoming(task: list[Fragment]) -> list[Fragment]:
    for index, fragment in enumerate(task):
        if is_s3(fragment.file.path):  # and so are those after it, as files are sorted
            following = task[index + 1 : index + 1 + _UPCOMING]
            task[index] = replace(fragment, upcoming=tuple(part.file for part in following))
    return task

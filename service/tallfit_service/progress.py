"""How a running fit and the job that owns it talk to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type Checkpoint = Any  # an Artifact, which this layer cannot name


@dataclass(frozen=True)
class Progress:
    stage: str  # "planning", "reading", "solving" and so on, for people
    pass_number: int = 0  # passes over the rows begun so far
    rows_done: int = 0  # in this pass
    rows_total: int = 0
    active_columns: int | None = None  # iterative fits only
    gap: float | None = None  # distance from convergence; iterative fits only
    files_read: int = 0  # whose rows some finished pass has read
    files_reused: int = 0  # that every pass so far has taken from the cache


@dataclass(frozen=True)
class Monitor:
    """`report` and `check` are cheap, and may be called often and from any thread."""

    report: Callable[[Progress], None] = lambda progress: None
    check: Callable[[], None] = lambda: None  # raises Cancelled when the fit should stop
    save: Callable[[Checkpoint], None] = lambda checkpoint: None  # replaces the job's last
    load: Callable[[], Checkpoint | None] = lambda: None  # what an earlier attempt saved

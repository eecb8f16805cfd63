"""A bar on stderr with rows, rate and time left."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from tallfit.job import Progress


class _Rows(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        if not task.total:
            return Text()
        rate = f"  {task.speed:,.0f} rows/s" if task.speed else ""
        return Text(f"{task.completed:,.0f}/{task.total:,.0f} rows{rate}")


def describe(update: "Progress") -> str:
    details = [f"pass {update.pass_number}"] if update.pass_number > 1 else []
    if update.active_columns is not None:
        details.append(f"{update.active_columns:,} active columns")
    if update.gap is not None:
        details.append(f"gap {update.gap:.1e}")
    return update.stage + (f" ({', '.join(details)})" if details else "")


def draw(updates: Iterable["Progress"]) -> None:
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), _Rows()
    console = Console(stderr=True)
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=console, transient=True
    ) as bar:
        task, shown = bar.add_task("starting", total=None), ("", 0)
        for update in updates:
            if (update.stage, update.pass_number) != shown:  # each stage has its own rate
                shown = update.stage, update.pass_number
                bar.remove_task(task)
                task = bar.add_task(update.stage, total=None, completed=update.rows_done)
            total = update.rows_total or None
            bar.update(task, description=describe(update), completed=update.rows_done, total=total)

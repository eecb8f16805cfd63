"""What a fit would do."""

from dataclasses import asdict, dataclass
from typing import Any

from tallfit.text import clipped
from tallfit.v1 import fit_pb2

_LISTED_TERMS = 10


@dataclass(frozen=True)
class PlannedPass:
    purpose: str
    times: str  # "once", "repeatedly" or "if needed"
    cached: bool  # it skips the files whose statistics are in the cache


class Plan:
    """The fields of FitPlan. Unless `exact`, columns and memory are lower bounds."""

    def __init__(self, message: fit_pb2.FitPlan) -> None:
        self.route: str = message.route
        self.passes = [
            PlannedPass(step.purpose, step.times, step.cached) for step in message.passes
        ]
        self.columns: int = message.columns
        self.exact: bool = message.exact
        self.memory_bytes: int = message.memory_bytes
        self.memory_budget: int = message.memory_budget
        self.files: int = message.files
        self.files_cached: int = message.files_cached
        self.rows: int = message.rows
        self.inputs = list(message.inputs)
        self.terms = {term.term: term.columns for term in message.terms if not term.absorbed}
        self.absorbed = {term.term: term.columns for term in message.terms if term.absorbed}

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"passes": [asdict(step) for step in self.passes]}

    def __repr__(self) -> str:
        about = "" if self.exact else "at least "
        memory, budget = (
            f"{max(n / 1e6, 1):,.0f} MB" for n in (self.memory_bytes, self.memory_budget)
        )
        lines = [
            f"Route     {self.route}",
            f"Files     {self.files:,}, of which {self.files_cached:,} cached",
            f"Rows      {self.rows:,}, of {len(self.inputs):,} columns",
            f"Columns   {about}{self.columns:,}{_widest(self.terms)}",
        ]
        if self.absorbed:
            levels = sum(self.absorbed.values())
            lines.append(f"Absorbed  {about}{levels:,} levels{_widest(self.absorbed)}")
        lines.append(f"Memory    {about or 'about '}{memory}, of a budget of {budget}")
        for number, step in enumerate(self.passes):
            how = f"{step.times}, in files that are not cached" if step.cached else step.times
            lines.append(f"{'' if number else 'Passes':10}{number + 1}. {step.purpose} ({how})")
        return "\n".join(lines)


def _widest(terms: dict[str, int]) -> str:
    wide = sorted((name for name in terms if terms[name] > 1), key=lambda name: -terms[name])
    listed = [f"{clipped(name)}: {terms[name]:,}" for name in wide[:_LISTED_TERMS]]
    if len(wide) > _LISTED_TERMS:
        listed.append("...")
    return f" ({', '.join(listed)})" if listed else ""

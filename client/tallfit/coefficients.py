"""A model's coefficients by column, and the few of them that there is room to show."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tallfit.errors import InvalidArgument, suggestion
from tallfit.results import known
from tallfit.v1 import models_pb2 as pb

if TYPE_CHECKING:
    import pyarrow as pa

type ByName = dict[str, float | None]  # None where a coefficient is aliased

_TIDY_NAMES = {
    "estimates": "estimate",
    "standard_errors": "standard_error",
    "statistics": "statistic",
    "p_values": "p_value",
    "lower": "lower",
    "upper": "upper",
}


class Term(NamedTuple):
    label: str
    positions: range  # of its coefficients
    group: str | None = None


class Excerpt(NamedTuple):
    """The part of a term that is shown."""

    term: Term
    positions: list[int]
    hidden: int


def terms_of(table: dict[str, list[Any]]) -> list[Term]:
    """Read the model's table "terms"."""
    terms, end = [], 0
    groups = table.get("group") or [None] * len(table["term"])
    for label, count, group in zip(table["term"], table["coefficients"], groups, strict=True):
        terms.append(Term(label, range(end, end := end + count), group))
    return terms


@dataclass(frozen=True)
class Coefficients:
    names: list[str]
    columns: dict[str, list[float]]  # by field of the Coefficients message; NaN for none
    terms: list[Term]

    @classmethod
    def of(cls, parts: Iterable[pb.Coefficients], terms: list[Term]) -> "Coefficients":
        names: list[str] = []
        columns: dict[str, list[float]] = {field: [] for field in _TIDY_NAMES}
        for part in parts:
            names += part.names
            for field, column in columns.items():
                column += getattr(part, field) or [math.nan] * len(part.names)
        return cls(names, columns, terms)

    def without_errors(self) -> "Coefficients":
        unknown = dict.fromkeys(self.columns, [math.nan] * len(self.names))
        return replace(self, columns=unknown | {"estimates": self.columns["estimates"]})

    def by_name(self, field: str) -> ByName:
        return dict(zip(self.names, map(known, self.columns[field]), strict=True))

    def row(self, position: int) -> dict[str, Any]:
        figures = {tidy: known(self.columns[k][position]) for k, tidy in _TIDY_NAMES.items()}
        return {"name": self.names[position], **figures}

    def to_arrow(self) -> "pa.Table":
        import pyarrow as pa

        owners = [term for term in self.terms for _ in term.positions]
        texts: dict[str, Any] = {"term": [term.label for term in owners], "name": self.names}
        if owners and owners[0].group is not None:
            texts = {"group": [term.group for term in owners], **texts}
        columns = {name: pa.array(values, pa.string()) for name, values in texts.items()}
        for field, name in _TIDY_NAMES.items():
            columns[name] = pa.array(self.columns[field], pa.float64(), from_pandas=True)
        return pa.table(columns)

    def excerpts(
        self, limit: int | None, strongest: bool = False, terms: list[Term] | None = None
    ) -> list[Excerpt]:
        """Share `limit` rows among the terms, so that one of many levels hides no other.

        A term shows its first coefficients, or its `strongest`. Unselected ones are left out.
        """
        estimates, errors = self.columns["estimates"], self.columns["standard_errors"]
        terms = self.terms if terms is None else terms
        selected = [
            [at for at in term.positions if estimates[at] != 0 or not math.isnan(errors[at])]
            for term in terms
        ]
        if strongest:
            selected = [sorted(own, key=self.strength, reverse=True) for own in selected]
        # Every term's first row comes before any term's second.
        turns = (
            (turn, -self.strength(at) if strongest else 0, index)
            for index, own in enumerate(selected)
            for turn, at in enumerate(own[:limit])
        )
        counts = [0] * len(terms)
        for *_, index in turns if limit is None else heapq.nsmallest(limit, turns):
            counts[index] += 1
        return [
            Excerpt(term, sorted(own[:count]), len(own) - count)
            for term, own, count in zip(terms, selected, counts, strict=True)
        ]

    def strength(self, position: int) -> float:
        """The size of the test statistic, or without one of the estimate."""
        figures = self.columns["statistics"][position], self.columns["estimates"][position]
        return next((abs(value) for value in figures if not math.isnan(value)), 0.0)


def named(wanted: str | Iterable[str], labels: Iterable[str]) -> list[str]:
    """Return the terms that a user asked for, having checked that each is among the labels."""
    wanted, labels = [wanted] if isinstance(wanted, str) else list(wanted), dict.fromkeys(labels)
    for term in (term for term in wanted if term not in labels):
        hint = suggestion(str(term), labels) or f" There are: {', '.join(list(labels)[:10])}."
        raise InvalidArgument(f"There is no such term as {term!r}.{hint}", "UNKNOWN_TERM", "terms")
    return wanted

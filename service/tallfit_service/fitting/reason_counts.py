"""Counting the rows that a model could not predict, or could only on an assumption."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tallfit_service.fitting import notices
from tallfit_service.model.notice import Notice
from tallfit_service.model.predict import Predictions

_LABEL = re.compile(r"""(?<= level )['"].*['"]|(?<= )['"].*['"](?= has no model$)""")


@dataclass
class Causes:
    """Rows by cause. Labels may be countless, so a cause keeps one reason as its example."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, count: int) -> None:
        cause = _LABEL.sub("", reason)
        self.counts[cause] += count
        self.examples[cause] = min(self.examples.get(cause, reason), reason)

    def __add__(self, other: Causes) -> Causes:
        total = Causes(self.counts.copy(), dict(self.examples))
        for cause, count in other.counts.items():
            total.add(other.examples[cause], count)
        return total

    def __str__(self) -> str:
        return notices.listed(
            [
                _LABEL.sub(r"\g<0> or another", example) + f" ({self.counts[cause]:,})"
                for cause, example in sorted(self.examples.items())
            ]
        )


@dataclass(frozen=True)
class ReasonCounts:
    unpredicted: Causes = field(default_factory=Causes)
    assumed: Causes = field(default_factory=Causes)  # these rows do have a prediction

    @classmethod
    def of(cls, result: Predictions, frequency: np.ndarray | None = None) -> ReasonCounts:
        rows, total = np.fromiter(result.reasons, np.intp), cls()
        counts = [1] * len(rows) if frequency is None else frequency[rows].tolist()
        lost = np.isnan(result.prediction[rows]).tolist()
        found = Counter(zip(result.reasons.values(), lost, counts, strict=True))
        for (reason, is_lost, count), times in found.items():
            (total.unpredicted if is_lost else total.assumed).add(reason, round(count) * times)
        return total

    def __add__(self, other: ReasonCounts) -> ReasonCounts:
        return ReasonCounts(self.unpredicted + other.unpredicted, self.assumed + other.assumed)

    def notices(self, done: str) -> Iterator[Notice]:
        """`done` says what became of the rows with no prediction."""
        if count := self.unpredicted.counts.total():
            rows = notices.counted(count, "row")
            yield Notice("unpredicted", f"{done} {rows} with no prediction: {self.unpredicted}.")
        if count := self.assumed.counts.total():
            rows = notices.counted(count, "row")
            yield Notice("assumed", f"Predicted {rows} on an assumption: {self.assumed}.")

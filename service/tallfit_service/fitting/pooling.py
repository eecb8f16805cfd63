"""Which labels of a category keep their own level, however many labels there are."""

import numpy as np

from tallfit_service.design.category import Category
from tallfit_service.design.design import Design
from tallfit_service.design.expression import source
from tallfit_service.design.grouping import MAX_LEVELS, pack
from tallfit_service.engine.passes import Passes
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.survey_pass import AboutLabels, ask
from tallfit_service.stats.label_counts import LAST_HASH, MAX_LABELS, LabelCounts

MAX_PASSES = 64


def frequent_labels(design: Design, passes: Passes, category: Category, found: LabelCounts) -> str:
    """Return their packed hashes. If `found` stops short of the last hash, count the rest."""
    name = source(category.value)
    if found.last < LAST_HASH // MAX_PASSES:
        most = MAX_LABELS * MAX_PASSES
        raise _refusal(category, f"{name} has over {most:,} distinct values, too many to count")
    kept, kept_counts = np.empty(0, np.uint64), np.empty(0)
    while True:
        found = found.joined()
        ((hashes, counts),) = found.runs
        enough = counts >= category.grouping.min_count
        kept, kept_counts = np.r_[kept, hashes[enough]], np.r_[kept_counts, counts[enough]]
        if category.grouping.top:  # of equal counts, the lower hash stays
            best = np.argsort(-kept_counts, kind="stable")[: category.grouping.top]
            kept, kept_counts = kept[best], kept_counts[best]
        if len(kept) > MAX_LEVELS:
            raise _refusal(category, f"over {MAX_LEVELS:,} levels have that many rows")
        if found.last == LAST_HASH:
            return pack(np.sort(kept))
        question = AboutLabels(category, found.last + 1)
        found = ask(design, passes, [question])[question]


def _refusal(category: Category, problem: str) -> InvalidArgument:
    remedy = f"C({source(category.value)}, hash=100000) has no such limit"
    message = f"In {source(category.variable)}, {problem}; {remedy}."
    return InvalidArgument(message, "TOO_MANY_LEVELS", "formula")

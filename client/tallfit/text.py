"""Numbers, labels and columns of them, as text for a terminal."""

import math
from collections.abc import Sequence
from itertools import zip_longest

NAME_WIDTH = 60

_STARS = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]


def number(value: float | None, digits: int = 6) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float | None) -> str:
    return "<2e-16" if value is not None and value < 2e-16 else number(value, 3)


def stars(p: float | None) -> str:
    return next((mark for limit, mark in _STARS if p is not None and p < limit), "")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """Labels come from data, and may hold a terminal's control codes."""
    return text if text.isprintable() else repr(text)[1:-1]


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def clipped(text: str, width: int = NAME_WIDTH) -> str:
    """Make text printable, and cut out the middle if it is too long: levels differ at the end."""
    text = printable(text)
    return text if len(text) <= width else f"{text[: width // 2]}...{text[3 - (width + 1) // 2 :]}"


def align(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Lay cells out in columns, flush right but for those in `left`. Rows may be short."""
    cells = [[(text, _width(text)) for text in map(printable, row)] for row in rows]
    widths = [max(used for _, used in column) for column in zip_longest(*cells, fillvalue=("", 0))]
    return "\n".join(
        "  ".join(
            text + " " * (widths[i] - used) if i in left else " " * (widths[i] - used) + text
            for i, (text, used) in enumerate(row)
        ).rstrip()
        for row in cells
    )


def _width(text: str) -> int:
    """On a terminal, where a Chinese character takes two cells and an accent none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)

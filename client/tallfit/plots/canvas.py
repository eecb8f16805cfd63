"""What all plots share: their style, and labels that stay text."""

import base64
import contextlib
import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tallfit.errors import FailedPrecondition
from tallfit.text import clipped

INK, MUTED, FAINT = "#1f2933", "#64707d", "#c5ccd3"
# Okabe and Ito's colours, which the colour-blind can tell apart, less their yellow.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
WIDTH = 8.6  # inches

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT,
    "axes.formatter.limits": (-4, 7),
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 9,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser has fonts for scripts that matplotlib's lack
    "svg.hashsalt": "tallfit",  # so the same plot gives the same bytes
    "text.color": INK,
    "text.parse_math": True,  # which is what reads `\$` as a dollar
    "text.usetex": False,
    "xtick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.color": FAINT,
    "ytick.labelcolor": MUTED,
}
_LOCK = threading.RLock()  # matplotlib's settings are global


class Plot(Figure):
    """A figure that pyplot does not hold on to, and that a notebook shows."""

    def data_uri(self) -> str:
        """As an image's source, an SVG can neither run a script nor load anything."""
        svg = io.BytesIO()
        with _styled(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib .* not support")
            self.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    def _repr_html_(self) -> str:
        return f'<img alt="A plot" src="{self.data_uri()}">'


@contextlib.contextmanager
def panels(
    count: int = 1, height: float = 3.4, across: int = 2, **sharing: Any
) -> Iterator[tuple[Plot, list[Axes]]]:
    """Yield a figure and its axes, to be drawn on within the block. `height` is of each row."""
    across = min(across, count)
    down = -(-count // across)
    with _styled():
        figure = Plot(figsize=(WIDTH, height * down), layout="constrained")
        axes = list(figure.subplots(down, across, squeeze=False, **sharing).flat)
        for spare in axes[count:]:
            spare.remove()
        yield figure, axes[:count]


def literal(text: str, width: int = 36) -> str:
    """Keep a user's text from being read as mathematics."""
    return clipped(text, width).replace("$", r"\$")


def legend(axes: Axes, lines: Sequence[Any], names: Sequence[str], **placing: Any) -> None:
    box = axes.legend(lines, ["label"] * len(lines), **placing)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(literal(name, 28))  # given at once, a name that starts with _ is dropped


def nothing_to_plot(why: str) -> NoReturn:
    raise FailedPrecondition(why, "NOTHING_TO_PLOT")


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(_STYLE):
        yield

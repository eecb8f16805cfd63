"""The curves that splines and other bases add to the linear predictor."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from tallfit.coefficients import named
from tallfit.plots.canvas import COLOURS, MUTED, Plot, legend, literal, nothing_to_plot, panels

if TYPE_CHECKING:
    from tallfit.model import Model

type Curve = list[dict[str, Any]]  # rows of the table "partial_effects"

_PANELS = 12
_MILLISECONDS = {"timestamp": 1e3, "date": 86_400e3}


def partial_effects(model: "Model", terms: str | Iterable[str] = ()) -> Plot:
    """A panel for each of the `terms`, by default the first twelve, with 95% bands."""
    found: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(list))
    if "partial_effects" in model.detail_names:
        for row in model.details("partial_effects").to_pylist():
            found[row["term"]][row["level"]].append(row)
    if not found:
        nothing_to_plot("The model has no basis of one variable, such as ns(x, df=4).")
    labels = named(terms, found) or list(found)[:_PANELS]
    scale = {"gaussian": "{}", "binomial": "log odds of {}"}.get(model.family, "log mean of {}")
    with panels(len(labels), 3.4 if len(labels) == 1 else 2.8) as (figure, grid):
        for axes, label in zip(grid, labels, strict=True):
            _panel(axes, model, label, found[label])
            axes.set_ylabel("Effect on " + scale.format(literal(model.response, 16)))
    return figure


def _panel(axes: Axes, model: "Model", term: str, curves: dict[str, Curve]) -> None:
    axes.axhline(0, color=MUTED, linewidth=0.8)
    lines, periodic = [], "fourier(" in term
    for rows, colour in zip(curves.values(), COLOURS, strict=False):
        x, effect, lower, upper = (
            np.array([row[name] for row in rows], float)
            for name in ("x", "effect", "lower", "upper")
        )
        variable = rows[0]["variable"]
        unit = None if periodic else _MILLISECONDS.get(model.inputs.get(variable, ""))
        if unit:
            x = (x * unit).astype("datetime64[ms]")
        lines += axes.plot(x, effect, color=colour, linewidth=1.6)
        axes.fill_between(x, lower, upper, color=colour, alpha=0.15, linewidth=0)
    if unit:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    if list(curves) != [""]:
        legend(axes, lines, list(curves))
    axes.set_title(literal(term, 44))
    axes.set_xlabel(literal(variable) + (", over one period" if periodic else ""))

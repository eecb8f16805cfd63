"""Residuals and calibration, from groups of rows: a point for each row would not scale."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tallfit.errors import InvalidArgument
from tallfit.evaluation import Evaluation
from tallfit.plots.canvas import COLOURS, MUTED, Plot, literal, nothing_to_plot, panels

if TYPE_CHECKING:
    from tallfit.model import Model


def measure(model: "Model", data: Any = None, where: str | None = None) -> Evaluation:
    """`data` is a dataset, an evaluation already made, or None for the fit's own rows."""
    if isinstance(data, Evaluation):
        if where:
            raise InvalidArgument("where cannot narrow an evaluation.", "BAD_OPTION", "where")
        return data
    if data is not None:
        return model.evaluate(data, where=where, residuals=True)
    if "/" in model.reference:
        nothing_to_plot("For one group, give data, and a where that keeps the group's rows.")
    filters = [text for text in (model.spec.get("where"), where) if text]
    return model.evaluate(
        model.spec["data"],
        where=" and ".join(f"({text})" for text in filters) or None,
        absent_columns=model.spec.get("absent_columns"),
        residuals=True,
    )


def residuals(model: "Model", data: Any = None, where: str | None = None) -> Plot:
    """Pearson's residuals against the fit. Reads no rows if the fit had `diagnose=True`."""
    if data is None and where is None and "binned_residuals" in model.detail_names:
        bins = model.details("binned_residuals").to_pylist()
    elif not (bins := measure(model, data, where).residuals):
        nothing_to_plot("The evaluation has no residuals. Evaluate with residuals=True.")
    rows, fitted, mean, sd = (
        np.array([row[name] for row in bins], float) for name in ("rows", "fitted", "mean", "sd")
    )
    with panels(2, 3.1, sharex=True) as (figure, (left, right)):
        left.axhline(0, color=MUTED, linewidth=0.8)
        margin = 2 * sd / np.sqrt(rows)
        left.errorbar(fitted, mean, margin, fmt="o", color=COLOURS[0], ms=3.5, elinewidth=1)
        left.set_title("Mean residual, with two standard errors")
        right.plot(fitted[rows > 1], sd[rows > 1], "o", color=COLOURS[0], markersize=3.5)
        right.set_title("Standard deviation of the residuals")
        right.set_ylim(0, 1.15 * right.get_ylim()[1])
        for axes in (left, right):
            axes.set_xlabel(f"Fitted {literal(model.response)}")
    return figure


def calibration(model: "Model", data: Any = None, where: str | None = None) -> Plot:
    """Observed rates against predicted ones, with Wilson's 95% intervals."""
    if model.family != "binomial":
        nothing_to_plot("Calibration is for the binomial family. Plot the residuals instead.")
    if not (bins := measure(model, data, where).calibration):
        nothing_to_plot("The evaluation has no calibration. Evaluate this model.")
    trials, predicted, observed = (
        np.array([row[name] for row in bins]) for name in ("weight", "predicted", "observed")
    )
    pull = 1.96**2 / trials
    centre = (observed + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    with panels() as (figure, (axes,)):
        ends = predicted.min(), predicted.max()
        axes.plot(ends, ends, color=MUTED, linewidth=1, linestyle="--")
        axes.vlines(predicted, centre - margin, centre + margin, color=COLOURS[0], linewidth=1.2)
        axes.plot(predicted, observed, "o", color=COLOURS[0], markersize=4.5)
        axes.set(xlabel="Predicted probability", ylabel="Observed rate")
    return figure

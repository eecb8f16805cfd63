"""A model as R's `summary` prints it."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tallfit.coefficients import Coefficients, Excerpt
from tallfit.messages import check_count
from tallfit.text import NAME_WIDTH, align, clipped, number, p_value, printable, stars

if TYPE_CHECKING:
    from tallfit.model import Model

SHOWN = 100  # coefficients, by default
_OPTIONS = (
    "where",
    "weights",
    "frequency",
    "offset",
    "exposure",
    "variance",
    "covariance",
    "cluster",
)
_LINES = [
    {"groups": "Groups", "clusters": "Clusters", "df_absorbed": "Absorbed effects"},
    {
        "penalty": "Penalty",
        "l1_ratio": "L1 ratio",
        "components": "Components",
        "effective_df": "Effective df",
    },
    {"centres": "Centres", "kernel_sigma": "Kernel width", "epsilon": "Epsilon"},
    {"cv_error": "Held-out error", "cv_standard_error": "Its standard error"},
    {
        "test_error": "Test error",
        "test_standard_error": "Its standard error",
        "test_rows": "Test rows",
    },
    {
        "r_squared": "Multiple R-squared",
        "adjusted_r_squared": "Adjusted R-squared",
        "within_r_squared": "Within R-squared",
    },
    {"dispersion": "Dispersion", "iterations": "Iterations"},
    {
        "breusch_pagan": "Breusch-Pagan",
        "breusch_pagan_df": "DF",
        "breusch_pagan_p_value": "p-value",
    },
]


class Text(str):
    """Shows as it prints, at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarize(model: "Model", table: Coefficients, limit: int | None) -> Text:
    """With no `limit` on the coefficients, no name is cut short either."""
    check_count("max_coefficients", limit)
    width = sys.maxsize if limit is None else NAME_WIDTH
    title = f"Model {printable(model.reference)} ({kind_of(model)})"
    lines = [f"{title}: {clipped(model.formula, 10 * width)}", "", "Coefficients:"]
    excerpts = table.excerpts(limit)
    rows: list[Sequence[str]] = [headings(model)]
    for term, positions, hidden in excerpts:
        rows += [[clipped(table.names[at], width), *figures(model, table, at)] for at in positions]
        if positions and hidden:
            rows.append([f"  ... {hidden:,} more of {clipped(term.label, width // 2)}"])
    lines.append(align(rows, left=(0, 5)))
    lines += [f"... and {what}" for what in left_out(table, excerpts)]
    if not model.no_inference:
        lines += ["---", "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"]
    lines += ["", *_options(model.spec), *_footer(model.statistics)]
    if model.notices:
        lines += ["", *(f"Note: {clipped(notice, 20 * width)}" for notice in model.notices)]
    return Text("\n".join(lines))


def kind_of(model: "Model") -> str:
    return model.method if model.family == "gaussian" else f"{model.method}, {model.family}"


def headings(model: "Model") -> list[str]:
    if model.no_inference:
        return ["", "Estimate"]
    normal = model.family in ("binomial", "poisson") and "clusters" not in model.statistics
    t = "z" if normal else "t"
    return ["", "Estimate", "Std. Error", f"{t} value", f"Pr(>|{t}|)", ""]


def figures(model: "Model", table: Coefficients, position: int) -> list[str]:
    """Return a coefficient's cells, under all `headings` but the first."""
    row = table.row(position)
    if model.no_inference:
        return [number(row["estimate"])]
    t, p = row["statistic"], row["p_value"]
    test = "NA" if t is None else f"{t:.2f}", p_value(p), stars(p)
    return [number(row["estimate"]), number(row["standard_error"]), *test]


def left_out(table: Coefficients, excerpts: Sequence[Excerpt]) -> Iterator[str]:
    if hidden := sum(excerpt.hidden for excerpt in excerpts):
        yield f"{hidden:,} more"
    if zeros := len(table.names) - hidden - sum(len(excerpt.positions) for excerpt in excerpts):
        yield f"{zeros:,} of zero"


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value, 4)


def _options(spec: dict[str, Any]) -> Iterator[str]:
    for name in _OPTIONS:
        if value := spec.get(name):
            shown = ", ".join(value) if isinstance(value, list) else value
            yield f"{name.capitalize()}: {clipped(shown, 10 * NAME_WIDTH)}"


def _footer(found: dict[str, float]) -> Iterator[str]:
    yield f"Observations: {found['rows']:,}"
    if "sigma" in found and "df_residual" in found:
        sigma, df = number(found["sigma"], 4), found["df_residual"]
        yield f"Residual standard error: {sigma} on {df:,} degrees of freedom"
    for line in _LINES:
        if parts := [
            f"{title}: {_figure(found[key])}" for key, title in line.items() if key in found
        ]:
            yield ",  ".join(parts)
    if "rss" not in found and "deviance" in found:
        keys = {"null_deviance": "Null deviance", "deviance": "Residual deviance", "aic": "AIC"}
        yield ",  ".join(
            f"{title}: {number(found[key], 8)}" for key, title in keys.items() if key in found
        )
    if "f_statistic" in found:
        df = found["clusters"] - 1 if "clusters" in found else found["df_residual"]
        yield (
            f"F-statistic: {number(found['f_statistic'], 4)} on {found['df_model']:,} and "
            f"{df:,} DF,  p-value: {p_value(found.get('f_p_value'))}"
        )

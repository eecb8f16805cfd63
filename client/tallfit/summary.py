"""A model as R's `summary` prints it."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tallfit.model import Model

_STARS = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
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


def summarize(model: "Model", max_coefficients: int | None) -> str:
    kind = model.method if model.family == "gaussian" else f"{model.method}, {model.family}"
    lines = [f"Model {model.reference} ({kind}): {model.formula}", "", "Coefficients:"]
    shown = [
        name for name, value in model.coefficients.items() if value != 0 or not model.no_inference
    ]
    names = shown[:max_coefficients]
    if model.no_inference:
        rows = [[name, number(model.coefficients[name])] for name in names]
        lines.append(align([["", "Estimate"], *rows]))
    else:
        t = (
            "z"
            if model.family in ("binomial", "poisson") and "clusters" not in model.statistics
            else "t"
        )
        heading = ["", "Estimate", "Std. Error", f"{t} value", f"Pr(>|{t}|)", ""]
        lines.append(align([heading, *(_row(model, name) for name in names)], left=(0, 5)))
    if hidden := len(shown) - len(names):
        lines.append(f"... and {hidden:,} more")
    if zeros := model.coefficient_count - len(shown):
        lines.append(f"... and {zeros:,} of zero")
    if not model.no_inference:
        lines += ["---", "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"]
    lines += ["", *_options(model.spec), *_footer(model.statistics)]
    if model.notices:
        lines += ["", *(f"Note: {printable(notice)}" for notice in model.notices)]
    return "\n".join(lines)


def number(value: float | None, digits: int = 6) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float | None) -> str:
    return "<2e-16" if value is not None and value < 2e-16 else number(value, 3)


def stars(p: float | None) -> str:
    return next((mark for limit, mark in _STARS if p is not None and p < limit), "")


def printable(text: str) -> str:
    """Labels come from data, and may hold a terminal's control codes."""
    return text if text.isprintable() else repr(text)[1:-1]


def align(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Lay cells out in columns, flush right but for those in `left`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [f"{'<' if i in left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in cells)


def _row(model: "Model", name: str) -> list[str]:
    t, p = model.t_values[name], model.p_values[name]
    estimate, error = number(model.coefficients[name]), number(model.standard_errors[name])
    return [name, estimate, error, "NA" if t is None else f"{t:.2f}", p_value(p), stars(p)]


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value, 4)


def _options(spec: dict[str, Any]) -> Iterator[str]:
    for name in _OPTIONS:
        if value := spec.get(name):
            shown = ", ".join(value) if isinstance(value, list) else value
            yield f"{name.capitalize()}: {printable(shown)}"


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

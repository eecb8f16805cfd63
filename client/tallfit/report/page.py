"""A model's report: its summary and plots, in one file that loads nothing and runs nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tallfit import plots
from tallfit.errors import FailedPrecondition, InvalidArgument, TallfitError
from tallfit.evaluation import Evaluation
from tallfit.plots.accuracy import measure
from tallfit.report.markup import overview, render, rounded
from tallfit.submission import Location
from tallfit.text import number, p_value

if TYPE_CHECKING:
    from tallfit.model import Model

COEFFICIENTS = 200
TABLE_ROWS = 25
REREAD_ROWS = 20_000_000  # a larger fit's rows are read again only on request

_TABLES = {  # never "centres", which are training rows
    "groups": "Groups",
    "variance": "Variance",
    "subsets": "Best subsets",
    "moves": "Moves",
    "cooks_distance": "Influential rows",
}
_SOURCE = {"version": "tallfit version", "bytes": "bytes in files", "rows": "rows in files"}
_MEASURES = {
    "rows": "Rows",
    "auc": "AUC",
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R²",
}


class _Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    total: int  # rows, shown or not


def write(model: "Model", path: Location, data: Any, where: str | None) -> Path:
    target = Path(path).expanduser()
    if os.path.isdir(target) or not os.path.isdir(target.parent):  # before a long pass
        raise _unwritable(target, "it must be a file in a folder that exists")
    if data is False and where:
        raise InvalidArgument("where applies only when rows are read.", "BAD_OPTION", "where")
    page = _page(model, *_evaluation(model, data, where))
    try:
        target.write_text(page, encoding="utf-8")
    except OSError as error:
        raise _unwritable(target, error.strerror) from None
    return target


def _evaluation(model: "Model", data: Any, where: str | None) -> tuple[Evaluation | None, str]:
    """Return the model's errors, if they can be had, and a sentence on their rows."""
    own = "Measured on the data that the model was fitted to, as it now stands."
    if data is False:
        return None, "No rows were read for this report."
    if data is not None or where:
        source = own if data is None else "Measured on the data given to the report."
        return measure(
            model, data, where
        ), f"{source} Only rows where {where}." if where else source
    if not model.job or model.statistics["rows"] > REREAD_ROWS:
        return None, "Give the report data, to measure the model's errors on it."
    try:
        return measure(model), own
    except TallfitError as error:  # the data may be gone, or the token only good for reading
        return None, f"The model's errors were not measured. {error}"


def _page(model: "Model", evaluation: Evaluation | None, measured_on: str) -> str:
    images = {
        kind: _image(model, kind) for kind in ("coefficients", "partial_effects", "cv", "path")
    }
    for kind in ("residuals", "calibration") if evaluation else ():
        images[kind] = _image(model, kind, data=evaluation)
    if not evaluation and "binned_residuals" in model.detail_names:
        images["residuals"] = _image(model, "residuals")
    found: dict[str, Any] = dict(evaluation or {})
    return render(
        "report.html",
        **overview(model, COEFFICIENTS),
        images={kind: image for kind, image in images.items() if image},
        measures={title: rounded(found[key]) for key, title in _MEASURES.items() if key in found},
        measured_on=measured_on,
        measure_notices=found.get("notices", []),
        tables=list(_tables(model)),
        facts={name: _cell(value) for name, value in _facts(model).items()},
        statistics={name: _cell(value) for name, value in model.statistics.items()},
        summary=model.summary().splitlines(),
    )


def _image(model: "Model", kind: str, **options: Any) -> str | None:
    try:
        return plots.draw(model, kind, **options).data_uri()
    except FailedPrecondition as error:
        if error.reason != "NOTHING_TO_PLOT":
            raise
        return None


def _tables(model: "Model") -> Iterator[_Table]:
    with contextlib.suppress(FailedPrecondition):  # not every model has one
        if tests := {} if model.no_inference else model.anova():
            rows = [
                [term, f"{row.df:,}", number(row.statistic, 4), p_value(row.p_value)]
                for term, row in list(tests.items())[:TABLE_ROWS]
            ]
            title = "Each term, tested after those before it"
            yield _Table(title, ["term", "df", "statistic", "p-value"], rows, len(tests))
    for name in (name for name in _TABLES if name in model.detail_names):
        table = model.details(name)
        rows = [list(map(_cell, row.values())) for row in table[:TABLE_ROWS].to_pylist()]
        yield _Table(_TABLES[name], table.column_names, rows, table.num_rows)


def _facts(model: "Model") -> dict[str, Any]:
    options = {name: value for name, value in model.spec.items() if name != "formula"}
    source = {_SOURCE.get(name, name): value for name, value in model.provenance.items()}
    return options | source | ({"refit of": model.previous} if model.previous else {})


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, bool) or not isinstance(value, int | float | None):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else number(value)


def _unwritable(path: Path, why: str | None) -> InvalidArgument:
    return InvalidArgument(f"Cannot write the report to {path}: {why}.", "CANNOT_WRITE", "path")

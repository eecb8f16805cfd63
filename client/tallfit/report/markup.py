"""The templates, in which every value is text, and the parts of a model that several show."""

from typing import TYPE_CHECKING, Any

import jinja2

from tallfit import summary
from tallfit.text import clipped, number, printable

if TYPE_CHECKING:
    from tallfit.model import Model

_HEADLINES = {
    "rows": "Rows",
    "groups": "Groups",
    "r_squared": "R²",
    "within_r_squared": "Within R²",
    "cv_error": "Held-out error",
    "test_error": "Test error",
    "sigma": "Residual sd",
    "penalty": "Penalty",
    "components": "Components",
    "size": "Selected",
    "centres": "Centres",
    "clusters": "Clusters",
    "deviance": "Deviance",
    "aic": "AIC",
}


def _printable(value: Any) -> Any:
    """Escaping leaves control characters, some of which reverse the text around them."""
    return printable(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["clipped"] = clipped


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else number(value, 4)


def overview(model: "Model", limit: int) -> dict[str, Any]:
    """Return the values that both a report and a card show, with `limit` coefficients at most."""
    table, found = model._table, model.statistics
    excerpts = table.excerpts(limit, strongest=True)
    keys = [key for key in _HEADLINES if key in found and (key != "deviance" or "rss" not in found)]
    return {
        "model": model,
        "kind": summary.kind_of(model),
        "headlines": {_HEADLINES[key]: rounded(found[key]) for key in keys[:5]},
        "headings": summary.headings(model),
        "terms": [
            (term, [(table.names[at], summary.figures(model, table, at)) for at in shown], hidden)
            for term, shown, hidden in excerpts
            if shown
        ],
        "left_out": list(summary.left_out(table, excerpts)),
    }

"""One revision of a fitted model: the face of all that can be asked of it."""

import datetime
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tallfit import evaluation, export, scoring
from tallfit.coefficients import ByName, Coefficients, Term, terms_of
from tallfit.connection import Connection
from tallfit.errors import FailedPrecondition
from tallfit.inference import Inference
from tallfit.messages import build, to_dict
from tallfit.results import AnovaRow, Comparison, Estimate, FTest
from tallfit.step import Step
from tallfit.submission import Data, Location
from tallfit.summary import SHOWN, Text, summarize
from tallfit.tables import to_arrow, to_columns
from tallfit.text import clipped
from tallfit.v1 import models_pb2 as pb

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from matplotlib.figure import Figure

    from tallfit.plan import Plan

_LEVEL = 0.95
_EAGER_COEFFICIENTS = 5000


class Model:
    """Stays on its revision, whatever is later fitted under its name."""

    def __init__(self, connection: Connection, message: pb.Model) -> None:
        self._connection, self._message = connection, message
        self.name: str = message.name
        self.revision: int = message.revision
        self.reference: str = f"{message.name}@{message.revision}"
        if message.HasField("group"):
            self.reference += f"/{message.group}"
        self.aliases: list[str] = list(message.aliases)
        self.formula: str = message.spec.formula
        self.spec: dict[str, Any] = to_dict(message.spec)
        self.job: str = message.job
        self.create_time: datetime.datetime = message.create_time.ToDatetime(datetime.UTC)
        self.version: str = message.version
        self.previous: str | None = message.previous or None
        self._inference = Inference(connection, self.reference)

    @classmethod
    def fetch(cls, connection: Connection, reference: str) -> "Model":
        request = build(pb.GetModelRequest, {"name": reference})
        return cls(connection, connection.call(connection.models.GetModel, request))

    # What the fit found.

    @property
    def method(self) -> str:
        return self._details["method"]

    @property
    def family(self) -> str:
        return self._details["family"]

    @property
    def response(self) -> str:
        return self._details["response"]

    @property
    def statistics(self) -> dict[str, float]:
        return self._details.get("statistics", {})

    @property
    def notices(self) -> list[str]:
        """What a user should know, such as rows dropped and columns aliased."""
        return [notice["message"] for notice in self._details.get("notices", [])]

    @property
    def provenance(self) -> dict[str, Any]:
        """What made the model; `details("files")` lists the files."""
        return self._details.get("provenance", {})

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The kind of each column that `predict` needs."""
        return {column["name"]: column["kind"] for column in self._details.get("inputs", [])}

    @cached_property
    def unused_inputs(self) -> dict[str, str]:
        """As `inputs`, for the columns of unselected terms, which other steps may need."""
        return {column["name"]: column["kind"] for column in self._details.get("unused_inputs", [])}

    @property
    def coefficient_count(self) -> int:
        return self._details.get("coefficient_count", 0)

    @property
    def no_inference(self) -> str | None:
        """Why there are no standard errors or tests, if there are none."""
        return self._details.get("no_inference")

    @cached_property
    def coefficients(self) -> ByName:
        return self._table.by_name("estimates")

    @cached_property
    def standard_errors(self) -> ByName:
        self._require_inference()
        return self._table.by_name("standard_errors")

    @cached_property
    def t_values(self) -> ByName:
        self._require_inference()
        return self._table.by_name("statistics")

    @cached_property
    def p_values(self) -> ByName:
        self._require_inference()
        return self._table.by_name("p_values")

    @cached_property
    def path(self) -> list[Step]:
        """The models that the method passed through; `predict(step=...)` uses any of them."""
        request = pb.GetPathRequest(model=self.reference)
        steps = self._connection.call(self._connection.models.GetPath, request).steps
        return [Step(index, to_dict(step), self._fetch_table) for index, step in enumerate(steps)]

    @property
    def chosen_step(self) -> int | None:
        return self._details.get("chosen_step")

    @property
    def detail_names(self) -> list[str]:
        return self._details.get("tables", [])

    def details(self, name: str) -> "pa.Table":
        """Return one of the further tables that `detail_names` lists."""
        return to_arrow(self._pages(name))

    @cached_property
    def groups(self) -> list[str]:
        """The values of `by` that have a model; `details("groups")` says why others have none."""
        if "by" not in self._details:
            return []
        return [row["group"] for row in self.details("groups").to_pylist() if not row["failure"]]

    def group(self, label: object) -> "Model":
        return Model.fetch(self._connection, f"{self.reference}/{label}")

    # Seeing it.

    def summary(self, max_coefficients: int | None = SHOWN) -> Text:
        """The fit as R's `summary` prints it."""
        return summarize(self, self._table, max_coefficients)

    def table(self, level: float = _LEVEL, step: int | None = None) -> "pa.Table":
        """A row for each coefficient, with nulls for the figures that it lacks."""
        return self._table_at(level, step).to_arrow()

    def plot(self, kind: str = "coefficients", **options: Any) -> "Figure":
        """Draw "coefficients", "path", "cv", "residuals", "partial_effects" or "calibration"."""
        from tallfit import plots  # matplotlib is slow to import

        return plots.draw(self, kind, **options)

    def report(
        self,
        path: Location,
        data: Data | Literal[False] | None = None,
        *,
        where: str | None = None,
    ) -> Path:
        """Write the summary and the plots as one self-contained HTML file.

        Errors are measured on `data`: by default the fit's own, if it is small. False reads none.
        """
        from tallfit.report import page

        return page.write(self, path, data, where)

    # Inference.

    def confidence_intervals(self, level: float = _LEVEL) -> dict[str, tuple[float, float] | None]:
        self._require_inference()
        table = self._table_at(level)
        pairs = zip(table.by_name("lower").items(), table.by_name("upper").values(), strict=True)
        return {name: None if a is None or b is None else (a, b) for (name, a), b in pairs}

    def covariance(self) -> "np.ndarray":
        """The coefficients' covariance matrix, in their order; NaN where aliased."""
        self._require_inference()
        return self._inference.covariance(self.coefficient_count)

    def test(self, hypotheses: str | Iterable[str] = (), terms: str | Iterable[str] = ()) -> FTest:
        """Test jointly, by Wald's F, that `hypotheses` hold and that `terms` can be dropped."""
        return self._inference.test(hypotheses=hypotheses, terms=terms)

    def estimate(self, combination: str, level: float = _LEVEL) -> Estimate:
        """Estimate a linear combination of the coefficients, such as "a - 2 * b"."""
        return self._inference.combinations(combinations=[combination], level=level)[combination]

    def effect(
        self, term: str, relative: bool = False, level: float = _LEVEL
    ) -> dict[str, Estimate]:
        """Each level's difference from the reference, or its `relative` lift, all else equal."""
        return self._inference.effects(term=term, relative=relative, level=level)

    def compare(self, other: "Model | str") -> Comparison:
        """Test the smaller of two nested models against the larger."""
        return self._inference.compare(other=getattr(other, "reference", other))

    def anova(self) -> dict[str, AnovaRow]:
        """Test each term after those before it, as R's `anova` does."""
        return self._inference.anova()

    def drop_one(self) -> dict[str, AnovaRow]:
        """Test each term with all the others kept."""
        return self._inference.anova(drop_one=True)

    def adjusted_p_values(self, method: str = "holm", terms: str | Iterable[str] = ()) -> ByName:
        """P-values corrected by "holm" or "bh" for their number: of these terms, or of all."""
        table = self._fetch_table(adjust=method, terms=terms).by_name("p_values")
        return {name: value for name, value in table.items() if value is not None}

    def vif(self) -> dict[str, float]:
        """Each column's variance inflation factor."""
        return self._by_column("vif")

    def standardized(self) -> dict[str, float]:
        """Each coefficient in standard deviations of its column and, if gaussian, of y."""
        return self._by_column("standardized")

    def correlation(self) -> "pa.Table":
        """The columns' correlation matrix, after a column of their names."""
        return self.details("correlation")

    def condition_number(self) -> float:
        return self._inference.condition_number()

    # Using it.

    def predict(
        self,
        rows: Any,
        interval: str | None = None,
        level: float = _LEVEL,
        unseen: str | None = None,
        **options: Any,
    ) -> "pa.Table":
        """Predict a dict of columns, an Arrow table, or a pandas or polars frame.

        The result has a row for each row given: `prediction`, `lower` and `upper` with an
        `interval` ("confidence" or "prediction"), and `reason`, which explains a null.
        """
        from tallfit import prediction  # pyarrow is slow to import

        if interval is not None or unseen is not None or level != _LEVEL:
            options |= {"interval": interval, "level": level, "unseen": unseen}
        inputs = self.inputs | self.unused_inputs if "step" in options else self.inputs
        return prediction.predict(self._connection, self.reference, rows, options, inputs)

    def evaluate(
        self, data: Data, *, progress: bool | None = None, **options: Any
    ) -> evaluation.Evaluation:
        """Measure the model's errors on a dataset, in one pass on the cluster."""
        return evaluation.submit(self._connection, self.reference, data, **options).attend(progress)

    def score(
        self, data: Data, output: Location, *, progress: bool | None = None, **options: Any
    ) -> scoring.ScoreResult:
        """Predict a dataset on the cluster, and write the predictions as Parquet."""
        job = scoring.submit(self._connection, self.reference, data, output, **options)
        return job.attend(progress)

    def refit(self, *, progress: bool | None = None, **overrides: Any) -> "Model":
        """Repeat the model's request as a new revision. None restores an option's default."""
        from tallfit import refit  # which returns models

        return refit.submit(self._connection, self.reference, **overrides).attend(progress)

    def plan_refit(self, **overrides: Any) -> "Plan":
        """Say what `refit` would take, without starting it."""
        from tallfit import refit

        return refit.plan(self._connection, self.reference, **overrides)

    def export(self, path: Location, overwrite: bool = False) -> Path:
        """Write the model as one file, for `Client.import_model`."""
        return export.export_model(self._connection, self.reference, path, overwrite)

    def to_sql(self, table: str | None = None, **options: Any) -> str:
        """Return a query that predicts each row of `table`."""
        return export.to_sql(self._connection, self.reference, table, **options)

    def __repr__(self) -> str:
        return f"<Model {self.reference}: {clipped(self.formula, 200)}>"

    def _repr_html_(self) -> str | None:
        from tallfit.report import notebook

        return notebook.model_card(self)

    @cached_property
    def _details(self) -> dict[str, Any]:
        if not self._message.HasField("details"):  # lists leave them out
            self._message = Model.fetch(self._connection, self.reference)._message
        return to_dict(self._message.details)

    @cached_property
    def _terms(self) -> list[Term]:
        return terms_of(to_columns(self._pages("terms")))

    @cached_property
    def _table(self) -> Coefficients:
        return self._fetch_table(level=None if self.no_inference else _LEVEL)

    def _preload(self) -> None:
        """Fetch the coefficients if they are few, so that reading them needs no server."""
        if self.coefficient_count <= _EAGER_COEFFICIENTS:
            _ = self.coefficients

    def _table_at(self, level: float, step: int | None = None) -> Coefficients:
        if step is not None:
            return self._fetch_table(step=step).without_errors()
        if self.no_inference or level == _LEVEL:
            return self._table
        return self._fetch_table(level=level)

    def _fetch_table(self, **options: Any) -> Coefficients:
        request = build(pb.StreamCoefficientsRequest, {"model": self.reference, **options})
        parts = self._connection.stream(self._connection.models.StreamCoefficients, request)
        return Coefficients.of(parts, self._terms)

    def _pages(self, name: str) -> Iterator[pb.Table]:
        request = build(pb.StreamTableRequest, {"model": self.reference, "name": name})
        return self._connection.stream(self._connection.models.StreamTable, request)

    def _by_column(self, figure: str) -> dict[str, float]:
        self._require_inference()
        return {row["name"]: row[figure] for row in self.details("columns").to_pylist()}

    def _require_inference(self) -> None:
        if self.no_inference:
            raise FailedPrecondition(self.no_inference, "NO_INFERENCE")

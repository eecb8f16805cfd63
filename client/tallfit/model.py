"""One revision of a fitted model."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tallfit.connection import Connection
from tallfit.errors import FailedPrecondition
from tallfit.messages import build, to_dict
from tallfit.results import AnovaRow, Comparison, Estimate, FTest, estimates, known
from tallfit.summary import summarize
from tallfit.tables import to_arrow
from tallfit.v1 import models_pb2 as pb

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

ByName = dict[str, float | None]  # None where a coefficient is aliased


class Step:
    """One step of a path. Its statistics, such as `penalty` and `cv_error`, are also attributes."""

    def __init__(self, model: "Model", index: int, statistics: dict[str, float]) -> None:
        self._model, self.index, self.statistics = model, index, statistics

    def __getattr__(self, name: str) -> float | None:
        if name not in pb.Statistics.DESCRIPTOR.fields_by_name:
            raise AttributeError(name)
        return self.statistics.get(name)

    @cached_property
    def coefficients(self) -> ByName:
        return self._model._fetch_table(step=self.index)["estimates"]

    def __repr__(self) -> str:
        return f"<Step {self.index}: {self.statistics}>"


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

    @classmethod
    def fetch(cls, connection: Connection, reference: str) -> "Model":
        request = build(pb.GetModelRequest, {"name": reference})
        return cls(connection, connection.call(connection.models.GetModel, request))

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

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The kind of each column that `predict` needs."""
        return {column["name"]: column["kind"] for column in self._details.get("inputs", [])}

    @property
    def coefficient_count(self) -> int:
        return self._details.get("coefficient_count", 0)

    @property
    def no_inference(self) -> str | None:
        """Why there are no standard errors or tests, if there are none."""
        return self._details.get("no_inference")

    @property
    def coefficients(self) -> ByName:
        return self._table["estimates"]

    @property
    def standard_errors(self) -> ByName:
        return self._inference("standard_errors")

    @property
    def t_values(self) -> ByName:
        return self._inference("statistics")

    @property
    def p_values(self) -> ByName:
        return self._inference("p_values")

    @cached_property
    def path(self) -> list[Step]:
        """The models that the method passed through; `predict(step=...)` uses any of them."""
        request = pb.GetPathRequest(model=self.reference)
        steps = self._connection.call(self._connection.models.GetPath, request).steps
        return [Step(self, index, to_dict(step)) for index, step in enumerate(steps)]

    @property
    def chosen_step(self) -> int | None:
        return self._details.get("chosen_step")

    @property
    def detail_names(self) -> list[str]:
        return self._details.get("tables", [])

    def details(self, name: str) -> "pa.Table":
        """Return one of the further tables that `detail_names` lists."""
        request = build(pb.StreamTableRequest, {"model": self.reference, "name": name})
        return to_arrow(self._connection.stream(self._connection.models.StreamTable, request))

    def evaluate(self, data: Any, **options: Any) -> Any:
        """Measure the model's errors on a dataset, in one pass on the cluster."""
        from tallfit.evaluation import evaluate

        return evaluate(self._connection, self.reference, data, **options)

    def confidence_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float] | None]:
        self._require_inference()
        table = self._fetch_table(level=level)
        pairs = zip(table["lower"].items(), table["upper"].values(), strict=True)
        return {name: None if a is None or b is None else (a, b) for (name, a), b in pairs}

    def covariance(self) -> "np.ndarray":
        """The coefficients' covariance matrix, in their order; NaN where aliased."""
        import numpy as np

        self._require_inference()
        count, end = self.coefficient_count, 0
        matrix = np.empty(count * count)
        request = pb.StreamCovarianceRequest(model=self.reference)
        for block in self._connection.stream(self._connection.models.StreamCovariance, request):
            start, end = end, end + len(block.values)
            matrix[start:end] = block.values
        return matrix.reshape(count, count)

    def test(self, hypotheses: str | Iterable[str] = (), terms: str | Iterable[str] = ()) -> FTest:
        """Test jointly, by Wald's F, that `hypotheses` hold and that `terms` can be dropped."""
        fields = {"model": self.reference, "hypotheses": hypotheses, "terms": terms}
        request = build(pb.TestHypothesesRequest, fields)
        reply = self._connection.call(self._connection.models.TestHypotheses, request)
        return FTest(reply.statistic, reply.p_value, reply.df, reply.df_denominator or None)

    def estimate(self, combination: str, level: float = 0.95) -> Estimate:
        """Estimate a linear combination of the coefficients, such as "a - 2 * b"."""
        fields = {"model": self.reference, "combinations": [combination], "level": level}
        request = build(pb.EstimateCombinationsRequest, fields)
        return estimates(
            self._connection.call(self._connection.models.EstimateCombinations, request)
        )[combination]

    def effect(self, term: str, relative: bool = False, level: float = 0.95) -> dict[str, Estimate]:
        """Each level's difference from the reference, or its `relative` lift, all else equal."""
        fields = {"model": self.reference, "term": term, "relative": relative, "level": level}
        request = build(pb.EstimateEffectsRequest, fields)
        return estimates(
            self._connection.call(self._connection.models.EstimateEffects, request).levels
        )

    def compare(self, other: "Model | str") -> Comparison:
        """Test the smaller of two nested models against the larger."""
        fields = {"model": self.reference, "other": getattr(other, "reference", other)}
        reply = self._connection.call(
            self._connection.models.CompareModels, build(pb.CompareModelsRequest, fields)
        )
        return Comparison(**{"statistic": 0.0, "p_value": 0.0, **to_dict(reply)})

    def adjusted_p_values(self, method: str = "holm", terms: str | Iterable[str] = ()) -> ByName:
        """P-values corrected by "holm" or "bh" for their number: of these terms, or of all."""
        table = self._fetch_table(adjust=method, terms=terms)["p_values"]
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
        request = pb.GetConditioningRequest(model=self.reference)
        return self._connection.call(
            self._connection.models.GetConditioning, request
        ).condition_number

    @cached_property
    def groups(self) -> list[str]:
        """The values of `by` that have a model; `details("groups")` says why others have none."""
        if "by" not in self._details:
            return []
        return [row["group"] for row in self.details("groups").to_pylist() if not row["failure"]]

    def group(self, label: object) -> "Model":
        return Model.fetch(self._connection, f"{self.reference}/{label}")

    def drop_one(self) -> dict[str, AnovaRow]:
        """Test each term with all the others kept."""
        return self._analyse(drop_one=True)

    def anova(self) -> dict[str, AnovaRow]:
        """Test each term after those before it, as R's `anova` does."""
        return self._analyse(drop_one=False)

    def _by_column(self, figure: str) -> dict[str, float]:
        self._require_inference()
        return {row["name"]: row[figure] for row in self.details("columns").to_pylist()}

    def _analyse(self, drop_one: bool) -> dict[str, AnovaRow]:
        request = pb.GetAnovaRequest(model=self.reference, drop_one=drop_one)
        table = {}
        for row in self._connection.call(self._connection.models.GetAnova, request).rows:
            test = (known(to_dict(row).get(name)) for name in ("statistic", "p_value"))
            table[row.term] = AnovaRow(row.df, row.sum_of_squares, *test)
        return table

    def predict(
        self,
        rows: Any,
        interval: str | None = None,
        level: float = 0.95,
        unseen: str | None = None,
        **options: Any,
    ) -> "pa.Table":
        """Predict a dict of columns, an Arrow table, or a pandas or polars frame.

        The result has a row for each row given: `prediction`, `lower` and `upper` with an
        `interval` ("confidence" or "prediction"), and `reason`, which explains a null.
        """
        from tallfit import prediction  # pyarrow is slow to import

        if interval is not None or unseen is not None or level != 0.95:
            options |= {"interval": interval, "level": level, "unseen": unseen}
        return prediction.predict(self._connection, self.reference, rows, options, self.inputs)

    def summary(self, max_coefficients: int | None = 100) -> str:
        """The fit as R's `summary` prints it."""
        return summarize(self, max_coefficients)

    def __repr__(self) -> str:
        return f"<Model {self.reference}: {self.formula}>"

    @cached_property
    def _details(self) -> dict[str, Any]:
        if not self._message.HasField("details"):  # lists leave them out
            self._message = Model.fetch(self._connection, self.reference)._message
        return to_dict(self._message.details)

    @cached_property
    def _table(self) -> dict[str, ByName]:
        return self._fetch_table()

    def _fetch_table(self, **options: Any) -> dict[str, ByName]:
        request = build(pb.StreamCoefficientsRequest, {"model": self.reference, **options})
        table: dict[str, ByName] = defaultdict(dict)
        for part in self._connection.stream(self._connection.models.StreamCoefficients, request):
            names = list(part.names)
            for field, values in part.ListFields():
                if field.type == field.TYPE_DOUBLE:
                    table[field.name].update(zip(names, map(known, values), strict=True))
        return table

    def _inference(self, column: str) -> ByName:
        self._require_inference()
        return self._table[column]

    def _require_inference(self) -> None:
        if self.no_inference:
            raise FailedPrecondition(self.no_inference, "NO_INFERENCE")

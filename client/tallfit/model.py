"""One revision of a fitted model."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tallfit.connection import Connection
from tallfit.errors import FailedPrecondition
from tallfit.messages import build, to_dict
from tallfit.summary import summarize
from tallfit.tables import to_arrow
from tallfit.v1 import models_pb2 as pb

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

ByName = dict[str, float | None]  # None where a coefficient is aliased


@dataclass(frozen=True)
class FTest:
    statistic: float
    p_value: float
    df: int
    df_denominator: int | None  # None if infinite: df times the statistic is then chi-squared


@dataclass(frozen=True)
class AnovaRow:
    df: int
    sum_of_squares: float
    statistic: float | None
    p_value: float | None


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

    def anova(self) -> dict[str, AnovaRow]:
        """Test each term after those before it, as R's `anova` does."""
        request = pb.GetAnovaRequest(model=self.reference)
        table = {}
        for row in self._connection.call(self._connection.models.GetAnova, request).rows:
            test = (_number(to_dict(row).get(name)) for name in ("statistic", "p_value"))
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
                    table[field.name].update(zip(names, map(_number, values), strict=True))
        return table

    def _inference(self, column: str) -> ByName:
        self._require_inference()
        return self._table[column]

    def _require_inference(self) -> None:
        if self.no_inference:
            raise FailedPrecondition(self.no_inference, "NO_INFERENCE")


def _number(value: float | None) -> float | None:
    return value if value == value else None

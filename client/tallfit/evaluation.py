"""A model's errors on a dataset."""

from typing import TYPE_CHECKING, Any

from tallfit.connection import Connection
from tallfit.messages import to_dict
from tallfit.record import Record
from tallfit.submission import Data, submission
from tallfit.text import align, number, printable
from tallfit.v1 import evaluation_pb2 as pb
from tallfit.v1 import jobs_pb2

if TYPE_CHECKING:
    from tallfit.job import Job


class CalibrationBin(Record):
    rows: int
    weight: float
    predicted: float
    observed: float


class Evaluation(Record):
    """A measure that does not apply is None as an attribute, and absent from the mapping."""

    model: str
    rows: int
    unpredicted_rows: int
    rmse: float
    mae: float
    r_squared: float | None = None
    deviance: float
    mean_loss: float
    mean_loss_standard_error: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    calibration: list[CalibrationBin] | None = None
    residuals: list[dict[str, float]] | None = None
    notices: list[str]

    @classmethod
    def of(cls, message: pb.Evaluation) -> "Evaluation":
        values = to_dict(message)
        values["notices"] = [notice.message for notice in message.notices]
        if "calibration" in values:
            values["calibration"] = list(map(CalibrationBin, values["calibration"]))
        return cls(values)

    def to_dict(self) -> dict[str, Any]:
        table = {"calibration": list(map(dict, self.calibration))} if self.calibration else {}
        return {**self, **table}

    def __str__(self) -> str:
        measures = [[k, number(v)] for k, v in self.items() if isinstance(v, float)]
        parts = [f"{self.model} on {self.rows:,} rows", align(measures)]
        if self.calibration:
            table = [
                [f"{row.rows:,}", number(row.predicted), number(row.observed)]
                for row in self.calibration
            ]
            parts.append(align([["rows", "predicted", "observed"], *table], left=()))
        if self.residuals:
            table = [[number(figure) for figure in row.values()] for row in self.residuals]
            parts.append(align([list(self.residuals[0]), *table], left=()))
        return "\n\n".join([*parts, *map(printable, self.notices)])


def submit(
    connection: Connection,
    reference: str,
    data: Data,
    *,
    request_id: str | None = None,
    **options: Any,
) -> "Job[Evaluation]":
    """Queue an evaluation. `options` are the fields of the EvaluationSpec message."""
    from tallfit.job import Job  # which returns evaluations

    kind = jobs_pb2.SubmitEvaluationRequest
    request = submission(
        kind, pb.EvaluationSpec, reference, request_id, {"data": data, **options}, connection
    )
    return Job(connection, connection.call(connection.jobs.SubmitEvaluation, request))

"""Predicting a whole dataset on the server, into Parquet files."""

from typing import TYPE_CHECKING, Any

from tallfit.connection import Connection
from tallfit.messages import to_dict
from tallfit.record import Record
from tallfit.submission import Data, Location, submission
from tallfit.text import counted, printable
from tallfit.v1 import jobs_pb2
from tallfit.v1 import scoring_pb2 as pb

if TYPE_CHECKING:
    from tallfit.job import Job


class ScoreResult(Record):
    """What a scoring job wrote."""

    model: str
    output: str
    rows: int
    unpredicted_rows: int
    files: int
    notices: list[str]

    @classmethod
    def of(cls, message: pb.ScoreResult) -> "ScoreResult":
        return cls(to_dict(message) | {"notices": [notice.message for notice in message.notices]})

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def __str__(self) -> str:
        rows = counted(self.rows, "row")
        lines = [f"Wrote {rows} scored by {self.model} to {self.output}", *self.notices]
        return "\n".join(map(printable, lines))


def submit(
    connection: Connection,
    reference: str,
    data: Data,
    output: Location,
    *,
    request_id: str | None = None,
    **options: Any,
) -> "Job[ScoreResult]":
    """Queue a scoring job. `options` are the fields of the ScoreSpec message."""
    from tallfit.job import Job  # which returns these results

    options |= {"data": data, "output": output}
    request = submission(
        jobs_pb2.SubmitScoreRequest, pb.ScoreSpec, reference, request_id, options, connection
    )
    return Job(connection, connection.call(connection.jobs.SubmitScore, request))

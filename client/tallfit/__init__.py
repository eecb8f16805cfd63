"""Linear models on Parquet data larger than memory. Start with `local` or `connect`."""

from tallfit.client import Client, connect, local
from tallfit.errors import (
    Aborted,
    Cancelled,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    TallfitError,
    Unavailable,
)
from tallfit.evaluation import Evaluation
from tallfit.job import Job, Progress
from tallfit.model import Model, Step
from tallfit.results import AnovaRow, Comparison, Estimate, FTest

__version__ = "0.1.0"

__all__ = [
    "Aborted",
    "AnovaRow",
    "Cancelled",
    "Client",
    "Comparison",
    "DeadlineExceeded",
    "Estimate",
    "Evaluation",
    "FTest",
    "FailedPrecondition",
    "InvalidArgument",
    "Job",
    "Model",
    "NotFound",
    "Progress",
    "ResourceExhausted",
    "Step",
    "TallfitError",
    "Unavailable",
    "connect",
    "local",
]

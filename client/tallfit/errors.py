"""Every failure is a TallfitError. Its subclasses follow the gRPC status."""

import difflib
from collections.abc import Iterable

import grpc


class TallfitError(Exception):
    """`reason` is a stable UPPER_SNAKE name for programs; `field` is the request field at fault."""

    def __init__(self, message: str, reason: str = "", field: str = "") -> None:
        super().__init__(message)
        self.reason, self.field = reason, field


class InvalidArgument(TallfitError):
    """The request, or the data that it names, is wrong."""


class NotFound(TallfitError):
    """No such model, revision or job."""


class Unauthenticated(TallfitError):
    """The server wants a token, or does not know the one given."""


class PermissionDenied(TallfitError):
    """The token's role does not allow the call."""


class FailedPrecondition(TallfitError):
    """The request is well formed, but the model or the server cannot answer it as it stands."""


class ResourceExhausted(TallfitError):
    """A limit of the server was reached."""


class Aborted(TallfitError):
    """The job was cut short; the same request may succeed later."""


class Unavailable(TallfitError):
    """The server, its cluster or its store cannot be reached."""


class Cancelled(TallfitError):
    """The job was cancelled."""


class DeadlineExceeded(TallfitError):
    """The wait timed out. The job is still running."""


_BY_CODE = {
    grpc.StatusCode.INVALID_ARGUMENT.value[0]: InvalidArgument,
    grpc.StatusCode.NOT_FOUND.value[0]: NotFound,
    grpc.StatusCode.UNAUTHENTICATED.value[0]: Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED.value[0]: PermissionDenied,
    grpc.StatusCode.FAILED_PRECONDITION.value[0]: FailedPrecondition,
    grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]: ResourceExhausted,
    grpc.StatusCode.ABORTED.value[0]: Aborted,
    grpc.StatusCode.UNAVAILABLE.value[0]: Unavailable,
    grpc.StatusCode.CANCELLED.value[0]: Cancelled,
    grpc.StatusCode.DEADLINE_EXCEEDED.value[0]: DeadlineExceeded,
}


def from_code(code: int, message: str, reason: str = "", field: str = "") -> TallfitError:
    return _BY_CODE.get(code, TallfitError)(message, reason, field)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice closest to a misspelt word, or nothing."""
    by_fold = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_fold, n=1)
    return f" Did you mean {by_fold[close[0]]!r}?" if close else ""

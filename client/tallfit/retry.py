"""Which failed calls are made again, and for how long."""

import os
from typing import Any

from tallfit import errors

RECONNECT_SECONDS = 60


def is_repeatable(request: Any) -> bool:
    """It has a request id, or its proto declares its method idempotent."""
    kind = request.DESCRIPTOR
    return bool(getattr(request, "request_id", "")) or any(
        method.input_type is kind and method.GetOptions().idempotency_level
        for service in kind.file.services_by_name.values()
        for method in service.methods
    )


class Retries:
    """A server that has never answered is not waited for, as its address may be wrong."""

    def __init__(self, seconds: float | None = None) -> None:
        default = os.environ.get("TALLFIT_RECONNECT_SECONDS") or RECONNECT_SECONDS
        given = default if seconds is None else seconds
        try:
            self.seconds = float(given)
        except TypeError, ValueError:
            message = f"reconnect_seconds must be a number, not {given!r}."
            raise errors.InvalidArgument(message, "BAD_SETTING", "reconnect_seconds") from None
        self.answered = False

    def allow(self, error: BaseException, repeatable: bool) -> bool:
        """A call that is not `repeatable` is made again only if it was never sent."""
        if not isinstance(error, errors.Unavailable):
            return False
        self.answered |= error.reason not in ("NOT_CONNECTED", "CONNECTION_LOST")
        return self.answered and (repeatable or error.reason == "NOT_CONNECTED")

    def policy(self, repeatable: bool, seconds: float | None = None) -> dict[str, Any]:
        """The arguments of tenacity's `Retrying`."""
        import tenacity

        limit = self.seconds if seconds is None else min(seconds, self.seconds)
        return {
            "retry": tenacity.retry_if_exception(lambda error: self.allow(error, repeatable)),
            "wait": tenacity.wait_random_exponential(0.1, max=1),
            "stop": tenacity.stop_after_delay(limit),
            "reraise": True,
        }

"""The log, as text or as JSON lines, in which each line about a job names it."""

import contextvars
import logging
from collections.abc import Iterator
from contextlib import contextmanager

_job: contextvars.ContextVar[str | None] = contextvars.ContextVar("job", default=None)


@contextmanager
def job(name: str) -> Iterator[None]:
    """Name this job in all that the thread logs. One line can pass `extra={"job": name}`."""
    token = _job.set(name)
    try:
        yield
    finally:
        _job.reset(token)


def configure(style: str, level: str) -> None:
    """`level` is for tallfit's own lines. Libraries log only their warnings and errors."""
    handler = logging.StreamHandler()
    handler.addFilter(_name_job)
    handler.setFormatter(_json_formatter() if style == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("tallfit_service").setLevel(level.upper())


def _name_job(record: logging.LogRecord) -> bool:
    if name := _job.get():
        record.__dict__.setdefault("job", name)
    return True


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        about = getattr(record, "job", record.name)
        message = "\n    ".join(record.message.splitlines())  # users' text cannot forge a line
        return f"{self.formatTime(record)} {record.levelname} {about}: {message}"


def _json_formatter() -> logging.Formatter:
    from pythonjsonlogger.json import JsonFormatter

    names = {"levelname": "level", "name": "logger"}
    return JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp=True)

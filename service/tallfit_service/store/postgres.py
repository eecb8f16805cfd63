"""The store in PostgreSQL, which replicas on many machines may share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from tallfit_service.errors import InvalidArgument

ANSWER_SECONDS = 15.0
SLOW_ANSWER_SECONDS = 1800.0  # for a migration, or for deleting gigabytes
LOCK_SPACE = 0x74616C6C  # "tall": keeps our advisory locks apart from other programs'
DEFAULTS = {"connect_timeout": 5, "application_name": "tallfit", "client_encoding": "utf8"}
# A server that freezes inside a transaction must not keep its locks from the others.
SESSION = "SET idle_in_transaction_session_timeout = '10s'"


class Postgres:
    now: sa.ColumnElement[float] = sa.cast(
        sa.extract("epoch", sa.func.statement_timestamp()), sa.Double
    )

    def __init__(self, url: str, pool: dict[str, Any]) -> None:
        self._parameters: dict[str, Any] = DEFAULTS | _parse(url)
        self.engine = sa.create_engine(
            "postgresql+psycopg://",  # the engine never learns the password, so cannot show it
            creator=self._connect,
            isolation_level="READ COMMITTED",
            max_overflow=0,
            pool_pre_ping=True,
            **pool,
        )
        sa.event.listen(self.engine, "checkin", _restore_patience)

    def lock(self, connection: sa.Connection, key: int) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, {key:d})")

    def allow_long_statements(self, connection: sa.Connection) -> None:
        driver: Any = connection.connection.driver_connection
        driver.patience = SLOW_ANSWER_SECONDS

    def is_full(self, error: BaseException | None) -> bool:
        return isinstance(error, psycopg.errors.DiskFull)

    def opening(self) -> AbstractContextManager[None]:
        return nullcontext()

    def prepare_to_migrate(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")

    def _connect(self) -> psycopg.Connection:
        connection = _Impatient.connect(**self._parameters)
        connection.execute(SESSION)
        connection.commit()
        return connection


class _Impatient(psycopg.Connection):
    """Gives up on a silent server, which neither TCP nor the server's own timeouts would notice."""

    patience: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        seconds = timeout or self.patience or ANSWER_SECONDS
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {seconds:g} s") from None


def _restore_patience(connection: _Impatient | None, _: object) -> None:
    if connection is not None:
        connection.patience = None


def _parse(url: str) -> dict[str, Any]:
    """No error may quote the URL, nor a piece of the password that was taken for something else."""
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.ProgrammingError, UnicodeError:
        parameters = None
    if parameters is None or any("@" in str(parameters.get(k)) for k in ("host", "port", "dbname")):
        raise InvalidArgument(
            "The database's URL is malformed. Write postgresql://USER:PASSWORD@HOST/NAME, and "
            "percent-encode any '@', '/', '%' or space in the password.",
            "BAD_SETTING",
            "database",
        )
    return parameters

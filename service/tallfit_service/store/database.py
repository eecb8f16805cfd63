"""Opens the database and brings its schema up to date."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tallfit_service.errors import FailedPrecondition, Unavailable
from tallfit_service.store.tables import SCHEMA_VERSION, metadata

_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


class Database:
    """SQLite in a home folder, which several servers may share."""

    def __init__(self, home: Path) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(home.iterdir()):  # a folder with other files in it is not ours to close
            home.chmod(0o700)
        path = home / "tallfit.db"
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 30},
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure)
        with (home / "tallfit.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                path.touch(mode=0o600)
            with self.transaction() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                _prepare(connection)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """SQLite opens the transaction at the first write, so write before you read."""
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DatabaseError as error:
            raise Unavailable(f"The store failed: {error.orig}.", "STORE_FAILED") from error

    def close(self) -> None:
        self._engine.dispose()


def migrate(connection: sa.Connection) -> None:
    from alembic import command, config, util  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    settings.set_main_option("script_location", str(folder).replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        message = f"The store was written by a newer tallfit; upgrade to open it. {error}."
        raise FailedPrecondition(message, "STORE_TOO_NEW") from error


def _prepare(connection: sa.Connection) -> None:
    if not sa.inspect(connection).has_table(_version.name):
        connection.exec_driver_sql("BEGIN")  # sqlite3 would commit each table by itself
        metadata.create_all(connection)
        _version.create(connection)
        connection.execute(_version.insert().values(version_num=SCHEMA_VERSION))
    elif connection.scalar(_version.select()) != SCHEMA_VERSION:
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")  # rebuilt tables must not cascade
        connection.exec_driver_sql("BEGIN")
        migrate(connection)
        connection.detach()  # never pooled without its foreign keys


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")

import stat
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tallfit_service.errors import FailedPrecondition, Unavailable
from tallfit_service.store.database import Database, migrate
from tallfit_service.store.tables import SCHEMA_VERSION, metadata


def test_migrations_build_the_schema_that_a_new_store_gets(tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/db", poolclass=sa.NullPool).begin() as connection:
        migrate(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == SCHEMA_VERSION
        assert compare_metadata(context, metadata) == []


def test_an_older_store_is_migrated_when_opened(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/tallfit.db", poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
    with Database(tmp_path).transaction() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == SCHEMA_VERSION
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1


def test_a_newer_store_is_refused(database, tmp_path):
    with database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(FailedPrecondition, match="newer tallfit"):
        Database(tmp_path / "home")


def test_a_damaged_store_is_a_clear_error(tmp_path):
    (tmp_path / "tallfit.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="not a database"):
        Database(tmp_path)


def test_only_the_owner_can_read_the_home(database, tmp_path):
    assert stat.S_IMODE((tmp_path / "home").stat().st_mode) == 0o700
    assert stat.S_IMODE(Path(tmp_path, "home/tallfit.db").stat().st_mode) == 0o600

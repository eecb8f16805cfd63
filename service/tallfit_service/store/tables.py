"""The schema. A change here needs a migration and a new SCHEMA_VERSION.

Times are seconds since 1970.
"""

from sqlalchemy import (
    JSON,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

SCHEMA_VERSION = "0002"

metadata = MetaData()

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("request_id", String, unique=True),
    Column("spec", JSON, nullable=False),
    Column("model", String, nullable=False),
    Column("state", String, nullable=False, index=True),
    Column("lease", String),  # a token; only its holder may change a job that is not done
    Column("lease_end_time", Double, nullable=False),
    Column("lapses", Integer, nullable=False),  # servers that died while running it
    Column("progress", JSON),
    Column("revision", Integer),
    Column("error", JSON),
    Column("create_time", Double, nullable=False),
    Column("start_time", Double),
    Column("end_time", Double),
    Column("kind", String, nullable=False, server_default="fit"),
    Column("result", JSON),  # of an evaluation
)

# A row outlives its revisions, so that their numbers are never used again.
models = Table(
    "models",
    metadata,
    Column("name", String, primary_key=True),
    Column("last_revision", Integer, nullable=False),
    Column("changes", Integer, nullable=False),  # tells other servers that their cache is stale
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("id", String, primary_key=True),
    Column("job", String, nullable=False),
    Column("format_version", Integer, nullable=False),
    Column("header", JSON, nullable=False),
    Column("arrays", JSON, nullable=False),  # name -> [dtype, shape]
)

chunks = Table(
    "chunks",
    metadata,
    Column("artifact", ForeignKey("artifacts.id", ondelete="CASCADE"), primary_key=True),
    Column("array_name", String, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

revisions = Table(
    "revisions",
    metadata,
    Column("model", ForeignKey("models.name"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("artifact", ForeignKey("artifacts.id", ondelete="CASCADE"), nullable=False, unique=True),
    Column("job", String, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("create_time", Double, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", String, primary_key=True),
    Column("alias", String, primary_key=True),
    Column("number", Integer, nullable=False),
    ForeignKeyConstraint(
        ["model", "number"], ["revisions.model", "revisions.number"], ondelete="CASCADE"
    ),
)

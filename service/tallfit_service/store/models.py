"""Names, revisions and aliases."""

import re
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tallfit_service.errors import FailedPrecondition, InvalidArgument, NotFound, suggestion
from tallfit_service.store.database import Database
from tallfit_service.store.tables import aliases, artifacts, models, revisions

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_ALIAS = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,127}")
_NUMBER = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class Revision:
    model: str
    number: int
    artifact: str
    job: str
    spec: dict[str, Any]
    create_time: float
    aliases: list[str]

    @property
    def reference(self) -> str:
        return f"{self.model}@{self.number}"


def check_name(name: str, field: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"{name!r} is not a model name: use up to 128 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit.",
            "BAD_NAME",
            field,
        )


def add_revision(
    connection: sa.Connection, model: str, artifact: str, job: str, spec: dict[str, Any]
) -> int:
    """Publish an artifact as a model's next revision, inside the caller's transaction."""
    bump = models.update().filter_by(name=model).returning(models.c.last_revision)
    number = connection.scalar(
        bump.values(last_revision=models.c.last_revision + 1, changes=models.c.changes + 1)
    )
    if number is None:
        number = 1
        connection.execute(models.insert(), {"name": model, "last_revision": 1, "changes": 1})
    row = {"model": model, "number": number, "artifact": artifact, "job": job, "spec": spec}
    connection.execute(revisions.insert(), row | {"create_time": time.time()})
    return number


class ModelStore:
    """A reference is `name` (the newest revision), `name@number` or `name@alias`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, reference: str, field: str = "name") -> Revision:
        with self._database.transaction() as connection:
            return _resolve(connection, reference, field)

    def newest(self, limit: int, after: str = "") -> list[Revision]:
        """Return the newest revision of each model whose name sorts after `after`."""
        other = revisions.alias()
        last = sa.select(sa.func.max(other.c.number)).where(other.c.model == revisions.c.model)
        query = revisions.select().where(
            revisions.c.model > after, revisions.c.number == last.scalar_subquery()
        )
        with self._database.transaction() as connection:
            return _fetch(connection, query.order_by(revisions.c.model).limit(limit))

    def history(self, name: str, limit: int, before: int | None = None) -> list[Revision]:
        check_name(name, "name")
        query = _newest_first(name).limit(limit)
        if before is not None:
            query = query.where(revisions.c.number < before)
        with self._database.transaction() as connection:
            _resolve(connection, name, "name")
            return _fetch(connection, query)

    def set_alias(self, reference: str, alias: str) -> Revision:
        if not _ALIAS.fullmatch(alias):
            raise InvalidArgument(
                f"{alias!r} is not an alias: use up to 128 letters, digits, '_', '.' and '-', "
                "starting with a letter.",
                "BAD_NAME",
                "alias",
            )
        with self._database.transaction() as connection:
            target = _resolve_for_change(connection, reference)
            key = {"model": target.model, "alias": alias}
            connection.execute(aliases.delete().filter_by(**key))
            connection.execute(aliases.insert(), key | {"number": target.number})
            return _resolve(connection, target.reference, "name")

    def delete(self, reference: str) -> None:
        """Delete a whole model, one revision or one alias, as the reference is spelt."""
        name, _, tag = reference.partition("@")
        with self._database.transaction() as connection:
            target = _resolve_for_change(connection, reference)
            if not tag:
                doomed = sa.select(revisions.c.artifact).filter_by(model=name)
                connection.execute(artifacts.delete().where(artifacts.c.id.in_(doomed)))
            elif tag in target.aliases:
                connection.execute(aliases.delete().filter_by(model=name, alias=tag))
            elif target.aliases:
                raise FailedPrecondition(
                    f"{name}@{target.aliases[0]} points to {reference}. "
                    "Move or delete that alias first.",
                    "REVISION_IN_USE",
                    "name",
                )
            else:
                connection.execute(artifacts.delete().filter_by(id=target.artifact))

    def changes(self) -> int:
        """A count that grows whenever any reference may have changed its meaning."""
        with self._database.transaction() as connection:
            return connection.scalar(sa.select(sa.func.sum(models.c.changes))) or 0


def _newest_first(name: str) -> sa.Select:
    return revisions.select().filter_by(model=name).order_by(revisions.c.number.desc())


def _resolve_for_change(connection: sa.Connection, reference: str) -> Revision:
    """Count a change first: that also locks the model until the transaction ends."""
    name = reference.partition("@")[0]
    connection.execute(models.update().filter_by(name=name).values(changes=models.c.changes + 1))
    return _resolve(connection, reference, "name")


def _resolve(connection: sa.Connection, reference: str, field: str) -> Revision:
    name, tagged, tag = reference.partition("@")
    check_name(name, field)
    query = newest = _newest_first(name).limit(1)
    if _NUMBER.fullmatch(tag):
        query = query.filter_by(number=int(tag))
    elif tagged:
        aliased = sa.select(aliases.c.number).filter_by(model=name, alias=tag)
        query = query.filter_by(number=aliased.scalar_subquery())
    if found := _fetch(connection, query):
        return found[0]
    if tagged and (found := _fetch(connection, newest)):
        message = f"{name} has no revision or alias {tag!r}; its newest is {found[0].reference}."
        raise NotFound(message, "REVISION_NOT_FOUND", field)
    names = connection.scalars(sa.select(revisions.c.model).distinct().limit(1000)).all()
    message = f"There is no model {name!r}.{suggestion(name, names)}"
    raise NotFound(message, "MODEL_NOT_FOUND", field)


def _fetch(connection: sa.Connection, query: sa.Select) -> list[Revision]:
    rows = connection.execute(query).all()
    found = {(row.model, row.number): Revision(**row._asdict(), aliases=[]) for row in rows}
    named = aliases.select().where(aliases.c.model.in_({row.model for row in rows}))
    for model, alias, number in connection.execute(named.order_by(aliases.c.alias)):
        if revision := found.get((model, number)):
            revision.aliases.append(alias)
    return list(found.values())

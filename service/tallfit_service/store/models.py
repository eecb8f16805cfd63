"""Names, revisions and aliases."""

import contextlib
import re
import secrets
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tallfit_service.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    TallfitError,
    suggestion,
)
from tallfit_service.model.artifact import Artifact
from tallfit_service.store import artifacts
from tallfit_service.store.database import Database, Lock
from tallfit_service.store.tables import aliases, jobs, models, revisions
from tallfit_service.version import VERSION

ROLLBACKS = 100  # moves that an alias remembers

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_ALIAS = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,127}")
_NUMBER = re.compile(r"[0-9]{1,9}")
# Taken under Lock.MODELS, so changes commit in the order of their numbers.
_NEXT_CHANGE = sa.select(
    sa.func.coalesce(sa.func.max(models.alias().c.changes), 0) + 1
).scalar_subquery()


@dataclass(frozen=True)
class Revision:
    model: str
    number: int
    artifact: str
    job: str
    spec: dict[str, Any]
    create_time: float
    version: str
    previous: str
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


class ModelStore:
    """A reference is `name` (the newest revision), `name@number` or `name@alias`."""

    def __init__(self, database: Database, keep_revisions: int | None = None) -> None:
        self._database, self._keep = database, keep_revisions

    def add(self, name: str, artifact: Artifact, spec: dict[str, Any]) -> Revision:
        """Store a model that no job of ours fitted. An empty name means a new one."""
        name = name or f"model-{secrets.token_hex(6)}"
        check_name(name, "name")
        key = artifacts.write(self._database, artifact, job="")
        with self._database.transaction(Lock.MODELS) as connection:
            number = self.publish(connection, name, artifact=key, job="", spec=spec)
            return _resolve(connection, f"{name}@{number}", "name")

    def publish(self, connection: sa.Connection, name: str, **columns: Any) -> int:
        """Add a model's next revision, in the caller's transaction, which holds Lock.MODELS."""
        bump = _mark_changed(name).values(last_revision=models.c.last_revision + 1)
        number = connection.scalar(bump.returning(models.c.last_revision))
        if number is None:
            number = 1
            first = models.insert().values(name=name, last_revision=1, changes=_NEXT_CHANGE)
            connection.execute(first)
        columns |= {"create_time": self._database.now, "version": VERSION}
        connection.execute(revisions.insert().values(model=name, number=number, **columns))
        if self._keep:
            connection.execute(_prune(name, self._keep))
        return number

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
        with self._database.transaction(Lock.MODELS) as connection:
            target = _resolve_for_change(connection, reference)
            if alias not in target.aliases:
                past = _positions(connection, target.model, alias)
                _point(connection, target.model, alias, [*past[-ROLLBACKS:], target.number])
            return _resolve(connection, target.reference, "name")

    def roll_back(self, reference: str) -> Revision:
        """Undo the last move of the alias in `name@alias`."""
        name, _, alias = reference.partition("@")
        if not _ALIAS.fullmatch(alias):
            message = f"{reference!r} names no alias. Write NAME@ALIAS, as in cost@prod."
            raise InvalidArgument(message, "BAD_NAME", "name")
        with self._database.transaction(Lock.MODELS) as connection:
            current = _resolve_for_change(connection, reference)
            past = _positions(connection, name, alias)[:-1]
            if not past:
                message = f"{reference} has no earlier revision than {current.reference}."
                raise FailedPrecondition(message, "NO_EARLIER_REVISION", "name")
            if not _fetch(connection, _newest_first(name).filter_by(number=past[-1])):
                message = f"{reference} was {name}@{past[-1]}, which has been deleted."
                raise FailedPrecondition(f"{message} Set the alias instead.", "REVISION_DELETED")
            _point(connection, name, alias, past)
            return _resolve(connection, reference, "name")

    def delete(self, reference: str) -> None:
        """Delete a whole model, one revision or one alias, as the reference is spelt."""
        name, _, tag = reference.partition("@")
        doomed = revisions.delete().filter_by(model=name).returning(revisions.c.artifact)
        with self._database.transaction(Lock.MODELS) as connection:
            target = _resolve_for_change(connection, reference)
            if tag in target.aliases:
                connection.execute(aliases.delete().filter_by(model=name, alias=tag))
                return
            if tag and target.aliases:
                raise FailedPrecondition(
                    f"{name}@{target.aliases[0]} points to {reference}. "
                    "Move or delete that alias first.",
                    "REVISION_IN_USE",
                    "name",
                )
            keys = connection.scalars(
                doomed.filter_by(number=target.number) if tag else doomed
            ).all()
        with contextlib.suppress(TallfitError):  # it is gone; a sweep will free its space
            artifacts.delete(self._database, keys)

    def last_change(self) -> int:
        with self._database.transaction() as connection:
            return connection.scalar(sa.select(sa.func.max(models.c.changes))) or 0

    def changed_since(self, change: int) -> dict[str, int]:
        """Return the last change of each model whose references may have new meanings."""
        query = sa.select(models.c.name, models.c.changes).where(models.c.changes > change)
        with self._database.transaction() as connection:
            return {row.name: row.changes for row in connection.execute(query)}

    def meanings(self, name: str) -> dict[str, str]:
        """Map every reference to a model to its name@number."""
        with self._database.transaction() as connection:
            numbers = connection.scalars(sa.select(revisions.c.number).filter_by(model=name)).all()
            named = connection.execute(aliases.select().filter_by(model=name)).all()
        found = {f"{name}@{number}": number for number in numbers}
        found |= {f"{name}@{row.alias}": row.number for row in named}
        if numbers:
            found[name] = max(numbers)
        return {reference: f"{name}@{number}" for reference, number in found.items()}


def _prune(name: str, keep: int) -> sa.Delete:
    """Spare the newest, the aliased, and those that jobs read. A sweep frees the others' space."""
    other = revisions.alias()
    newest = sa.select(other.c.number).filter_by(model=name).order_by(other.c.number.desc())
    reference = f"{name}@" + sa.cast(revisions.c.number, sa.String)
    return revisions.delete().where(
        revisions.c.model == name,
        revisions.c.number.not_in(newest.limit(keep)),
        revisions.c.number.not_in(sa.select(aliases.c.number).filter_by(model=name)),
        ~sa.exists().where(jobs.c.end_time.is_(None), jobs.c.source == reference),
    )


def _positions(connection: sa.Connection, name: str, alias: str) -> list[int]:
    """Return the revisions that an alias has pointed to, ending with the present one."""
    row = connection.execute(aliases.select().filter_by(model=name, alias=alias)).first()
    return [*(row.earlier or []), row.number] if row else []


def _point(connection: sa.Connection, name: str, alias: str, positions: list[int]) -> None:
    key = {"model": name, "alias": alias}
    connection.execute(aliases.delete().filter_by(**key))
    connection.execute(aliases.insert(), key | {"number": positions[-1], "earlier": positions[:-1]})


def _mark_changed(name: str) -> sa.Update:
    return models.update().filter_by(name=name).values(changes=_NEXT_CHANGE)


def _newest_first(name: str) -> sa.Select:
    return revisions.select().filter_by(model=name).order_by(revisions.c.number.desc())


def _resolve_for_change(connection: sa.Connection, reference: str) -> Revision:
    revision = _resolve(connection, reference, "name")
    connection.execute(_mark_changed(revision.model))
    return revision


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
    for row in connection.execute(named.order_by(aliases.c.alias)):
        if revision := found.get((row.model, row.number)):
            revision.aliases.append(row.alias)
    return list(found.values())

"""tallfit models"""

from pathlib import Path
from typing import Any

from tallfit import Model
from tallfit.cli.common import Arguments, command, local_time, open_client, print_json, wants_json
from tallfit.cli.flags import add_flags, read_flags
from tallfit.text import align
from tallfit.v1.models_pb2 import SqlOptions

REFERENCE = "NAME for its newest revision, NAME@NUMBER or NAME@ALIAS."


def register(commands: Any) -> None:
    actions = command(commands, "models", run).add_subparsers(title="actions", metavar="[ACTION]")
    command(actions, "list", list_models).add_argument("name", nargs="?", metavar="NAME")
    parser = command(actions, "show", show)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("--all", action="store_true", help="Print every coefficient.")
    parser = command(actions, "alias", alias)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("alias", metavar="ALIAS")
    command(actions, "rollback", rollback).add_argument("alias", metavar="NAME@ALIAS")
    command(actions, "delete", delete).add_argument("model", metavar="MODEL")
    parser = command(actions, "export", export)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    parser = command(actions, "import", import_model)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--name", help="Default: the name that it was exported from.")
    parser = command(actions, "sql", sql)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    add_flags(parser, SqlOptions)


def run(arguments: Arguments) -> None:
    """List, show, alias, delete, export and import stored models."""
    list_models(arguments)


def list_models(arguments: Arguments) -> None:
    """List the models, or the revisions of one."""
    name = getattr(arguments, "name", None)
    with open_client(arguments) as client:
        models = client.list_revisions(name) if name else client.list_models()
    if wants_json(arguments):
        print_json([_describe(model) for model in models])
    else:
        rows = [
            [m.reference, ",".join(m.aliases), local_time(m.create_time), m.formula] for m in models
        ]
        print(align([["MODEL", "ALIASES", "CREATED", "FORMULA"], *rows], left=range(4)))


def show(arguments: Arguments) -> None:
    """Print a model's summary."""
    with open_client(arguments) as client:
        print_model(client.get_model(arguments.model), arguments)


def alias(arguments: Arguments) -> None:
    """Point an alias at a revision."""
    with open_client(arguments) as client:
        model = client.set_alias(arguments.model, arguments.alias)
    _report(model, arguments, f"{model.name}@{arguments.alias} is {model.reference}")


def rollback(arguments: Arguments) -> None:
    """Point an alias back at the revision that it meant before its last move."""
    with open_client(arguments) as client:
        model = client.rollback_alias(arguments.alias)
    _report(model, arguments, f"{arguments.alias} is {model.reference}")


def export(arguments: Arguments) -> None:
    """Write a revision to one file, which any server can import."""
    with open_client(arguments) as client:
        model = client.get_model(arguments.model)
        model.export(arguments.file, overwrite=arguments.overwrite)
    _report(model, arguments, f"Wrote {model.reference} to {arguments.file}")


def import_model(arguments: Arguments) -> None:
    """Store an exported file as a new revision."""
    with open_client(arguments) as client:
        model = client.import_model(arguments.file, name=arguments.name)
    _report(model, arguments, f"Imported {model.reference}")


def sql(arguments: Arguments) -> None:
    """Print a SELECT statement, for DuckDB or PostgreSQL, that predicts as the model does."""
    with open_client(arguments) as client:
        model = client.get_model(arguments.model)
        text = model.to_sql(**read_flags(arguments, SqlOptions))
    if wants_json(arguments):
        print_json({"model": model.reference, "sql": text})
    else:
        print(text)


def delete(arguments: Arguments) -> None:
    """Delete NAME with all its revisions, the revision NAME@NUMBER, or the alias NAME@ALIAS."""
    with open_client(arguments) as client:
        client.delete_model(arguments.model)
    if wants_json(arguments):
        print_json({"deleted": arguments.model})
    else:
        print(f"Deleted {arguments.model}")


def print_model(model: Model, arguments: Arguments) -> None:
    if wants_json(arguments):
        parts = ["method", "statistics", "notices", "inputs", "coefficients"]
        parts += [] if model.no_inference else ["standard_errors", "t_values", "p_values"]
        print_json(_describe(model) | {part: getattr(model, part) for part in parts})
    else:
        print(model.summary(None) if getattr(arguments, "all", False) else model.summary())


def _report(model: Model, arguments: Arguments, text: str) -> None:
    if wants_json(arguments):
        print_json(_describe(model))
    else:
        print(text)


def _describe(model: Model) -> dict[str, Any]:
    parts = ("name", "revision", "aliases", "formula", "spec", "job", "create_time")
    return {part: getattr(model, part) for part in parts}

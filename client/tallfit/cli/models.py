"""tallfit models"""

from typing import Any

from tallfit import Model
from tallfit.cli.common import Arguments, command, local_time, open_client, print_json, wants_json
from tallfit.summary import align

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
    command(actions, "delete", delete).add_argument("model", metavar="MODEL")


def run(arguments: Arguments) -> None:
    """List, show, alias and delete stored models."""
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
    if wants_json(arguments):
        print_json(_describe(model))
    else:
        print(f"{model.name}@{arguments.alias} is {model.reference}")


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


def _describe(model: Model) -> dict[str, Any]:
    parts = ("name", "revision", "aliases", "formula", "spec", "job", "create_time")
    return {part: getattr(model, part) for part in parts}

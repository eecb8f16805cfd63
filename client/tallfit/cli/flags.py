"""A flag for each field of a message, with the field's comment as its help."""

import argparse
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tallfit import v1
from tallfit.messages import SIZE_FIELDS, enum_names, map_value


def add_flags(parser: argparse.ArgumentParser, message: Any, skip: Collection[str] = ()) -> None:
    comments = json.loads(Path(v1.__file__).with_name("comments.json").read_text())
    for field in message.DESCRIPTOR.fields:
        if field.name in skip:
            continue
        settings: dict[str, Any]
        if entry := map_value(field):
            settings = {"action": "append", "type": _pair(_parser(entry)), "metavar": "NAME=VALUE"}
        elif field.type == field.TYPE_BOOL:
            settings = {"action": argparse.BooleanOptionalAction}
        else:
            settings = {"type": _parser(field), "metavar": _placeholder(field)}
            if field.is_repeated and field.type == field.TYPE_DOUBLE:
                settings = {"action": "extend", "type": numbers, "metavar": "NUMBER[,...]"}
            elif field.is_repeated:
                settings["action"] = "append"
        text = comments.get(field.full_name, "") + (
            " May be repeated." if field.is_repeated else ""
        )
        flag = "--" + field.name.replace("_", "-")
        parser.add_argument(flag, dest=field.full_name, help=text.replace("%", "%%"), **settings)


def read_flags(arguments: argparse.Namespace, message: Any) -> dict[str, Any]:
    """Return the flags that were given, as keywords for the client."""
    return {
        field.name: dict(value) if map_value(field) else value
        for field in message.DESCRIPTOR.fields
        if (value := getattr(arguments, field.full_name, None)) is not None
    }


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _parser(field: Any) -> Callable[[str], Any]:
    if field.enum_type or field.type == field.TYPE_STRING or field.name in SIZE_FIELDS:
        return str  # the client checks it, and suggests what was meant
    if field.message_type:
        return json.loads
    return float if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT) else int


def _placeholder(field: Any) -> str:
    if field.enum_type:
        return "{" + ",".join(enum_names(field.enum_type)) + "}"
    if field.name in SIZE_FIELDS:
        return "SIZE"
    return {str: "TEXT", json.loads: "JSON", float: "NUMBER", int: "INTEGER"}[_parser(field)]


def _pair(parse: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def pair(text: str) -> tuple[str, Any]:
        try:
            name, value = text.rsplit("=", 1)
            return name, parse(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a valid NAME=VALUE") from None

    return pair

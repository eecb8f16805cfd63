"""Columns that hive-style `key=value` folders hold."""

import datetime
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from tallfit_service.design.parser import NUMBER
from tallfit_service.design.types import ColumnType, Kind

_NULL = "__HIVE_DEFAULT_PARTITION__"

type Value = int | float | str | bytes | datetime.date | None


@dataclass(frozen=True)
class Partitions:
    values: list[dict[str, Value]]  # for each file
    types: dict[str, ColumnType]

    @classmethod
    def of(cls, folders: Sequence[str], as_text: Collection[str] = ()) -> Partitions:
        """Keys in `as_text` keep their values as spelt, even if all look like numbers."""
        spelling: dict[str, str] = {}
        texts: dict[str, dict[str, str]] = {folder: {} for folder in folders}
        by_key: dict[str, set[str]] = {}
        for folder, pairs in texts.items():
            for part in folder.split("/"):
                key, equals, text = part.partition("=")
                if key and equals:
                    key = spelling.setdefault(unquote(key).casefold(), unquote(key))
                    pairs[key] = unquote(text)
                    by_key.setdefault(key, set()).add(pairs[key])
        textual = {key.casefold() for key in as_text}
        typed = {
            key: _read(found - {_NULL}, key.casefold() in textual) for key, found in by_key.items()
        }
        values = {
            folder: {key: typed[key][1].get(text) for key, text in pairs.items()}
            for folder, pairs in texts.items()
        }
        types = {
            key: ColumnType(kind, whole=kind is Kind.INTEGER) for key, (kind, _) in typed.items()
        }
        return cls([values[folder] for folder in folders], types)


def _read(texts: set[str], as_text: bool) -> tuple[Kind, dict[str, Value]]:
    """Numbers or dates if every value is one, unless two spellings, 007 and 7, would merge."""
    if not texts:
        return Kind.NULL, {}
    for kind, pattern, convert in () if as_text else _READERS:
        if all(re.fullmatch(pattern, text, re.ASCII) for text in texts):
            try:
                values = {text: convert(text) for text in texts}
            except ValueError:
                break
            if len(set(values.values())) < len(texts):
                break
            return kind, values
    return Kind.TEXT, {text: text for text in texts}


def _integer(text: str) -> int:
    if abs(value := int(text)) >= 2**63:
        raise ValueError
    return value


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


_READERS: list[tuple[Kind, str, Callable[[str], Value]]] = [
    (Kind.INTEGER, r"[-+]?\d+", _integer),
    (Kind.NUMBER, rf"[-+]?{NUMBER}", _number),
    (Kind.DATE, r"\d{4}-\d\d-\d\d", datetime.date.fromisoformat),
]

"""From the files, folders and globs of a request to a list of files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tallfit_service.errors import InvalidArgument

MAX_FILES = 1_000_000


@dataclass(frozen=True)
class Listing:
    paths: list[str]  # sorted, each once
    root: str  # the deepest folder that holds all that was asked for


def list_files(sources: Sequence[str]) -> Listing:
    found: dict[tuple[str, str], str] = {}
    roots = []
    real_folders: dict[str, str] = {}
    for text in sources:
        root, paths = _expand(text)
        roots.append(root)
        listed = False
        for path in paths:
            listed = True
            if path != (shown := path.encode(errors="backslashreplace").decode()):
                raise _refusal(f"The name {shown} is not UTF-8; rename it.", "UNREADABLE_FILE")
            folder, name = os.path.split(path)
            if folder not in real_folders:
                real_folders[folder] = os.path.realpath(folder)
            # A folder reached twice, by overlapping sources or through a link, counts once.
            found.setdefault((real_folders[folder], name), path)
            if len(found) > MAX_FILES:
                raise _refusal(f"The data has more than {MAX_FILES:,} files.", "TOO_MANY_FILES")
        if not listed:
            raise _refusal(f"There are no data files in {text}.", "NO_FILES")
    _refuse_tables(real_folders.values())
    return Listing(sorted(found.values()), os.path.commonpath(roots))


def _expand(text: str) -> tuple[str, Iterator[str]]:
    if scheme := re.match(r"([a-zA-Z][\w+.-]+)://", text):
        raise _refusal(f"{scheme[0]} addresses cannot be read; give a path.", "UNSUPPORTED_URI")
    path = os.path.abspath(text)
    if os.path.isdir(path):
        return path, _walk(path, frozenset())
    if os.path.isfile(path):
        return os.path.dirname(path), iter([path])
    if not glob.has_magic(path):
        raise _refusal(f"There is no file or folder {text}.", "NO_FILES")
    root = path
    while glob.has_magic(root) and not os.path.isdir(root):
        root = os.path.dirname(root)
    return root, _matches(root, os.path.relpath(path, root))


def _matches(root: str, pattern: str) -> Iterator[str]:
    for match in glob.iglob(pattern, root_dir=root, recursive=True):
        if not any(map(_is_hidden, match.split(os.sep))):
            path = os.path.normpath(os.path.join(root, match))
            yield from _walk(path, frozenset()) if os.path.isdir(path) else [path]


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        # Links go last, so that a file keeps the partition values of its real folder.
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise _refusal(f"Cannot list {folder}: {error.strerror}.", "UNREADABLE_FILE") from None
    for entry in entries:
        if not _is_hidden(entry.name):
            yield from _walk(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def _is_hidden(name: str) -> bool:
    """Writers keep markers and unfinished work under such names; `_key=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _refuse_tables(folders: Iterable[str]) -> None:
    """A table format's folder keeps replaced files and deleted rows, which only its log tells."""
    seen: set[str] = set()
    for folder in folders:
        while folder not in seen:
            seen.add(folder)
            if kind := _table_format(folder):
                raise _refusal(
                    f"{folder} is {kind} table. Its files include replaced and deleted rows, so it "
                    "cannot be read as plain Parquet; export its current rows first.",
                    "TABLE_FORMAT",
                )
            folder = os.path.dirname(folder)


def _table_format(folder: str) -> str | None:
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        return "a Delta"
    if os.path.isdir(os.path.join(folder, ".hoodie")):
        return "a Hudi"
    metadata = glob.iglob("*.metadata.json*", root_dir=os.path.join(folder, "metadata"))
    return "an Iceberg" if any(metadata) else None


def _refusal(message: str, reason: str) -> InvalidArgument:
    return InvalidArgument(message, reason, "data")

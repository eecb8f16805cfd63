"""Locations, and the folders and S3 prefixes that they must lie in."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tallfit_service.errors import InvalidArgument, PermissionDenied

S3 = "s3://"
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")
_BUCKET = re.compile(r"[a-zA-Z0-9][\w.-]{1,254}", re.ASCII)
_URI_OPTION = re.compile(r"\?[\w-]{3,}=")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def is_s3(location: str) -> bool:
    return location.startswith(S3)


def normal(location: str, field: str = "data") -> str:
    """Spell a location in full, with no `..` and no final slash, without looking at any file."""

    def refusal(message: str) -> InvalidArgument:  # never repeats the text, which may hold a key
        return InvalidArgument(message, "UNSUPPORTED_URI", field)

    if not location or "\0" in location:
        raise refusal("A location cannot be empty or hold a null character.")
    if not (scheme := _SCHEME.match(location)):
        return "/" + os.path.abspath(location).lstrip("/")
    if not is_s3(location):
        raise refusal(f"{scheme[0]} addresses are not supported; give a path or an s3:// address.")
    bucket, *parts = location.removeprefix(S3).rstrip("/").split("/")
    if not _BUCKET.fullmatch(bucket) or _URI_OPTION.search(location):
        raise refusal(
            "Write an S3 address as s3://bucket/key, with no credentials, port or options: those "
            "come from the AWS_* variables of the server and its workers."
        )
    if {"", ".", ".."} & set(parts) or _CONTROL.search(location):
        raise refusal("An S3 key cannot hold '//', '.' or '..' as a part, or a control character.")
    return S3 + "/".join([bucket, *parts])


def real(location: str) -> str:
    return location if is_s3(location) else os.path.realpath(location)


def is_inside(location: str, folder: str) -> bool:
    return location == folder or location.startswith(folder.rstrip("/") + "/")


@dataclass(frozen=True)
class Area:
    """Where a job may read, or where it may write."""

    folders: tuple[str, ...] | None = None  # None: anywhere
    field: str = "data"  # of the request

    @classmethod
    def of(cls, folders: Iterable[str | os.PathLike[str]] | None, field: str) -> Area:
        if folders is None:
            return cls(None, field)
        given = [normal(os.fspath(folder), field) for folder in folders]
        return cls(tuple(dict.fromkeys([*given, *map(real, given)])), field)

    def holds(self, location: str) -> bool:
        return self.folders is None or any(is_inside(location, root) for root in self.folders)

    def resolve(self, location: str) -> str:
        """Return where a location's links lead. The refusal is the same whatever is there."""
        location = normal(location, self.field)
        if self.holds(location) and self.holds(target := real(location)):
            return target
        message = f"{location} is outside the server's {self.field} roots, or links outside them."
        raise PermissionDenied(message, "OUTSIDE_ROOTS", self.field)


ANYWHERE = Area()


class Roots:
    """None allows any location, and an empty list allows none."""

    def __init__(
        self,
        read: Iterable[str | os.PathLike[str]] | None = None,
        write: Iterable[str | os.PathLike[str]] | None = None,
    ) -> None:
        self.read, self.write = Area.of(read, "data"), Area.of(write, "output")

    def check_read(self, location: str) -> None:
        self.read.resolve(location)

    def check_write(self, location: str) -> str:
        """Return the location with its links resolved."""
        return self.write.resolve(location)

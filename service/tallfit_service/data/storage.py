"""The one way to list, read, write, rename and delete files, on disk or on S3.

Failures are `OSError`s (`FileNotFoundError`, `FileExistsError`, ...), `PermissionDenied` for a
location outside the area, and `Unavailable` while S3 is away.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

from tallfit_service.data.roots import ANYWHERE, Area, is_s3

type Keep = Callable[[str, str], bool]  # given a folder and a name in it


class Stamp(NamedTuple):
    """Changes whenever the file does."""

    size: int  # -1 for what is not a regular file
    version: str  # the inode with its modification and change times, or the ETag


class Entry(NamedTuple):
    path: str
    stamp: Stamp
    modified: float  # seconds since 1970; on disk, of the last change to the inode


class Changed(Exception):
    """The file is not as it was listed: it "changed" or "was deleted"."""


def everything(folder: str, name: str) -> bool:
    return True


class Storage(ABC):
    """Every location is checked against `area` as it is used. Holds no credentials."""

    def __init__(self, area: Area) -> None:
        self.area = area

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """Return None for a folder, or if nothing is there."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None or self.is_folder(path)

    @abstractmethod
    def children(self, folder: str, keep: Keep = everything) -> tuple[list[str], list[Entry]]:
        """Return the folders and the files directly in a folder; none if it does not exist."""

    @abstractmethod
    def walk(self, folder: str, keep: Keep = everything) -> Iterator[Entry]:
        """Yield the files at any depth, but for those in or under a name that is not kept."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def create(self, path: str, overwrite: bool = True) -> AbstractContextManager[IO[bytes]]:
        """Write a file, and its folders. It appears whole on leaving the block, or not at all."""

    def write(self, path: str, data: bytes, overwrite: bool = True) -> None:
        with self.create(path, overwrite) as file:
            file.write(data)

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Move a file over any at `target`, or a folder to where there is none or an empty one.

        This is one step on disk. S3 copies and deletes each object.
        """

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file, or a folder with all that it holds, if it exists."""

    def map[T, U](self, function: Callable[[T], U], items: Sequence[T]) -> Iterable[U]:
        """Call a function that uses this storage, on several threads if that hides its latency."""
        return map(function, items)


def at(location: str, area: Area = ANYWHERE) -> Storage:
    """Return the storage that holds a location."""
    if is_s3(location):
        from tallfit_service.data.s3 import S3Storage  # its libraries are slow to import

        return S3Storage(area)
    from tallfit_service.data.disk import DiskStorage

    return DiskStorage(area)

"""Storage on a file system.

A link may be swapped between checking a path and using it. So a path is resolved and checked
first, and then opened one folder at a time, following no link.
"""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import pyarrow as pa

from tallfit_service.data.storage import Changed, Entry, Keep, Stamp, Storage, everything

_SEARCH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_MISSING = FileNotFoundError, NotADirectoryError
_TICK, _COARSE_TICK = 0.02, 2.02  # seconds: two of Linux's longest jiffies; FAT's resolution


class DiskStorage(Storage):
    def stat(self, path: str) -> Entry | None:
        status = self._status(path)
        return None if status is None or stat.S_ISDIR(status.st_mode) else _entry(path, status)

    def is_folder(self, path: str) -> bool:
        status = self._status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def children(self, folder: str, keep: Keep = everything) -> tuple[list[str], list[Entry]]:
        folders, files, prefix = [], [], folder.rstrip("/") + "/"
        with suppress(*_MISSING), self._listable(folder) as descriptor:
            # Links go last, so that a file keeps the partition values of its real folder.
            found = sorted((item.is_symlink(), item.name) for item in os.scandir(descriptor))
            for is_link, name in found:
                if keep(folder, name):
                    path = prefix + name
                    try:
                        status = self._status(path) if is_link else None
                        status = status or os.lstat(name, dir_fd=descriptor)
                    except FileNotFoundError:  # deleted just now
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
                    else:
                        files.append(_entry(path, status))
        return folders, files

    def walk(self, folder: str, keep: Keep = everything) -> Iterator[Entry]:
        pending, seen = [folder], set()
        while pending:
            if (target := self.area.resolve(folder := pending.pop())) not in seen:
                seen.add(target)
                folders, files = self.children(folder, keep)
                yield from files
                pending += reversed(folders)

    def read(self, path: str) -> bytes:
        with self._parent(path) as (folder, name):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(name, flags, dir_fd=folder), "rb") as file:
                return file.read()

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[IO[bytes]]:
        draft = f".{uuid.uuid4().hex}.draft"
        with self._parent(path, make=True) as (folder, name):
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    yield file
                publish = os.replace if overwrite else os.link
                publish(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def rename(self, source: str, target: str) -> None:
        with self._parent(source) as (here, old), self._parent(target, make=True) as (there, new):
            os.replace(old, new, src_dir_fd=here, dst_dir_fd=there)

    def delete(self, path: str) -> None:
        with suppress(*_MISSING), self._parent(path, follow=False) as (folder, name):
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                shutil.rmtree(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)

    def _status(self, path: str) -> os.stat_result | None:
        with suppress(*_MISSING), self._parent(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
        return None

    @contextmanager
    def _listable(self, path: str) -> Iterator[int]:
        with self._parent(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    @contextmanager
    def _parent(
        self, path: str, make: bool = False, follow: bool = True
    ) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the folder that holds a path, and the path's name in it."""
        if follow or not os.path.islink(path):
            above, name = os.path.split(self.area.resolve(path))
        else:
            above, name = self.area.resolve(os.path.dirname(path)), os.path.basename(path)
        descriptor = os.open("/", _SEARCH)
        try:
            for part in filter(None, above.split("/")):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                outer, descriptor = descriptor, os.open(part, _SEARCH, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, name or "."
        finally:
            os.close(descriptor)


def fetch(path: str, stamp: Stamp, start: int, stop: int) -> pa.Buffer:
    """Return some bytes of the version that was listed, and never of another.

    The stamp names an inode that was listed inside the roots, so no link can lead astray.
    """
    if stamp.size < 0:
        raise OSError("it is not a file")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            data = os.pread(descriptor, stop - start, start)
            _expect(path, stamp, descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        _expect(path, stamp)
        raise OSError(error.strerror) from None
    return pa.py_buffer(data)


@contextmanager
def open_file(path: str, stamp: Stamp) -> Iterator[pa.NativeFile]:
    """As `fetch`, for a file that is read bit by bit. A change may be found only on leaving."""
    try:
        _expect(path, stamp)  # a pipe in its place would never open
        with pa.OSFile(path) as file:
            _expect(path, stamp, file.fileno())
            yield file
            _expect(path, stamp, file.fileno())
    except Exception:
        _expect(path, stamp)  # a change explains any other failure
        raise


def settle(entries: Iterable[Entry]) -> None:
    """Wait until any write to these files must change their stamps.

    File times advance in ticks, so a second write in the tick of the first leaves the stamp as it
    was. What is read after that tick is the last content that the stamp will ever stand for.
    """
    now, wait = time.time(), 0.0
    for entry in entries:
        tick = _COARSE_TICK if entry.modified.is_integer() else _TICK
        wait = max(wait, min(entry.modified + tick - now, tick))
    time.sleep(wait)


def _stamp(status: os.stat_result) -> Stamp:
    size = status.st_size if stat.S_ISREG(status.st_mode) else -1
    return Stamp(size, f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}")


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, _stamp(status), status.st_ctime)


def _expect(path: str, stamp: Stamp, descriptor: int | None = None) -> None:
    with suppress(OSError):
        if _stamp(os.stat(path if descriptor is None else descriptor)) == stamp:
            return
    # Behind a link may lie anything, so what is there is not told.
    deleted = os.path.realpath(path) == path and not os.path.lexists(path)
    raise Changed("was deleted" if deleted else "changed")

"""Where statistics are kept between fits: a folder or an S3 prefix, of bounded size.

    questions/FAMILY/SHELF   what the statistics of a shelf are of; written anew at each use
    answers/SHELF/UNIT       one of those statistics, for a file
    surveys/SNAPSHOT         the knots, means and frequent labels of some files

A name says all that its entry depends on, so an entry is never out of date, only unwanted. Any
entry may vanish at any time, and no failure here is more than a miss.
"""

import logging
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from math import inf

from tallfit_service.data import storage
from tallfit_service.data.roots import normal
from tallfit_service.data.storage import Entry, Storage
from tallfit_service.errors import TallfitError, Unavailable

FILL = 0.8  # of the size: what a trim leaves, and the most that one pass keeps
BLOCK_BYTES = 4096  # the least that an entry takes on a disk
_UNLISTED_SHARE = 0.1  # written unseen, it bounds what replicas can add behind each other's backs
_DRAFT_SECONDS = 3600  # after which its writer is taken to have died
_AWAY_SECONDS = 60  # to do without an S3 that failed, as each call to it waits out its retries
# Nothing else is ever deleted, wherever the cache was put.
_OURS = re.compile(r"(surveys|(questions|answers)/[0-9a-f]{32})/([0-9a-f]{32}|\.\w+\.draft)")


log = logging.getLogger(__name__)


class Cache:
    def __init__(self, location: str, size: int) -> None:
        self.location, self.size = normal(location, "cache_location"), size
        self._listed: float = inf  # bytes, when they were last counted
        self._unlisted: float = 0  # written since
        self._away_until = 0.0

    def read(self, name: str) -> bytes | None:
        return self._tried("read", lambda store: store.read(self._path(name)))

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> bool:
        def write(store: Storage) -> bool:
            with store.create(self._path(name)) as file:
                for piece in pieces:
                    file.write(piece)
            return True

        return bool(self._tried("write", write))

    def holds(self, name: str) -> bool:
        return bool(self._tried("read", lambda store: store.stat(self._path(name))))

    def names_in(self, folder: str) -> list[str]:
        """Return the newest first."""
        found = self._tried("list", lambda store: store.children(self._path(folder), _is_finished))
        entries = sorted(found[1] if found else (), key=lambda entry: -entry.modified)
        return [entry.path.rpartition("/")[2] for entry in entries]

    def trim(self, written: float, in_use: Iterable[str] = ()) -> None:
        """Having written this many bytes, get back within the size. `in_use` goes last."""
        self._unlisted += written
        if self._unlisted > min(_UNLISTED_SHARE * self.size, self.size - self._listed):
            self._tried("trim", partial(self._trim, set(in_use)))

    def _trim(self, in_use: set[str], store: Storage) -> None:
        self._listed, self._unlisted = inf, 0
        entries = {
            name: entry
            for folder in ("questions", "answers", "surveys")
            for entry in store.walk(self._path(folder))
            if _OURS.fullmatch(name := entry.path.removeprefix(self._path("")))
        }
        sizes = {name: max(entry.stamp.size, BLOCK_BYTES) for name, entry in entries.items()}
        total, unwanted = sum(sizes.values()), []
        for name in _least_wanted_first(entries, in_use) if total > self.size else ():
            if total > FILL * self.size:
                total -= sizes[name]
                unwanted.append(name)
        list(store.map(store.delete, list(map(self._path, unwanted))))
        self._listed = total
        kept = {name.rpartition("/")[0] for name in entries.keys() - unwanted}
        for folder in {name.rpartition("/")[0] for name in unwanted} - kept:
            if store.children(self._path(folder)) == ([], []):
                store.delete(self._path(folder))

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _tried[T](self, action: str, call: Callable[[Storage], T]) -> T | None:
        if time.time() < self._away_until:
            return None
        try:
            return call(storage.at(self.location))
        except FileNotFoundError:
            return None
        except (OSError, TallfitError) as error:
            log.warning("Cannot %s the cache at %s: %s", action, self.location, error)
            if isinstance(error, Unavailable):
                self._away_until = time.time() + _AWAY_SECONDS
            return None


def _is_finished(folder: str, name: str) -> bool:
    return not name.startswith(".")


def _least_wanted_first(entries: dict[str, Entry], in_use: set[str]) -> list[str]:
    """Order by when an entry's shelf was last used, and then by when it was written."""
    used = {name[-32:]: e.modified for name, e in entries.items() if name.startswith("questions/")}
    now = time.time()

    def rank(name: str) -> tuple[bool, float, float]:
        written, (kind, shelf, *_) = entries[name].modified, name.split("/")
        if name.endswith(".draft"):
            return written > now - _DRAFT_SECONDS, 0, 0
        if kind == "answers":
            return name in in_use, used.get(shelf, 0), written
        return name in in_use, written, inf

    return sorted(entries, key=rank)

"""Models held in memory, so that a warm prediction touches no database."""

import itertools
import threading
from dataclasses import dataclass

from tallfit_service import metrics
from tallfit_service.errors import NotFound
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.grouped import GroupedModel, open_model
from tallfit_service.model.model import Model
from tallfit_service.store import artifacts
from tallfit_service.store.database import Database
from tallfit_service.store.models import ModelStore, Revision


@dataclass(eq=False)
class Loaded:
    reference: str  # name@number, which never changes its meaning
    model: Model
    arrays: artifacts.StoredArrays
    last_use: int = 0

    @property
    def size(self) -> int:
        return self.model.derived_bytes + self.arrays.loaded_bytes


class Catalog:
    """Call `refresh` after changing the store, and now and then to see other servers' changes."""

    def __init__(
        self, database: Database, capacity: int, keep_revisions: int | None = None
    ) -> None:
        self.store = ModelStore(database, keep_revisions)
        self._database, self._capacity = database, capacity
        self._resolved: dict[str, Loaded] = {}  # by any reference
        self._loaded: dict[str, Loaded] = {}  # by name@number
        self._changes = self.store.last_change()
        self._clock = itertools.count(1)
        self._lock = threading.Lock()

    def load(self, reference: str, field: str = "model") -> Loaded:
        """A reference may end in "/" and a group's label, for that group's model."""
        reference, slash, group = reference.partition("/")
        entry = self._resolved.get(reference) or self._resolve(reference, field)
        entry.last_use = next(self._clock)
        if not slash:
            return entry
        if not isinstance(entry.model, GroupedModel):
            raise NotFound(f"{reference} was not fitted by groups.", "UNKNOWN_GROUP", field)
        return Loaded(f"{entry.reference}/{group}", entry.model.group(group), entry.arrays)

    def refresh(self) -> None:
        """Forget only the references whose meaning has changed: the rest need no database."""
        changed = self.store.changed_since(self._changes)
        meanings: dict[str, str] = {}
        held = {_name(reference) for reference in list(self._loaded)} if changed else set()
        for name in held & changed.keys():
            meanings |= self.store.meanings(name)

        def current(entries: dict[str, Loaded]) -> dict[str, Loaded]:
            return {
                reference: entry
                for reference, entry in entries.items()
                if _name(reference) not in changed or meanings.get(reference) == entry.reference
            }

        with self._lock:
            if changed:
                self._resolved, self._loaded = current(self._resolved), current(self._loaded)
                self._changes = max(self._changes, *changed.values())
            self._evict()  # arrays load lazily, so entries grow after they are admitted

    def _resolve(self, reference: str, field: str) -> Loaded:
        while True:
            resolved = self._resolved
            revision = self.store.get(reference, field)
            entry = self._loaded.get(revision.reference) or self._open(revision)
            with self._lock:
                entry = self._loaded.setdefault(entry.reference, entry)
                entry.last_use = next(self._clock)
                if resolved is self._resolved:  # else a refresh came, and the answer may be stale
                    resolved[reference] = entry
                    self._evict()
                    return entry

    def _open(self, revision: Revision) -> Loaded:
        header, arrays = artifacts.read(self._database, revision.artifact)
        return Loaded(revision.reference, open_model(Artifact(header, arrays)), arrays)

    def _evict(self) -> None:
        """Drop the least recently used models, but never the last, however large."""
        size = sum(entry.size for entry in self._loaded.values())
        metrics.MODEL_CACHE_BYTES.set(size)
        excess = size - self._capacity
        if excess <= 0 or len(self._loaded) == 1:
            return
        for entry in sorted(self._loaded.values(), key=lambda entry: entry.last_use)[:-1]:
            if excess > 0:
                excess -= self._loaded.pop(entry.reference).size
        self._resolved = {k: e for k, e in self._resolved.items() if e.reference in self._loaded}


def _name(reference: str) -> str:
    return reference.partition("@")[0]

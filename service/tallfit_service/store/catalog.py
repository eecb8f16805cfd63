"""Models held in memory, so that a warm prediction touches no database."""

import itertools
import threading
from dataclasses import dataclass

from tallfit_service.errors import NotFound
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.grouped import GroupedModel, open_model
from tallfit_service.model.model import Model
from tallfit_service.store import artifacts
from tallfit_service.store.database import Database
from tallfit_service.store.models import ModelStore

ENTRY_BYTES = 64 << 10  # a model's header and Python objects, roughly


@dataclass(eq=False)
class Loaded:
    reference: str  # name@number, which never changes its meaning
    model: Model
    arrays: artifacts.StoredArrays
    last_use: int = 0

    @property
    def size(self) -> int:
        return ENTRY_BYTES + self.arrays.loaded_bytes


class Catalog:
    """Call `refresh` after changing the store, and now and then to see other servers' changes."""

    def __init__(self, database: Database, capacity: int) -> None:
        self.store = ModelStore(database)
        self._database, self._capacity = database, capacity
        self._resolved: dict[str, Loaded] = {}  # by any reference
        self._loaded: dict[str, Loaded] = {}  # by name@number
        self._changes = self.store.changes()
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
        changes = self.store.changes()
        with self._lock:
            if changes > self._changes:
                self._changes, self._resolved = changes, {}
            self._evict()  # arrays load lazily, so entries grow after they are admitted

    def _resolve(self, reference: str, field: str) -> Loaded:
        resolved = self._resolved  # a refresh replaces it, which discards an answer gone stale
        revision = self.store.get(reference, field)
        entry = self._loaded.get(revision.reference)
        if entry is None:
            header, arrays = artifacts.read(self._database, revision.artifact)
            entry = Loaded(revision.reference, open_model(Artifact(header, arrays)), arrays)
        with self._lock:
            entry = resolved[reference] = self._loaded.setdefault(entry.reference, entry)
            entry.last_use = next(self._clock)
            self._evict()
        return entry

    def _evict(self) -> None:
        """Drop the least recently used models, but never the last, however large."""
        excess = sum(entry.size for entry in self._loaded.values()) - self._capacity
        if excess <= 0 or len(self._loaded) == 1:
            return
        for entry in sorted(self._loaded.values(), key=lambda entry: entry.last_use)[:-1]:
            if excess > 0:
                excess -= self._loaded.pop(entry.reference).size
        self._resolved = {k: e for k, e in self._resolved.items() if e.reference in self._loaded}

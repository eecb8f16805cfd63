"""Where scores go: first a hidden folder beside the output, and then, all at once, the output.

Tasks may be repeated, and may outlive their job, so they only ever add files of new names to the
hidden folder. The pass returns which of those files count.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from tallfit_service.data import storage
from tallfit_service.data.roots import Area, is_s3
from tallfit_service.errors import Aborted, FailedPrecondition, InvalidArgument, Unavailable

JOINED_BYTES = 256 << 20  # on S3, an output up to this size is made one object
_OURS = re.compile(r"(?:part-\d+|0-unfinished)-tallfit-(?P<job>[0-9a-f]{12})-[0-9a-f]{8}\.parquet")
_GUARD = b"tallfit is writing these scores. This file stops readers until all of them are here.\n"


@dataclass(frozen=True)
class Part:
    path: str
    nbytes: int


@dataclass(frozen=True)
class Output:
    """One attempt of one job at one output."""

    location: str  # with its links resolved
    area: Area
    overwrite: bool
    job: str
    attempt: str

    @classmethod
    def of(cls, location: str, area: Area, overwrite: bool, job: str) -> Output:
        output = cls(area.resolve(location), area, overwrite, _digest(job), uuid.uuid4().hex[:8])
        above = os.path.dirname(output.location)
        if above == "s3:" or not area.holds(above) or os.path.ismount(output.location):
            message = f"Scores cannot take the place of {location} itself; name a folder inside it."
            raise InvalidArgument(message, "BAD_OUTPUT", "output")
        with output._writing():
            output._replaceable(output.location)
        return output

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Tasks may stage files within the block. Leaving it removes all that is not published."""
        try:
            with self._writing():
                self._storage.write(self._lease, b"")
                self._dismiss(f"{self._family}{self.job}")
            yield
        finally:
            with suppress(OSError, Unavailable):  # then the next attempt removes it
                self._remove(self._hidden)

    def stage(self, data: pa.Buffer) -> Part:
        path = f"{self._hidden}/{uuid.uuid4().hex}"
        try:
            with self._writing(), self._storage.create(path) as file:
                file.write(data)
        finally:  # the job may have cleaned up while this was being written
            if self._storage.stat(self._lease) is None:
                with suppress(OSError):
                    self._storage.delete(self._hidden)
                raise self._overtaken()
        return Part(path, len(data))

    def publish(self, parts: Sequence[Part]) -> int:
        """Make these parts, in order, the whole output. Return how many files it has."""
        with self._writing():
            earlier = self._replaceable(self.location)
            try:
                count = (self._copy if is_s3(self.location) else self._swap)(parts, earlier)
            except FileNotFoundError:
                raise self._overtaken() from None
        with suppress(OSError, Unavailable):
            self._dismiss(self._family)  # what any job left when its server died
        return count

    def _swap(self, parts: Sequence[Part], earlier: Sequence[str]) -> int:
        """On disk, renaming a folder is one step, and fails if another has filled the place."""
        rename, ready, old = self._storage.rename, f"{self._hidden}/new", f"{self._hidden}/old"
        for part, name in zip(parts, self._names(len(parts)), strict=True):
            rename(part.path, f"{ready}/{name}")
        if earlier:
            rename(self.location, old)
        try:
            self._replaceable(old)  # a file may have been added since we looked
            rename(ready, self.location)
        except BaseException:
            if earlier:
                rename(old, self.location)
            self._replaceable(self.location)
            raise
        return len(parts)

    def _copy(self, parts: Sequence[Part], earlier: Sequence[str]) -> int:
        """On S3, only one object can appear at once.

        So that is the output if it is small. While several must change, a file that is no Parquet
        is listed before them: a reader gets an error, and never some of the rows.
        """
        store = self._storage
        joined = len(parts) > 1 and sum(part.nbytes for part in parts) <= JOINED_BYTES
        parts = [self._join(parts)] if joined else parts
        targets = [f"{self.location}/{name}" for name in self._names(len(parts))]
        guard = f"{self.location}/0-unfinished-{self._suffix}"
        try:
            if earlier or len(parts) > 1:
                store.write(guard, _GUARD)
            moves = [partial(store.rename, p.path, t) for p, t in zip(parts, targets, strict=True)]
            list(store.map(lambda move: move(), moves))
            present = {entry.path for entry in store.walk(self.location)}
            if present - {guard, *earlier} != set(targets):
                raise self._overtaken()
        except BaseException:
            list(store.map(store.delete, targets))
            store.delete(guard)
            raise
        list(store.map(store.delete, earlier))
        store.delete(guard)
        return len(parts)

    def _join(self, parts: Sequence[Part]) -> Part:
        path = f"{self._hidden}/joined"
        files = (pq.ParquetFile(pa.BufferReader(self._storage.read(p.path))) for p in parts)
        groups = (file.read_row_group(k) for file in files for k in range(file.num_row_groups))
        first = next(groups)
        with self._storage.create(path) as sink, open_writer(sink, first.schema) as writer:
            writer.write_table(first)
            for group in groups:
                writer.write_table(group)
        return Part(path, sum(part.nbytes for part in parts))

    def _replaceable(self, folder: str) -> list[str]:
        """Return the files in a folder, if they are all earlier scores that may be replaced."""
        if self._storage.stat(folder):
            raise self._taken("is a file, and the output is a folder of files")
        folders, files = self._storage.children(folder)
        names = [os.path.basename(entry.path) for entry in files]
        matches = [_OURS.fullmatch(name) for name in names]
        others = [*map(os.path.basename, folders), *(n for n in names if not _OURS.fullmatch(n))]
        if others:
            raise self._taken(f"holds {others[0]}, which no scoring job wrote; name a new folder")
        if not self.overwrite and any(match and match["job"] != self.job for match in matches):
            raise self._taken("holds earlier scores. To replace them, use overwrite=True")
        return [entry.path for entry in files]

    def _dismiss(self, prefix: str) -> None:
        """Remove the hidden folders of other attempts, which then cannot publish."""
        above = os.path.dirname(self.location)
        found, _ = self._storage.children(above, lambda _, name: name.startswith(prefix))
        for folder in set(found) - {self._hidden}:
            with suppress(OSError):
                if is_s3(folder):
                    self._remove(folder)
                else:  # moved first, so that its owner cannot publish what is half deleted
                    self._storage.rename(folder, f"{self._hidden}/{uuid.uuid4().hex}")

    def _remove(self, hidden: str) -> None:
        self._storage.delete(f"{hidden}/lease")  # first, so that late tasks remove their own files
        self._storage.delete(hidden)

    def _names(self, count: int) -> list[str]:
        width = max(len(str(count)), 5)
        return [f"part-{number:0{width}}-{self._suffix}" for number in range(count)]

    @property
    def _suffix(self) -> str:
        """No name is used twice, so a slow reader cannot mix old files with new."""
        return f"tallfit-{self.job}-{self.attempt}.parquet"

    @property
    def _family(self) -> str:
        return f".tallfit-{_digest(os.path.basename(self.location))}-"

    @property
    def _hidden(self) -> str:
        name = f"{self._family}{self.job}-{self.attempt}"
        return os.path.join(os.path.dirname(self.location), name)

    @property
    def _lease(self) -> str:
        return f"{self._hidden}/lease"

    @property
    def _storage(self) -> storage.Storage:
        return storage.at(self.location, self.area)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot write {self.location}: {error.strerror or error}."
            raise FailedPrecondition(message, "UNWRITABLE_OUTPUT", "output") from None

    def _taken(self, problem: str) -> InvalidArgument:
        return InvalidArgument(f"{self.location} {problem}.", "OUTPUT_EXISTS", "output")

    def _overtaken(self) -> Aborted:
        message = (
            f"The unfinished scores for {self.location} are gone. Either another job wrote there "
            "meanwhile, or the workers and the server do not see the same folder."
        )
        return Aborted(message, "OUTPUT_CHANGED", "output")


def open_writer(sink: object, schema: pa.Schema) -> pq.ParquetWriter:
    """Predictions neither repeat nor compress, and trying would be most of the time."""
    others = [field.name for field in schema if field.type != pa.float64()]
    return pq.ParquetWriter(
        sink,
        schema,
        compression=dict.fromkeys(others, "snappy"),
        use_dictionary=others,
        write_statistics=others,
        write_batch_size=1 << 14,
        write_page_checksum=True,
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]

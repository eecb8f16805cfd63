"""Opening the version of a Parquet file that was listed, and naming it in any failure."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tallfit_service.data import disk, storage
from tallfit_service.data.ranges import (
    AHEAD_BYTES,
    HELD_BYTES,
    POOL,
    Plan,
    RangedFile,
    Span,
    total_bytes,
)
from tallfit_service.data.roots import is_s3
from tallfit_service.data.storage import Changed, Entry, Stamp
from tallfit_service.errors import Aborted, InvalidArgument

# For each column, on disk and on S3. With no buffer Arrow holds whole column chunks; on disk, what
# is in one beyond a page's header is only copied twice.
_BUFFER_BYTES = 16 << 10, 64 << 10
_TRAILER = 8  # the footer's length and the magic bytes
_LIKELY_FOOTER = 8 << 10, 64 << 10  # on disk, and on S3
_SMALL_FILE = 128 << 10, 512 << 10  # one read of all of it is quicker than several of its parts
_LARGE_FILE = 4 << 20  # may have a footer that takes milliseconds to parse
MAX_FOOTER_BYTES = 256 << 20
_thread = threading.local()

type Chunks = Iterable[Iterable[pq.ColumnChunkMetaData]]  # by row group


class Listed(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def stamp(self) -> Stamp: ...


class Planned(Listed, Protocol):
    @property
    def footer_bytes(self) -> int: ...
    @property
    def group_rows(self) -> tuple[int, ...]: ...


class Source:
    """An open file. To parse its footer and make a reader costs as much as to read a small one."""

    _likely: Sequence[int] = []  # the leaves that the last file kept coded

    def __init__(self, file: pa.NativeFile, buffer_bytes: int) -> None:
        self._file, self._settings = file, (Source._likely, buffer_bytes)
        self._reader = parse(file, *self._settings)
        self.metadata = self._reader.metadata

    def reader(self, coded: Sequence[int], groups: Chunks, whole: bool) -> pq.ParquetReader:
        """Return a reader that keeps the dictionary codes of these leaves.

        It will be asked for these chunks, and with `whole` for all of each at one go.
        """
        Source._likely, (likely, buffer_bytes) = coded, self._settings
        if coded == likely:
            return self._reader
        return parse(self._file, coded, buffer_bytes, self.metadata)


@dataclass(frozen=True)
class RemoteSource:
    """As `Source`, but it fetches ahead of the reader."""

    file: pa.NativeFile
    metadata: pq.FileMetaData
    ranged: RangedFile
    upcoming: Sequence[_Opening]  # worth starting on, if every row group here is read

    def reader(self, coded: Sequence[int], groups: Chunks, whole: bool) -> pq.ParquetReader:
        chunks = [list(group) for group in groups]
        spans = [list(map(_span, group)) for group in chunks]

        def start_on_upcoming() -> None:
            columns = [chunk.path_in_schema for chunk in chunks[0]]
            count = AHEAD_BYTES // max(sum(map(total_bytes, spans)), 1)
            for opening in self.upcoming[: max(count, 1)]:
                opening.guess(columns, whole)

        together, unfiltered = _together(spans, whole), len(spans) == self.metadata.num_row_groups
        self.ranged.plan(spans, together, start_on_upcoming if unfiltered else None)
        # Unbuffered, Arrow decodes our bytes in place.
        return parse(self.file, coded, _BUFFER_BYTES[True] if together else 0, self.metadata)


def _together(spans: Plan, whole: bool) -> bool:
    return not whole and any(total_bytes(group) > HELD_BYTES for group in spans)


def parse(
    file: pa.NativeFile | pa.Buffer,
    coded: Sequence[int] = (),
    buffer_bytes: int = 0,
    metadata: pq.FileMetaData | None = None,
) -> pq.ParquetReader:
    """A footer alone gives the `metadata` and `schema_arrow`."""
    reader = pq.ParquetReader()  # ParquetFile would also index every column, in Python
    reader.open(
        file,
        metadata=metadata,
        read_dictionary=coded,
        pre_buffer=False,
        buffer_size=buffer_bytes,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap outside 1678 to 2262
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


def each_file[T](function: Callable[[Entry], T], entries: Sequence[Entry]) -> list[T]:
    """Call a function that reads each file's footer, on several threads where that is quicker."""
    if remote := next((entry.path for entry in entries if is_s3(entry.path)), None):
        return list(storage.at(remote).map(function, entries))
    if sum(entry.stamp.size for entry in entries) <= _LARGE_FILE * len(entries):
        return list(map(function, entries))  # threads would only queue for the GIL
    with ThreadPoolExecutor(min(pa.cpu_count(), 8), thread_name_prefix="footer") as pool:
        return list(pool.map(function, entries))


def _span(chunk: pq.ColumnChunkMetaData) -> Span:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


@contextmanager
def open_footer(file: Listed) -> Iterator[pa.Buffer]:
    """Yield the footer with its trailer. Its length is not yet known."""
    size, guess = file.stamp.size, _LIKELY_FOOTER[is_s3(file.path)]
    with _naming(file.path):
        yield _footer(file, _fetch(file, max(size - guess, 0), size))


@contextmanager
def open_rows(file: Planned, upcoming: Sequence[Planned] = ()) -> Iterator[Source | RemoteSource]:
    """Open a file, and on S3 start on those that this thread will open next."""
    with _naming(file.path):
        if is_s3(file.path):
            with _open_remote(file, upcoming) as source:
                yield source
        elif _is_small(file):
            yield _whole(_tail(file))
        else:
            with disk.open_file(file.path, file.stamp) as native:
                yield Source(native, _BUFFER_BYTES[False])


@contextmanager
def _open_remote(file: Planned, upcoming: Sequence[Planned]) -> Iterator[Source | RemoteSource]:
    begun, _thread.openings = getattr(_thread, "openings", {}), {}
    opening, *others = (begun.get(id(some)) or _Opening(some) for some in [file, *upcoming])
    if len(tail := opening.tail.result()) == file.stamp.size:
        yield _whole(tail)
    else:
        ranged = opening.ranged()
        try:
            with pa.PythonFile(ranged, "r") as native:
                yield RemoteSource(native, parse(tail).metadata, ranged, others)
        except (OSError, pa.ArrowException) as error:
            raise ranged.failure or error from None
    _thread.openings = {id(other.file): other for other in others}  # unless the task has stopped


def _whole(data: pa.Buffer) -> Source:
    return Source(pa.BufferReader(data), buffer_bytes=0)


def _is_small(file: Listed) -> bool:
    return file.stamp.size <= _SMALL_FILE[is_s3(file.path)]


def _tail(file: Planned) -> pa.Buffer:
    """Return the footer, or all of a small file."""
    size = file.stamp.size
    return _fetch(file, 0 if _is_small(file) else size - file.footer_bytes, size)


def _footer(file: Listed, tail: pa.Buffer) -> pa.Buffer:
    size = file.stamp.size
    trailer = tail[-_TRAILER:].to_pybytes()
    length = int.from_bytes(trailer[:4], "little") + _TRAILER
    if trailer[4:] == b"PARE":
        raise OSError("it is encrypted")
    if trailer[4:] != b"PAR1" or length > size:
        raise OSError(
            "it is cut short or is not Parquet. To skip other files, use a glob: *.parquet"
        )
    if length > MAX_FOOTER_BYTES:
        raise OSError(f"its footer is over {MAX_FOOTER_BYTES >> 20} MiB")
    return tail[-length:] if length <= len(tail) else _fetch(file, size - length, size)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except Changed as event:
        message = f"{path} {event} while the job was reading it."
        raise Aborted(message, "FILE_CHANGED", "data") from None
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        if "encrypt" in cause.lower() or "decrypt" in cause.lower():
            cause = "it is encrypted"
        raise InvalidArgument(f"Cannot read {path}: {cause}.", "UNREADABLE_FILE", "data") from None


def _fetch(file: Listed, start: int, stop: int) -> pa.Buffer:
    if not is_s3(file.path):
        return disk.fetch(file.path, file.stamp, start, stop)
    return _fill(file, start, pa.allocate_buffer(stop - start))


def _fill(file: Listed, start: int, into: pa.Buffer) -> pa.Buffer:
    from tallfit_service.data.s3 import fetch  # its libraries are slow to import

    return fetch(file.path, file.stamp, start, into)


class _Opening:
    """A file on S3 that is on its way: its footer, and perhaps its first chunks."""

    def __init__(self, file: Planned) -> None:
        self.file, self.tail = file, POOL.submit(_tail, file)
        self._guessed: Future[RangedFile] | None = None

    def guess(self, columns: Sequence[str], whole: bool) -> None:
        """Expect it to be read as the file before it was."""
        worthwhile = self.file.stamp.size > _SMALL_FILE[True] > self.file.footer_bytes
        if worthwhile and not self._guessed:
            self._guessed = POOL.submit(self._planned, columns, whole)

    def ranged(self) -> RangedFile:
        guessed = self._guessed
        return guessed.result() if guessed and not guessed.exception() else self._unplanned()

    def _unplanned(self) -> RangedFile:
        return RangedFile(partial(_fill, self.file), self.file.stamp.size, self.tail.result())

    def _planned(self, columns: Sequence[str], whole: bool) -> RangedFile:
        ranged, parsed = self._unplanned(), parse(self.tail.result())
        leaves = {".".join(path): leaf for leaf, path in enumerate(parsed.column_paths)}
        groups = map(parsed.metadata.row_group, range(parsed.num_row_groups))
        spans = [[_span(group.column(leaves[name])) for name in columns] for group in groups]
        ranged.plan(spans, _together(spans, whole))
        return ranged

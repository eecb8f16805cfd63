"""Streaming a fragment's rows in batches of bounded size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tallfit_service.data.dataset import File
from tallfit_service.data.file_rows import Decoded, FileRows
from tallfit_service.data.footers import leaves_of
from tallfit_service.data.fragments import Fragment
from tallfit_service.data.pruning import possible_groups
from tallfit_service.data.source import open_rows
from tallfit_service.design.expression import Expression
from tallfit_service.design.types import TEXTUAL, ColumnType, Kind
from tallfit_service.stats.batch import Origin

BATCH_BYTES = 6 << 20  # stays in the processor's last cache
_MIN_ROWS, _MAX_ROWS = 1 << 10, 1 << 17
_SHARED_ROWS = 10_000  # fewer are not worth handing to another thread
_ITEM_BYTES = 24  # of a list's item while it is encoded
_MANY_COLUMNS, _STREAMING_BYTES = 24, 5 << 19  # the second is what streaming holds of a column


@dataclass(frozen=True)
class Scan:
    """What to read from each fragment."""

    columns: Sequence[str]
    types: Mapping[str, ColumnType]
    where: Expression | None
    row_bytes: int  # of a row once encoded
    use_threads: bool = False  # for when there are fewer tasks than threads
    head_only: bool = False  # the caller will stop early

    @cached_property
    def textual(self) -> dict[str, bool]:
        """The columns of labels, and whether each holds lists of them."""
        kinds = {name: self.types[name].kind for name in self.columns}
        return {name: kind is Kind.LIST for name, kind in kinds.items() if kind in TEXTUAL}

    def batch_rows(self, row_bytes: int = 0) -> int:
        # With few columns, the fixed cost of a batch counts for more than the cache does.
        nbytes = BATCH_BYTES * (2 if len(self.columns) < _MANY_COLUMNS else 1)
        fitting = nbytes // max(self.row_bytes, row_bytes, 1)
        return min(max(fitting, _MIN_ROWS), _MAX_ROWS)


class Piece(NamedTuple):
    """Rows of a file that were decoded together. They may be more than a batch."""

    file: File
    first_row: int
    columns: pa.RecordBatch
    row_bytes: int  # at most

    def origin(self, start: int, count: int) -> Origin:
        return Origin(self.file.path, self.file.digest, self.first_row + start, count)

    def batches(self, scan: Scan) -> Iterator[FileRows]:
        decoded, rows = Decoded(self.columns, [self.file]), len(self.columns)
        for start in range(0, rows, step := scan.batch_rows(self.row_bytes)):
            yield FileRows(decoded, start, [self.origin(start, min(step, rows - start))])


def read(fragment: Fragment, scan: Scan) -> Iterator[Piece | int]:
    """Yield the rows, and the count of those in row groups that the filter lets us skip."""
    file = fragment.file
    with open_rows(file, fragment.upcoming) as source:
        chunks = _Chunks(source.metadata, fragment, scan)
        possible: Iterable[bool] = [True] * len(fragment.groups)
        if scan.where:
            possible = possible_groups(scan.where, scan.types, chunks.of, len(fragment.groups))
        columns, (coded, row_bytes) = chunks.leaves, chunks.text_plan()
        batch_rows = scan.batch_rows(row_bytes)
        by_columns = not scan.head_only and _columns_in_turn(fragment, len(columns), row_bytes)
        parquet = source.reader(coded, compress(chunks.by_group(), possible), by_columns)
        row = sum(file.group_rows[: fragment.groups.start])
        # Arrow cannot put lists from two row groups, with two dictionaries, in one batch.
        apart = by_columns or any(scan.textual.values())
        for wanted, groups in _stretches(fragment.groups, possible, apart):
            end = row + sum(file.group_rows[groups[0] : groups[-1] + 1])
            if wanted and end > row:
                batches: Iterable[pa.RecordBatch]
                # With dictionaries, a batch ends with its row group, and may be too small to share.
                threaded = scan.use_threads and not (
                    coded and end - row < _SHARED_ROWS * len(groups)
                )
                if by_columns:
                    batches = _decode_by_columns(parquet, groups, columns, threaded)
                elif end - row <= batch_rows and columns:
                    batches = parquet.read_row_groups(groups, columns, False).to_batches()
                else:
                    batches = parquet.iter_batches(batch_rows, groups, columns, threaded)
                if threaded and end - row > batch_rows:
                    batches = _one_ahead(batches)
                for batch in batches:
                    yield Piece(file, row, batch, row_bytes)
                    row += len(batch)
                if row != end:
                    raise OSError("its pages do not hold the rows that its footer counts")
                del batches, batch
            yield end - row  # even 0, so that the caller lets go of the last batch
            row = end


class _Chunks:
    """What a footer says of the columns and row groups that are to be read."""

    def __init__(self, metadata: pq.FileMetaData, fragment: Fragment, scan: Scan) -> None:
        self._metadata, self._fragment, self._scan = metadata, fragment, scan
        stored, leaves = fragment.file.stored, leaves_of(metadata)
        self._leaf_of = {name: leaves[stored[name]] for name in scan.columns if name in stored}
        self.leaves = list(dict.fromkeys(self._leaf_of.values()))

    @cached_property
    def _groups(self) -> list[pq.RowGroupMetaData]:
        return [self._metadata.row_group(group) for group in self._fragment.groups]

    def of(self, name: str) -> list[pq.ColumnChunkMetaData] | None:
        leaf = self._leaf_of.get(name)
        return None if leaf is None else [group.column(leaf) for group in self._groups]

    def by_group(self) -> Iterator[Sequence[pq.ColumnChunkMetaData]]:
        yield from zip(*filter(None, map(self.of, self._leaf_of)), strict=True)

    def text_plan(self) -> tuple[list[int], int]:
        """Return the leaves to read as dictionary codes, and the bytes that a row then takes."""
        coded, row_bytes = [], max(self._scan.row_bytes, 8 * len(self.leaves))
        for name, is_list in self._scan.textual.items():
            if found := self.of(name):
                if as_codes := _stays_coded(found):
                    coded.append(self._leaf_of[name])
                item_bytes = _ITEM_BYTES * is_list
                row_bytes += max(
                    (item_bytes * chunk.num_values + (not as_codes) * chunk.total_uncompressed_size)
                    // max(group.num_rows, 1)
                    for chunk, group in zip(found, self._groups, strict=True)
                )
        return coded, row_bytes


def _stretches(
    groups: range, possible: Iterable[bool], apart: bool
) -> Iterator[tuple[bool, list[int]]]:
    """Yield neighbouring row groups that are all wanted or all not; with `apart`, one by one."""
    if apart or len(groups) == 1:
        return zip(possible, ([group] for group in groups), strict=True)
    runs = groupby(zip(possible, groups, strict=True), lambda pair: pair[0])
    return ((wanted, [group for _, group in run]) for wanted, run in runs)


def _one_ahead(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Decode each batch while the one before it is used."""
    batches = iter(batches)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def _columns_in_turn(fragment: Fragment, columns: int, row_bytes: int) -> bool:
    """Say whether to decode each row group whole, a few columns at a time.

    Streaming holds a page, its decoded form and a dictionary for every column at once. For many
    columns of modest length that is more memory than the row group, and far more cache misses.
    """
    if columns < _MANY_COLUMNS:
        return False
    nbytes = row_bytes * max(fragment.file.group_rows[group] for group in fragment.groups)
    return 2 * BATCH_BYTES < nbytes <= _STREAMING_BYTES * columns


def _decode_by_columns(
    parquet: pq.ParquetReader, groups: list[int], columns: list[int], use_threads: bool
) -> list[pa.RecordBatch]:
    step, arrays, names = 4 * (pa.cpu_count() if use_threads else 1), [], []
    for start in range(0, len(columns), step):
        table = parquet.read_row_groups(groups, columns[start : start + step], use_threads)
        arrays += table.columns
        names += table.column_names
    return pa.Table.from_arrays(arrays, names).to_batches()


def _stays_coded(chunks: list[pq.ColumnChunkMetaData]) -> bool:
    """Say whether to read a text column as dictionary codes.

    Where the writer gave up on a dictionary, Arrow would build one that grows with the row group.
    Plain text takes at least four bytes a value, and writers give up at about a megabyte.
    """
    return all(
        chunk.physical_type == "BYTE_ARRAY"
        and any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        and chunk.total_uncompressed_size < 4 * chunk.num_values + (1 << 20)
        for chunk in chunks
    )

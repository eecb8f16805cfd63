"""Reading small files and row groups into one batch, which has a fixed cost of several of them."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tallfit_service.data.file_rows import Decoded, FileRows
from tallfit_service.data.fragments import Fragment
from tallfit_service.data.reader import Piece, Scan, read

_JOINED_BYTES = 2 << 20  # few enough that Arrow allocates from memory that is still in the cache


def in_runs(fragments: Sequence[Fragment], scan: Scan) -> Iterator[list[Fragment]]:
    """Yield each fragment by itself, but small ones together while they fit in a batch."""
    run: list[Fragment] = []
    room, batch_rows = 0, scan.batch_rows()
    for fragment in fragments:
        rows = fragment.rows
        is_small = 4 * rows <= batch_rows and not scan.head_only
        if run and not (is_small and rows <= room and fragment.file.stored == run[0].file.stored):
            yield run
            run = []
        if not run:
            room = batch_rows if is_small else -1
        run.append(fragment)
        room -= rows
    if run:
        yield run


def read_run(run: Sequence[Fragment], scan: Scan) -> Iterator[FileRows | int]:
    """Yield batches, and the count of rows in row groups that the filter lets us skip."""
    waiting: list[Piece] = []
    nbytes = 0
    for piece in (piece for fragment in run for piece in read(fragment, scan)):
        if isinstance(piece, int):
            if piece or not waiting:
                yield piece
            continue
        size = piece.row_bytes * len(piece.columns)
        if waiting and nbytes + size > _JOINED_BYTES:
            yield from _joined(waiting, scan)
            waiting, nbytes = [], 0
        if 2 * size > _JOINED_BYTES and not waiting:
            yield from piece.batches(scan)
        else:
            waiting.append(piece)
            nbytes += size
    yield from _joined(waiting, scan)


def _joined(pieces: list[Piece], scan: Scan) -> Iterable[FileRows]:
    parts = (rows for piece in pieces for rows in piece.batches(scan))
    if len(pieces) < 2:
        return parts
    try:
        columns = pa.concat_batches([piece.columns for piece in pieces])
    except pa.ArrowException:  # their types differ, or their labels outgrow the type of their codes
        return parts
    origins = [piece.origin(0, len(piece.columns)) for piece in pieces]
    return [FileRows(Decoded(columns, [piece.file for piece in pieces]), 0, origins, parts)]

"""A remote file that fetches the column chunks of a scan ahead of the decoder, in flat memory."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

type Span = tuple[int, int]  # start and stop
type Plan = Sequence[Sequence[Span]]  # each row group's chunks, in the order that they are read
type Fetch = Callable[[int, pa.Buffer], pa.Buffer]  # fills a buffer from a position

AHEAD_BYTES = 32 << 20  # asked for, and not yet begun by the decoder
HELD_BYTES = 48 << 20  # being decoded
_SPARE_BYTES = 64 << 20  # for blocks that a batch over many short row groups has begun
_MIN_BLOCK, _MAX_BLOCK = 128 << 10, 13 << 20  # a request costs as much as 2 MB of its reply
_GAP = 32 << 10  # unwanted bytes that cost less than another request
POOL = ThreadPoolExecutor(32, thread_name_prefix="fetch")


def total_bytes(spans: Sequence[Span]) -> int:
    return sum(stop - start for start, stop in spans)


@dataclass(eq=False)
class _Block:
    start: int
    stop: int
    unread: int  # of the wanted bytes in it
    turn: tuple[int, float]  # the row group, and how far into it the decoder will need this
    data: Future[pa.Buffer] | None = None


class RangedFile:
    """What `pa.PythonFile` needs. Bytes that were not planned are fetched when they are read."""

    closed = False

    def __init__(self, fetch: Fetch, size: int, tail: pa.Buffer) -> None:
        self._fetch, self._size, self._tail, self._position = fetch, size, tail, 0
        self._blocks: list[_Block] = []  # by position
        self._waiting: deque[_Block] = deque()  # by turn
        self._ahead: set[_Block] = set()
        self._begun: dict[_Block, None] = {}  # oldest first
        self._ahead_bytes = self._begun_bytes = self._begun_limit = 0
        self._all_asked: Callable[[], None] | None = None
        self.failure: Exception | None = None  # Arrow may turn it into one of its own

    def plan(
        self, groups: Plan, together: bool, all_asked: Callable[[], None] | None = None
    ) -> None:
        """Start on the chunks of some row groups: read whole and in turn, or a group's together.

        What an earlier plan asked for is kept, where this one needs it too.
        """
        if together:  # a block of every column is held at once
            columns = max(map(len, groups))
            size = min(max(HELD_BYTES // columns, _MIN_BLOCK), _MAX_BLOCK)
            self._begun_limit = _SPARE_BYTES + 2 * size * columns
        else:
            size = _MAX_BLOCK
            self._begun_limit = _SPARE_BYTES + 2 * max(map(total_bytes, groups), default=0)
        asked = {(block.start, block.stop): block.data for block in self._ahead}
        self._blocks, self._ahead, self._ahead_bytes, self._all_asked = [], set(), 0, all_asked
        head = self._size - len(self._tail)
        for first, end, group, column in sorted(
            (*span, group, column)
            for group, spans in enumerate(groups)
            for column, span in enumerate(spans)
        ):
            reached = self._blocks[-1].stop if self._blocks else 0
            for start in range(max(first, reached), min(end, head), size):
                stop = min(start + size, end, head)
                turn = (start - first) / (end - first) if together else column
                self._add(_Block(start, stop, stop - start, (group, turn)), size)
        self._waiting = deque(sorted(self._blocks, key=lambda block: block.turn))
        for block in self._blocks if asked else ():
            if data := asked.get((block.start, block.stop)):
                self._request(block, data)
        self._look_ahead()

    def _add(self, block: _Block, size: int) -> None:
        last = self._blocks[-1] if self._blocks else None
        if last and block.start - last.stop <= _GAP and block.stop - last.start <= size:
            last.stop, last.unread = block.stop, last.unread + block.unread
            last.turn = min(last.turn, block.turn)
        else:
            self._blocks.append(block)

    def _look_ahead(self) -> None:
        while self._waiting and self._ahead_bytes < AHEAD_BYTES:
            self._request(self._waiting.popleft())
        if not self._waiting and (all_asked := self._all_asked):
            self._all_asked = None
            all_asked()

    def _request(self, block: _Block, data: Future[pa.Buffer] | None = None) -> None:
        if block.data is None and block.unread > 0:
            # Allocated here, or the heap of each fetching thread would keep a few blocks' worth.
            size = block.stop - block.start
            block.data = data or POOL.submit(self._fetch, block.start, pa.allocate_buffer(size))
            self._ahead.add(block)
            self._ahead_bytes += size

    def read_buffer(self, count: int) -> pa.Buffer:
        stop, pieces = min(self._position + count, self._size), []
        try:
            while self._position < stop:
                pieces.append(self._piece(self._position, stop))
                self._position += len(pieces[-1])
        except Exception as error:
            self.failure = error
            raise
        return pieces[0] if len(pieces) == 1 else pa.py_buffer(b"".join(pieces))

    read = read_buffer

    def _piece(self, start: int, stop: int) -> pa.Buffer:
        """Return the bytes from `start`, as far towards `stop` as one request goes."""
        if start >= (head := self._size - len(self._tail)):
            return self._tail[start - head : stop - head]
        index = bisect_right(self._blocks, start, key=lambda block: block.start) - 1
        if index < 0 or start >= (block := self._blocks[index]).stop or block.unread <= 0:
            return self._fetch(start, pa.allocate_buffer(min(stop, head) - start))
        self._request(block)
        assert block.data
        data = block.data
        if block in self._ahead:
            self._begin(block)
        piece = data.result()[start - block.start : stop - block.start]
        block.unread -= len(piece)
        if block.unread <= 0:
            self._drop(block)
        return piece

    def _begin(self, block: _Block) -> None:
        size = block.stop - block.start
        self._ahead.remove(block)
        self._ahead_bytes -= size
        while self._begun_bytes > self._begun_limit:  # the decoder left some blocks unfinished
            self._drop(next(iter(self._begun)))
        self._begun[block] = None
        self._begun_bytes += size
        self._look_ahead()

    def _drop(self, block: _Block) -> None:
        del self._begun[block]
        self._begun_bytes -= block.stop - block.start
        block.data, block.unread = None, 0

    def seek(self, offset: int, whence: int = 0) -> None:
        self._position = offset + (0, self._position, self._size)[whence]

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self.closed = True
        for block in self._blocks:
            if block.data:
                block.data.cancel()
                block.data = None

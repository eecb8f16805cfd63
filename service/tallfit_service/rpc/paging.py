"""Keeps replies under the 4 MiB that a client with default settings accepts."""

from collections.abc import Callable, Iterator
from typing import Protocol

from google.protobuf.message import Message

from tallfit_service.errors import InvalidArgument

TARGET_BYTES = 1 << 20
LIMIT_BYTES = 4 << 20
DEFAULT_PAGE, MAX_PAGE = 100, 1000


class ListRequest(Protocol):
    page_size: int
    page_token: str


def page[T, M: Message](
    request: ListRequest,
    fetch: Callable[[int], list[T]],
    encode: Callable[[T], M],
    key: Callable[[T], object],
) -> tuple[list[M], str]:
    """Return a page, cut short if it grows large, and the token of the next."""
    if request.page_size < 0:
        raise InvalidArgument("A page size cannot be negative.", "BAD_PAGE", "page_size")
    size = min(request.page_size or DEFAULT_PAGE, MAX_PAGE)
    items, used = fetch(size + 1), 0
    messages: list[M] = []
    for item in items:
        if len(messages) == size or used > TARGET_BYTES:
            return messages, str(key(items[len(messages) - 1]))
        messages.append(encode(item))
        used += messages[-1].ByteSize()
    return messages, ""


def numeric_token(request: ListRequest) -> int | None:
    token = request.page_token
    if token and not (token.isdecimal() and len(token) < 19):
        raise InvalidArgument("This is not a token of this list.", "BAD_PAGE", "page_token")
    return int(token) if token else None


def pieces[M: Message](start: int, stop: int, encode: Callable[[int, int], M]) -> Iterator[M]:
    """Encode a range of items as one message, or as several if one would be too large."""
    message = encode(start, stop)
    size = message.ByteSize()
    if size <= 2 * TARGET_BYTES or stop - start <= 1:
        yield message
        return
    step = max(1, (stop - start) * TARGET_BYTES // size)
    for first in range(start, stop, step):
        yield from pieces(first, min(first + step, stop), encode)

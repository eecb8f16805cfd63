"""Keeping one broken TLS connection from breaking the others on its thread.

After a failed write, Python leaves the error in OpenSSL's queue. The next read that would block, on
any connection of that event loop, then raises it: https://github.com/python/cpython/issues/148594
"""

import socket
import ssl
from contextlib import suppress

_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def isolate_tls_errors() -> None:
    """Empty the queue whenever a connection is closed, as Tornado closes each one that fails."""
    ssl.SSLSocket.close = _close  # type: ignore[assignment, method-assign]


def _close(self: ssl.SSLSocket) -> None:
    socket.socket.close(self)
    with suppress(ssl.SSLError):
        _SPARE.set_ciphers("none such")  # Python empties the queue when it reports this

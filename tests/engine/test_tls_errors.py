"""A connection that breaks leaves the others on its thread alone."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tallfit_service.engine.tls_errors import isolate_tls_errors


def connected():
    authority = trustme.CA()
    serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(calling)
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(serving.wrap_socket, far, server_side=True)
        return calling.wrap_socket(near, server_hostname="localhost"), server.result()


def test_a_healthy_connection_still_waits_after_another_breaks():
    isolate_tls_errors()
    (healthy, peer), (broken, gone) = connected(), connected()
    with healthy, peer:
        peer.send(b"?")
        assert healthy.recv(1) == b"?"  # and the handshake's last messages, which empty the queue
        gone.close()
        with broken, pytest.raises(OSError):
            broken.send(b"lost")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
        peer.send(b"!")
        assert healthy.recv(1) == b"!"

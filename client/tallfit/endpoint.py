"""Where a server is, and how to prove who we are to it."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Any

import grpc

from tallfit import errors

type File = str | os.PathLike[str]

OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.min_reconnect_backoff_ms", 8000),  # despite its name, the time allowed for connecting
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),  # a connection for each client, as servers balance those
]


class Endpoint:
    """Uses TLS if given `ca` or `cert`, and whenever a token would otherwise leave the machine.

    Each of `token`, `ca`, `cert` and `key` defaults to its variable, such as TALLFIT_TOKEN.
    """

    def __init__(
        self,
        address: str,
        token: str | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        if not isinstance(address, str):
            message = f'The address must be "host:port" or "unix:path", not {address!r}.'
            raise errors.InvalidArgument(message, "BAD_OPTION", "address")
        self.address, self._local = address, is_loopback(address)
        token = _given("token", token).strip()
        if not re.fullmatch(r"[!-~]*", token):
            message = "A token is printable ASCII, without spaces."
            raise errors.InvalidArgument(message, "BAD_TOKEN", "token")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        authority, chain, private = _pem("ca", ca), _pem("cert", cert), _pem("key", key)
        if bool(chain) != bool(private):
            raise errors.InvalidArgument("Give both cert and key, or neither.", "BAD_TLS", "key")
        self._credentials = None
        if authority or chain or (token and not self._local):
            self._credentials = grpc.ssl_channel_credentials(authority, private, chain)

    @classmethod
    def private(cls, address: str) -> Endpoint:
        """An embedded service, which takes no credentials from the environment."""
        return cls(address, "", "", "", "")

    def channel(self) -> grpc.Channel:
        """Pass `metadata` to each call."""
        # A proxy would carry a token meant for loopback off the machine.
        options = [*OPTIONS, ("grpc.enable_http_proxy", int(not self._local))]
        if not self.address.startswith("unix:"):  # so that a call to a server that vanished fails
            options.append(("grpc.keepalive_time_ms", 30_000))
        if self._credentials:
            return grpc.secure_channel(self.address, self._credentials, options)
        return grpc.insecure_channel(self.address, options)

    def translate(self, error: Any) -> errors.TallfitError:
        """Turn a grpc.RpcError into ours."""
        from google.rpc import error_details_pb2, status_pb2

        info, code, text = error_details_pb2.ErrorInfo(), error.code(), error.details() or ""
        for key, value in error.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                for detail in status_pb2.Status.FromString(value).details:
                    detail.Unpack(info)  # does nothing for another type
        if info.reason or code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            field = info.metadata.get("field", "")
            return errors.from_code(code.value[0], text, info.reason, field)
        message = f"Cannot reach a tallfit server at {self.address}: {text}{self._hint(text)}"
        sent = not text.startswith(("failed to connect", "errors resolving"))
        return errors.Unavailable(message, "CONNECTION_LOST" if sent else "NOT_CONNECTED")

    def _hint(self, text: str) -> str:
        if not re.search("handshake|ssl|socket closed|reset by peer|end of tcp", text, re.I):
            return ""
        if self._credentials:
            return ". Check that it serves TLS, that `ca` issued its certificate, and `cert`."
        return ". If it serves TLS, give `ca`."


def is_loopback(address: str) -> bool:
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    host = re.sub(r":\d+$", "", address.removeprefix("dns:///"))
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _given(name: str, value: File | None) -> str:
    return os.environ.get(f"TALLFIT_{name.upper()}", "") if value is None else os.fspath(value)


def _pem(name: str, file: File | None) -> bytes | None:
    if not (path := _given(name, file)):
        return None
    if "-----BEGIN" in path:  # never repeated in a message, as it may be a key
        raise errors.InvalidArgument(f"Give {name} as the path of a file.", "BAD_TLS", name)
    try:
        text = Path(path).expanduser().read_bytes()
    except OSError as error:
        message = f"Cannot read the {name} file {path}: {error.strerror}."
        raise errors.InvalidArgument(message, "BAD_TLS", name) from None
    if b"-----BEGIN" not in text:
        raise errors.InvalidArgument(f"The {name} file {path} is not PEM.", "BAD_TLS", name)
    return text

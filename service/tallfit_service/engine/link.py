"""How a process reaches the rest of a Dask cluster.

Whoever can reach a Dask port can run code as its owner, so beyond loopback it needs mutual TLS.
"""

import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tallfit_service.errors import InvalidArgument

_TLS_SETTINGS = "dask_tls_ca, dask_tls_cert and dask_tls_key"


@dataclass(frozen=True)
class Tls:
    ca: str
    cert: str
    key: str

    @classmethod
    def of(cls, *files: Path | None) -> Tls | None:
        """Take the authority, the certificate and its key, or none of them."""
        if not any(files):
            return None
        if not all(files):
            raise _refusal(f"Give all of {_TLS_SETTINGS}, or none.")
        tls = cls(*map(str, files))
        try:
            context = ssl.create_default_context(cafile=tls.ca)
            context.load_cert_chain(tls.cert, tls.key, password="")
        except OSError as error:
            message = f"Cannot load {tls.ca}, {tls.cert} and {tls.key} for Dask's TLS: {error}."
            raise _refusal(message) from None
        return tls


@dataclass(frozen=True)
class Link:
    """A Dask port, and this process's identity there."""

    host: str
    port: int
    tls: Tls | None

    def __post_init__(self) -> None:
        if not (self.tls or is_loopback(self.host)):
            raise _refusal(
                f"{self.host} is not loopback, and whoever reaches a Dask port can run code "
                f"there. Give {_TLS_SETTINGS}."
            )

    @classmethod
    def of(
        cls,
        address: str | None,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
    ) -> Link | None:
        return cls.parse(address, Tls.of(ca, cert, key)) if address else None

    @classmethod
    def parse(cls, address: str, tls: Tls | None) -> Link:
        scheme, _, rest = address.rpartition("://")
        link = cls(*host_and_port(rest), tls)
        if scheme not in ("", link.scheme):
            given = "with" if tls else "without"
            raise _refusal(f"Write {link.address} rather than {address}, {given} {_TLS_SETTINGS}.")
        return link

    @property
    def scheme(self) -> str:
        return "tls" if self.tls else "tcp"

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    def security(self, role: str) -> dict[str, str]:
        """Return the arguments of Dask's Security for a client, a scheduler or a worker."""
        if not (tls := self.tls):
            return {}
        return {"tls_ca_file": tls.ca, f"tls_{role}_cert": tls.cert, f"tls_{role}_key": tls.key}


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise _refusal(f"{address!r} is not an address; give HOST:PORT.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _refusal(message: str) -> InvalidArgument:
    return InvalidArgument(message, "BAD_SETTING")

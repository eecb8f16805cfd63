"""The server's settings. Each is read from the environment, as TALLFIT_ and its name."""

import ipaddress
import os
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ByteSize, Field, ValidationError, field_validator

from tallfit_service.errors import InvalidArgument


class Settings(BaseModel, frozen=True):
    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("tallfit"))
    listen: str = "127.0.0.1:50051"  # or unix:PATH; port 0 takes any free one
    scheduler: str | None = None  # of a Dask cluster to use instead of the embedded one
    workers: int | None = Field(None, gt=0)  # of the embedded cluster
    memory_budget: ByteSize | None = Field(None, gt=0)
    model_cache: ByteSize = ByteSize(2 << 30)
    running_jobs: int = Field(4, gt=0)
    lease_seconds: float = Field(10, gt=0)

    @classmethod
    def from_environment(cls) -> "Settings":
        values = {name: os.environ.get(f"TALLFIT_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in values.items() if value})
        except ValidationError as error:
            fault = error.errors()[0]
            name, why = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            message = f"Bad setting {name}={fault['input']}: {why}."
            raise InvalidArgument(message, "BAD_SETTING", name) from None

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("listen")
    @classmethod
    def _local(cls, address: str) -> str:
        if address.startswith("unix:"):
            return address
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise ValueError("give HOST:PORT or unix:PATH")
        if not _is_loopback(host):
            raise ValueError("the server has no authentication, so it listens only on loopback")
        return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"

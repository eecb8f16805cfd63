"""A model as one file: a preamble, a JSON manifest, the arrays' bytes, and a SHA-256 of all that.

Numbers are little-endian, and each part is padded with zeros to a multiple of eight bytes.
"""

import hashlib
import json
import mmap
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from pydantic import ValidationError

from tallfit_service.errors import InvalidArgument, ResourceExhausted, TallfitError
from tallfit_service.model import header as schema
from tallfit_service.model.artifact import FORMAT_VERSION, Artifact
from tallfit_service.model.packing import (
    arrays_in,
    bytes_of,
    layout_of,
    padded,
    padding,
    parse_json,
)
from tallfit_service.model.soundness import check

MAGIC = b"\x89TALLFIT"
# The magic, the format's version, the manifest's size and the file's.
PREAMBLE = struct.Struct("<8sQQQ")
MAX_FILE_BYTES = 4 << 30
MAX_MANIFEST_BYTES = 64 << 20
CHUNK_BYTES = 1 << 20
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Archive:
    name: str
    spec: dict[str, Any]  # the request that fitted it
    artifact: Artifact


def write(archive: Archive) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for piece in _pieces(archive):
        digest.update(piece)
        for start in range(0, len(piece), CHUNK_BYTES):
            yield bytes(piece[start : start + CHUNK_BYTES])
    yield digest.digest()


def _pieces(archive: Archive) -> Iterator[bytes | memoryview]:
    arrays = archive.artifact.arrays
    fields = {"name": archive.name, "spec": archive.spec, "header": archive.artifact.header}
    manifest = json.dumps(fields | {"arrays": layout_of(arrays)}).encode()
    sizes = [len(manifest), *(array.nbytes for array in arrays.values())]
    total = PREAMBLE.size + sum(map(padded, sizes)) + _DIGEST_BYTES
    _check_sizes(len(manifest), total)
    yield PREAMBLE.pack(MAGIC, FORMAT_VERSION, len(manifest), total) + manifest + padding(sizes[0])
    yield from bytes_of(arrays.values())


def read(chunks: Iterable[bytes]) -> Archive:
    """Return a model that is safe to use, whoever wrote the file. Its arrays stay on disk."""
    try:
        with tempfile.TemporaryFile() as file:
            manifest_bytes = _receive(iter(chunks), file)
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    except OSError as error:
        message = f"The server cannot hold the model's file: {error.strerror}."
        raise ResourceExhausted(message, "NO_SPACE") from None
    content = data[:-_DIGEST_BYTES]
    if hashlib.sha256(content.data).digest() != data[-_DIGEST_BYTES:].tobytes():
        raise _damaged("its checksum does not match")
    with refusing():
        end = PREAMBLE.size + manifest_bytes
        manifest = parse_json(content[PREAMBLE.size : end].tobytes())
        schema.Manifest.model_validate(manifest)
        arrays = arrays_in(content[padded(end) :], manifest["arrays"])
        check(artifact := Artifact(manifest["header"], arrays))
    return Archive(manifest["name"], manifest["spec"], artifact)


def _receive(chunks: Iterator[bytes], file: IO[bytes]) -> int:
    """Refuse from the first bytes what they rule out, and return the manifest's size."""
    start = b""
    while len(start) < PREAMBLE.size and (chunk := next(chunks, None)) is not None:
        start += chunk
    if not start.startswith(MAGIC):
        raise InvalidArgument("The file is not an exported tallfit model.", "NOT_A_MODEL", "data")
    if len(start) < PREAMBLE.size:
        raise _damaged("it is cut short")
    _, version, manifest_bytes, total = PREAMBLE.unpack_from(start)
    if version != FORMAT_VERSION:
        advice = "Upgrade the server." if version > FORMAT_VERSION else "Fit the model again."
        message = f"The file is in format {version}, and this server reads {FORMAT_VERSION}."
        raise InvalidArgument(f"{message} {advice}", "MODEL_FORMAT", "data")
    _check_sizes(manifest_bytes, total)
    size = file.write(start)
    while size <= total and (chunk := next(chunks, None)) is not None:
        size += file.write(chunk)
    if size != total:
        raise _damaged("it is cut short" if size < total else "it goes on past its end")
    file.flush()
    return int(manifest_bytes)


def _check_sizes(manifest_bytes: int, total: int) -> None:
    if total > MAX_FILE_BYTES or manifest_bytes > MAX_MANIFEST_BYTES:
        message = (
            f"A model's file may hold {MAX_FILE_BYTES >> 30} GiB, of which its header may be "
            f"{MAX_MANIFEST_BYTES >> 20} MiB. This one has {total:,} and {manifest_bytes:,} bytes."
        )
        raise ResourceExhausted(message, "MODEL_TOO_LARGE", "data")


@contextmanager
def refusing() -> Iterator[None]:
    """Within the block, whatever goes wrong is the fault of the file."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(f"{'/'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except (TallfitError, ValueError) as error:
        raise _damaged(str(error).rstrip(".")) from None
    except Exception as error:
        raise _damaged(f"its parts do not fit together ({error!r})") from None


def _damaged(why: str) -> InvalidArgument:
    why = why[:300].encode(errors="backslashreplace").decode()
    return InvalidArgument(f"The model's file is damaged: {why}.", "MODEL_DAMAGED", "data")

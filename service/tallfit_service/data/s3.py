"""Storage on S3, or on anything that speaks its protocol."""

import datetime
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import IO, TYPE_CHECKING, Any

import botocore.session
import pyarrow as pa
from botocore.exceptions import BotoCoreError, ClientError
from obstore import exceptions
from obstore.store import S3Store

from tallfit_service.data.roots import S3, normal
from tallfit_service.data.storage import Changed, Entry, Keep, Stamp, Storage, everything
from tallfit_service.errors import Unavailable

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import RetryConfig, S3Credential

PAGE = 1000  # the most keys that S3 lists or deletes in one request
RETRY_SECONDS = 10
_REQUESTS = 32  # at once, for listings and footers
_RETRIES: RetryConfig = {  # a longer absence fails the attempt, and the job is tried again
    "max_retries": 20,
    "retry_timeout": datetime.timedelta(seconds=RETRY_SECONDS),
    "backoff": {"max_backoff": datetime.timedelta(seconds=2)},
}
_CREDENTIAL_LIFE = datetime.timedelta(minutes=9)  # botocore's have at least ten minutes left
_PIECE_BYTES = 128 << 10
_SPOOL_BYTES = 16 << 20


class S3Storage(Storage):
    def stat(self, path: str) -> Entry | None:
        store, key = self._locate(path)
        with suppress(FileNotFoundError):
            return _entry(path, _request(path, store.head, key)) if key else None
        return None

    def is_folder(self, path: str) -> bool:
        return next(self._objects(path), None) is not None

    def children(self, folder: str, keep: Keep = everything) -> tuple[list[str], list[Entry]]:
        store, key = self._locate(folder)
        found = _request(folder, lambda: store.list_with_delimiter(key))
        top = _bucket_of(folder)
        folders = [f"{top}/{prefix}" for prefix in found["common_prefixes"]]
        files = [_entry(f"{top}/{m['path']}", m) for m in found["objects"] if m["path"] != key]
        return (
            [path for path in folders if keep(folder, os.path.basename(path))],
            [file for file in files if keep(folder, os.path.basename(file.path))],
        )

    def walk(self, folder: str, keep: Keep = everything) -> Iterator[Entry]:
        folder = normal(folder)

        def is_kept(path: str) -> bool:
            above, _, name = path.rpartition("/")
            return path == folder or (is_open(above) and keep(above, name))

        is_open = cache(is_kept)
        return (e for e in self._objects(folder) if e.path != folder and is_kept(e.path))

    def read(self, path: str) -> bytes:
        store, key = self._locate(path)
        return _request(path, lambda: bytes(store.get(key).bytes()))

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[IO[bytes]]:
        store, key = self._locate(path)
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            yield spool
            spool.seek(0)
            mode: Any = "overwrite" if overwrite else "create"
            _request(path, partial(store.put, key, spool, mode=mode, max_concurrency=4))

    def rename(self, source: str, target: str) -> None:
        source, target = normal(source), normal(target)

        def move(path: str) -> None:
            store, key = self._locate(path)
            _request(path, store.rename, key, self._locate(target + path[len(source) :])[1])

        if _bucket_of(source) != _bucket_of(target):
            raise OSError("it cannot be moved to another bucket")
        list(self.map(move, [entry.path for entry in self.walk(source)] or [source]))

    def delete(self, path: str) -> None:
        store, key = self._locate(path)
        keys = [self._locate(entry.path)[1] for entry in self.walk(path)]
        _request(path, store.delete, [*keys, key] if key else keys)

    def map[T, U](self, function: Callable[[T], U], items: Sequence[T]) -> Iterable[U]:
        with ThreadPoolExecutor(_REQUESTS, thread_name_prefix="s3") as pool:
            return list(pool.map(function, items))

    def _locate(self, path: str) -> tuple[S3Store, str]:
        bucket, _, key = self.area.resolve(path).removeprefix(S3).partition("/")
        return _request(path, _store, bucket), key

    def _objects(self, folder: str) -> Iterator[Entry]:
        store, key = self._locate(folder)
        pages, top = store.list(key, chunk_size=PAGE), _bucket_of(folder)
        while page := _request(folder, next, pages, None):
            yield from (_entry(f"{top}/{meta['path']}", meta) for meta in page)


def fetch(path: str, stamp: Stamp, start: int, into: pa.Buffer) -> pa.Buffer:
    """Fill a buffer with bytes of the version that was listed, and never of another."""
    bucket, _, key = path.removeprefix(S3).partition("/")
    options: Any = {"if_match": stamp.version, "range": (start, start + len(into))}

    def get() -> pa.Buffer:
        reply = _store(bucket).get(key, options=options)
        if _entry(path, reply.meta).stamp != stamp:  # not every server honours If-Match
            raise Changed("changed")
        writer = pa.FixedSizeBufferWriter(into)
        for piece in reply.stream(_PIECE_BYTES):
            writer.write(piece)
        if writer.tell() != len(into):
            raise OSError("the reply was cut short")
        return into

    try:
        return _request(path, get)
    except FileNotFoundError:
        raise Changed("was deleted") from None


def _bucket_of(path: str) -> str:
    return S3 + path.removeprefix(S3).partition("/")[0]


def _entry(path: str, meta: ObjectMeta) -> Entry:
    modified = meta["last_modified"].timestamp()
    tag = (meta["e_tag"] or "").strip('"')  # some servers quote it in replies but not in listings
    return Entry(path, Stamp(meta["size"], f'"{tag}"'), modified)


def _request[T](path: str, call: Callable[..., T], *arguments: Any) -> T:
    """Make a call, and tell its failure in our own words: S3's may quote a key or a token."""
    failure: Exception
    try:
        return call(*arguments)
    except exceptions.PreconditionError:
        failure = Changed("changed")
    except exceptions.AlreadyExistsError:
        failure = FileExistsError("it exists")
    except FileNotFoundError:
        failure = FileNotFoundError("it does not exist")
    except (BotoCoreError, ClientError) as error:
        message = f"Cannot get credentials for S3: {type(error).__name__}."
        failure = Unavailable(message, "S3_UNAVAILABLE")
    except (exceptions.BaseError, OSError) as error:
        failure = failure_of(path, str(error))
    raise failure  # out here, it does not carry the original as its context


def failure_of(path: str, text: str) -> Exception:
    """object_store tells most failures apart only in its text."""
    status = re.search(r"status code: (\d{3}) ([\w ]+)", text)
    code = re.search(r"<Code>(\w+)</Code>", text)
    answer = code[1] if code else status[2].strip() if status else "no reply"
    if "InvalidPath" in text or "Error parsing Path" in text:
        return OSError("it holds a key with an empty part, '.', '..' or a control character")
    if "redirect without LOCATION" in text:
        return OSError("its bucket is in another region; set AWS_REGION")
    if status and status[1] < "500" and status[1] not in ("408", "429"):
        kind = PermissionError if status[1] in ("401", "403") else OSError
        return kind(f"S3 answered {answer}")
    return Unavailable(f"S3 is unavailable ({answer}) for {path}.", "S3_UNAVAILABLE")


def settings() -> dict[str, Any]:
    """Return this process's region, endpoint and current keys, as object_store names them."""
    return _request(S3, _settings)


def _settings() -> dict[str, Any]:
    session = _session()
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    found = {"region": region, "endpoint": endpoint}
    if credentials := session.get_credentials():
        keys = credentials.get_frozen_credentials()
        found |= {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
        }
    else:
        found["skip_signature"] = "true"
    return {name: value for name, value in found.items() if value}


@cache
def _session() -> botocore.session.Session:
    """botocore knows every source of credentials, and heeds AWS_EC2_METADATA_DISABLED."""
    return botocore.session.get_session()


def _credential() -> S3Credential:
    keys = _session().get_credentials().get_frozen_credentials()
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": datetime.datetime.now(datetime.UTC) + _CREDENTIAL_LIFE,
    }


@cache
def _store(bucket: str) -> S3Store:
    found = _settings()
    config: Any = {
        name: found[name] for name in {"region", "endpoint", "skip_signature"} & {*found}
    }
    return S3Store(
        bucket,
        config=config,
        client_options={"allow_http": True},  # only an endpoint that says http:// uses it
        retry_config=_RETRIES,
        credential_provider=None if "skip_signature" in config else _credential,
    )

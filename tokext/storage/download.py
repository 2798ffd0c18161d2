"""Large HTTP downloads that resume where they stopped, and appear whole or not at all."""

import glob
import gzip
import logging
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import fsspec
from aiohttp import ClientError, ClientPayloadError, ClientResponse, ClientResponseError, ClientTimeout
from filelock import FileLock
from fsspec.callbacks import TqdmCallback

from tokext.errors import TokextError
from tokext.storage.digests import json_digest
from tokext.storage.disk import require_space
from tokext.storage.retries import TRANSIENT_STATUSES, retrying
from tokext.storage.staging import staging_beside
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_CLIENT = {"timeout": ClientTimeout(connect=60, sock_read=60), "trust_env": True, "auto_decompress": False}


@dataclass(frozen=True)
class RemoteFile:
    """A file at an HTTP URL, as the server described it."""

    url: str
    size: int | None
    etag: str | None
    modified: str | None

    @classmethod
    def at(cls, url: str) -> Self:
        """The file that `url` serves now."""
        info = _request(url, lambda http: http.info(url))
        return cls(url, info["size"], info.get("ETag"), info.get("Last-Modified"))

    @property
    def version(self) -> str:
        """A digest that changes with the file, as far as the server tells. With an ETag, a new signature keeps it."""
        return json_digest([redact(self.url) if self.etag else self.url, self.size, self.etag or self.modified])[:16]

    def save(self, target: Path, check: Callable[[Path], None]) -> None:
        """Write the file to `target`, unpacked if it is gzipped, unless `check` raises at the result."""
        with staging_beside(target) as staging, FileLock(target.with_name(f".{target.name}.lock")):
            if target.exists():  # another process had the lock first
                return
            part = target.with_name(f".{target.name}.{self.version}.part")
            for other in set(target.parent.glob(f".{glob.escape(target.name)}.*.part")) - {part}:
                other.unlink()
            part.touch()
            require_space([(part.parent, max((self.size or 0) - part.stat().st_size, 0), "the download")])
            logger.info("Downloading %s.", redact(self.url))
            _request(self.url, lambda http: self._append_rest(http, part))
            whole = self._unpack(part.replace(staging / "download"), staging / "unpacked")
            check(whole)
            whole.replace(target)

    def _append_rest(self, http: Any, part: Path) -> None:
        # Only a server that names the file's version can show that the rest belongs with the start.
        done = part.stat().st_size if self.etag or self.modified else 0
        if done == self.size:
            return
        # Offsets must count the file's own bytes, not those of a compressed transfer.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
        progress = TqdmCallback({"unit": "B", "unit_scale": True, "disable": None, "leave": False})

        async def on_headers(response: ClientResponse) -> None:
            response.raise_for_status()
            if (self.etag or self.modified) != response.headers.get("ETag" if self.etag else "Last-Modified"):
                raise _failed(self.url, "it changed on the server")
            if response.status != HTTPStatus.PARTIAL_CONTENT:
                file.truncate(0)

        with part.open("ab") as file, progress:
            http.get_file(self.url, file, headers=headers, callback=progress, raise_for_status=on_headers)
        if self.size not in (None, part.stat().st_size):
            raise ClientPayloadError

    def _unpack(self, packed: Path, unpacked: Path) -> Path:
        with packed.open("rb") as file:
            if file.read(2) != b"\x1f\x8b":  # a signed URL needn't end in `.gz`
                return packed
        try:
            with gzip.open(packed) as source, unpacked.open("wb") as copy:
                shutil.copyfileobj(source, copy, 2**20)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise _failed(self.url, "its gzip data is damaged") from None
        return unpacked


def _request(url: str, action: Callable[[Any], Any]) -> Any:
    """The result of `action` on fsspec's HTTP file system, tried again if the connection breaks."""
    http = fsspec.filesystem("http", client_kwargs=_CLIENT, encoded="%" in url)  # quoting anew breaks a signature
    try:
        return retrying(redact(url), _is_transient)(action, http)
    except (ClientError, FileNotFoundError, TimeoutError) as error:
        # Only the status or the type: the messages quote the URL's query, which may be a signature.
        cause = _http_cause(error)
        reason = f"HTTP {cause.status}" if isinstance(cause, ClientResponseError) else type(cause).__name__
        raise _failed(url, reason) from None


def _http_cause(error: BaseException) -> BaseException:
    return error.__cause__ or error if isinstance(error, FileNotFoundError) else error  # fsspec's `info` wraps all


def _is_transient(error: BaseException) -> bool:
    if isinstance(error := _http_cause(error), ClientResponseError):
        return error.status in TRANSIENT_STATUSES
    return isinstance(error, ClientError | TimeoutError)


def _failed(url: str, reason: str) -> TokextError:
    return TokextError(
        "download_failed",
        f"can't download {redact(url)} ({reason})",
        "Check the URL and the network, and run again: a partial download is resumed.",
    )

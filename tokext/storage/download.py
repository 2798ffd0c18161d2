"""Large HTTP downloads that resume where they stopped, and appear whole or not at all."""

import fcntl
import glob
import gzip
import logging
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import requests
from tqdm import tqdm
from urllib3.exceptions import HTTPError

from tokext.errors import TokextError
from tokext.storage.digests import json_digest
from tokext.storage.disk import require_space
from tokext.storage.staging import staging_beside
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_ATTEMPTS = 4
_TIMEOUT_SEC = 60
_BLOCK_BYTES = 2**16
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int | None
    etag: str | None
    modified: str | None

    @classmethod
    def at(cls, url: str) -> Self:
        # Not HEAD, which a URL that was signed for GET refuses.
        with _network_errors(url), _get(url, {}) as response:
            return cls._described_by(url, response)

    @classmethod
    def _described_by(cls, url: str, response: requests.Response) -> Self:
        headers = response.headers
        # A partial response gives the whole size last in `bytes 100-199/200`.
        size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
        return cls(url, int(size) if size.isdigit() else None, headers.get("ETag"), headers.get("Last-Modified"))

    @property
    def version(self) -> str:
        """Changes with the file, as far as the server tells. With an ETag, a new signature doesn't change it."""
        return json_digest([redact(self.url) if self.etag else self.url, self.size, self.etag or self.modified])[:16]

    def save(self, target: Path, check: Callable[[Path], None]) -> None:
        """Write the file to `target`, unpacked if it is gzipped, unless `check` raises at the result."""
        with staging_beside(target) as staging, _exclusive(target):
            if target.exists():  # another process had the lock first
                return
            part = target.with_name(f".{target.name}.{self.version}.part")
            for other in set(target.parent.glob(f".{glob.escape(target.name)}.*.part")) - {part}:
                other.unlink()
            self._complete(part)
            try:
                whole = self._unpack(part, staging / target.name)
                check(whole)
            except TokextError:
                part.unlink()
                raise
            whole.replace(target)
            part.unlink(missing_ok=True)

    def _complete(self, part: Path) -> None:
        part.touch()
        require_space([(part.parent, max((self.size or 0) - part.stat().st_size, 0), "the download")])
        logger.info("Downloading %s.", redact(self.url))
        with _network_errors(self.url):
            for _ in range(_ATTEMPTS - 1):
                try:
                    return self._continue(part)
                except (HTTPError, requests.ConnectionError, requests.Timeout):
                    logger.warning("The download broke off at %d bytes; trying again.", part.stat().st_size)
            return self._continue(part)

    def _continue(self, part: Path) -> None:
        # Only a server that names the file's version can show that the rest belongs with the start.
        done = part.stat().st_size if self.etag or self.modified else 0
        if done == self.size:
            return
        with _get(self.url, {"Range": f"bytes={done}-"} if done else {}) as response:
            if self._described_by(self.url, response).version != self.version:
                raise _failed(self.url, "it changed on the server")
            done = done if response.status_code == requests.codes.partial_content else 0
            progress = tqdm(total=self.size, initial=done, unit="B", unit_scale=True, disable=None, leave=False)
            with part.open("ab" if done else "wb") as file, progress:
                for block in response.raw.stream(_BLOCK_BYTES, decode_content=False):
                    progress.update(file.write(block))
        if self.size not in (None, part.stat().st_size):
            raise HTTPError("the response ended early")

    def _unpack(self, part: Path, unpacked: Path) -> Path:
        with part.open("rb") as file:
            if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
                return part
        try:
            with gzip.open(part) as source, unpacked.open("wb") as copy:
                shutil.copyfileobj(source, copy, 2**20)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise _failed(self.url, "its gzip data is damaged") from None
        return unpacked


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    # Offsets must count the file's own bytes, not those of a compressed transfer.
    response = requests.get(url, headers={"Accept-Encoding": "identity", **headers}, stream=True, timeout=_TIMEOUT_SEC)
    if not response.ok:
        response.close()
        raise _failed(url, f"HTTP {response.status_code}")
    return response


@contextmanager
def _network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (HTTPError, requests.RequestException) as error:
        # Only the type: the messages quote the URL's query, which may be a signature.
        raise _failed(url, type(error).__name__) from None


def _failed(url: str, reason: str) -> TokextError:
    return TokextError(
        "download_failed",
        f"can't download {redact(url)} ({reason})",
        "Check the URL and the network, and run again: a partial download is resumed.",
    )


@contextmanager
def _exclusive(target: Path) -> Iterator[None]:
    with target.with_name(f".{target.name}.lock").open("a") as file:
        with suppress(OSError):  # a file system without locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield

"""How far `tokenize` has come: a bar on a terminal, and elsewhere a line now and then."""

import logging
import time
from typing import Self

from tqdm import tqdm

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """A count of finished shards and written tokens."""

    def __init__(self, shards: int) -> None:
        self._shards, self._done, self._kept, self._tokens = shards, 0, 0, 0
        self._bar = tqdm(total=shards, desc="Tokenizing", unit=" shards", disable=None, leave=False, miniters=0)
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self._kept:
            logger.info("Shards that were already written, and are kept: %d of %d.", self._kept, self._shards)

    def advance(self, *, tokens: int = 0, written: int = 0, kept: int = 0) -> None:
        """Count further tokens, and further shards that were `written` now or `kept` from before."""
        self._tokens += tokens
        self._done += written + kept
        self._kept += kept
        self._bar.set_postfix_str(f"{self._tokens:,} tokens", refresh=False)
        self._bar.update(written + kept)
        if self._bar.disable and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            logger.info("Tokenizing: %d of %d shards, %s tokens.", self._done, self._shards, f"{self._tokens:,}")

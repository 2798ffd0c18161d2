"""Writing one shard, telling whether an earlier run has written it whole, and showing how far the work has come."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from tqdm import tqdm

from tokext.artifacts import Record
from tokext.corpus.records import Tally
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import TokenShard
from tokext.token_files.megatron import IndexedWriter, TokenDtype
from tokext.tokenizer.chats import ChatEncoder
from tokext.tokenizer.encoder import DocumentEncoder

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


class Receipt(Record):
    """A shard's `.json` file. It is written after the pair, so a shard without one is unfinished."""

    shard: TokenShard
    sizes: dict[str, int]
    """The bytes of each file, by extension. A shard with no tokens has no files, since Megatron can't open such."""
    stated_checksums: dict[str, str | None]
    """A bucket's own, which spare a later run the download."""
    tally: dict[str, int]
    """What was read and what was dropped."""

    def is_present(self, sizes: Mapping[str, int]) -> bool:
        """Whether a folder with files of these sizes has the shard's."""
        return all(sizes.get(f"{self.shard.name}.{extension}") == size for extension, size in self.sizes.items())


def whole_shard(folder: TokenFolder, name: str, sizes: Mapping[str, int]) -> Receipt | None:
    """The receipt of the shard `name`, if its files have the contents that it records. `sizes` is the folder's."""
    if f"{name}.json" not in sizes:
        return None
    try:
        receipt = Receipt.model_validate(folder.read_json(f"{name}.json"))
    except ValueError:
        return None

    def is_intact(extension: str) -> bool:
        file, stated = f"{name}.{extension}", receipt.stated_checksums[extension]
        vouched_for = stated is not None and folder.stated_checksum(file) == stated
        return vouched_for or folder.sha256(file) == receipt.shard.sha256[extension]

    is_whole = receipt.shard.name == name and receipt.is_present(sizes) and all(map(is_intact, receipt.sizes))
    return receipt if is_whole else None


def write_shard(
    folder: TokenFolder,
    name: str,
    batches: Iterable[list[str]],
    tally: Tally,
    encoder: DocumentEncoder | ChatEncoder,
    dtype: TokenDtype,
) -> Iterator[int | Receipt]:
    """Write the shard `name`. Yields each batch's count of tokens, and then the receipt, with `tally` as it is then."""
    with folder.staged(name) as staging:
        with IndexedWriter(staging / name, dtype) as writer:
            for batch in batches:
                ids, lengths = encoder.encode(batch)
                writer.add(ids, lengths)
                yield len(ids)
            sha256 = writer.finish()
        sizes = {file.suffix[1:]: file.stat().st_size for file in sorted(staging.iterdir())}
    shard = TokenShard(name=name, documents=writer.documents, tokens=writer.tokens, sha256=sha256)
    stated = {extension: folder.stated_checksum(f"{name}.{extension}") for extension in sizes}
    receipt = Receipt(shard=shard, sizes=sizes, stated_checksums=stated, tally=dict(tally))
    folder.write_json(f"{name}.json", receipt.model_dump())
    yield receipt


class Progress:
    """A count of finished shards and written tokens: a bar on a terminal, and elsewhere a line now and then."""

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

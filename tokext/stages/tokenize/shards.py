"""Writing one shard, and telling whether an earlier run has written it whole."""

from collections.abc import Iterable, Iterator, Mapping

from tokext.artifacts import Record
from tokext.corpus.records import Tally
from tokext.stages.tokenize.encoder import DocumentEncoder
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import TokenShard
from tokext.token_files.megatron import IndexedWriter, TokenDtype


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
    encoder: DocumentEncoder,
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

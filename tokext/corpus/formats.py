"""The table of formats, and the format of each file."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from tokext.config.corpus import CorpusConfig
from tokext.corpus.arrow_formats import read_arrow, read_parquet
from tokext.corpus.csv_format import read_csv
from tokext.corpus.decoding import without_compression
from tokext.corpus.files import DataFile, Listing
from tokext.corpus.records import Tally
from tokext.corpus.text_formats import read_json, read_text
from tokext.errors import TokextError

Reader = Callable[[DataFile, CorpusConfig, Tally], Iterator[str]]

# A key is both an extension and, for the usual ones, a value of `format`.
_READERS: dict[str, Reader] = {
    **dict.fromkeys(["jsonl", "json", "ndjson", "jsonlines", "jl"], read_json),
    **dict.fromkeys(["parquet", "parq", "pq"], read_parquet),
    "arrow": read_arrow,
    **dict.fromkeys(["text", "txt"], read_text),
    **dict.fromkeys(["csv", "tsv", "tab"], read_csv),
}
STORED_NAMES: dict[Reader, str] = {
    read_json: "read_json",
    read_parquet: "read_parquet",
    read_arrow: "read_arrow",
    read_text: "read_text",
    read_csv: "read_csv",
}
"""What the digests of corpora and token files call each format. Users have stored those, so a name never changes."""


def choose_readers(listing: Listing, config: CorpusConfig) -> list[Reader]:
    """A reader for each file. A file that might or might not be a shard stops the run."""
    check_no_twins(file.name for file in listing.files)
    if config.format:
        return [_READERS[config.format]] * len(listing.files)
    readers = [_by_extension(file) for file in listing.files]
    # Nothing else tells notes from text shards. A stray of another format fails for want of the text field.
    if listing.whole_folder and read_text in readers and len(set(readers)) > 1:
        text = listing.files[readers.index(read_text)]
        other = next(file for file, reader in zip(listing.files, readers, strict=True) if reader is not read_text)
        raise TokextError(
            "mixed_corpus_formats",
            f"{text.name} is plain text and {other.name} is not, so one of them may not belong to the corpus",
            "Set `glob` to the files that you mean, or to `**/*` for all.",
        )
    return readers


def check_no_twins(names: Iterable[str]) -> None:
    """Raise `duplicate_data_files` if two files' names differ only in the extension of a compression."""
    first_names: dict[str, str] = {}
    for name in names:
        first = first_names.setdefault(without_compression(name), name)
        if first != name:
            raise TokextError(
                "duplicate_data_files",
                f"{first} and {name} look like one file in two forms, whose documents would be read twice",
                "Remove one, or pick one form with `glob` or `hf_data_files`. If they differ, rename one.",
            )


def _by_extension(file: DataFile) -> Reader:
    extension = PurePosixPath(without_compression(file.name)).suffix.lower().removeprefix(".")
    if extension not in _READERS:
        raise TokextError(
            "unknown_corpus_format",
            f"the extension of {file.name} names no format that tokext reads",
            "Set `format` to jsonl, parquet, arrow, text, csv or tsv; or leave the file out with `glob`.",
        )
    return _READERS[extension]

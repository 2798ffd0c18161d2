"""The peers of `evaluate` and `tokenize`: the tokenizers library alone, on every document."""

from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.jobs import Work
from benchmarks.texts import read_texts

_BATCH_DOCS = 4000


def totals(tokenizer: str, corpus: str) -> Work:
    def work() -> dict[str, int]:
        counts = dict.fromkeys(("docs", "words", "tokens", "chars"), 0)
        used: set[int] = set()
        for text, ids in _encoded(tokenizer, corpus):
            counts["docs"] += 1
            counts["words"] += len(text.split())
            counts["tokens"] += len(ids)
            counts["chars"] += len(text)
            used.update(ids)
        return {**counts, "unique_tokens_used": len(used)}

    return work


def write_ids(tokenizer: str, corpus: str, output: str) -> Work:
    """All ids end to end, in 32 bits."""

    def work() -> None:
        with Path(output).open("wb") as file:
            file.writelines(array("i", ids) for _, ids in _encoded(tokenizer, corpus))

    return work


def _encoded(tokenizer: str, corpus: str) -> Iterator[tuple[str, list[int]]]:
    backend, texts = Tokenizer.from_file(f"{tokenizer}/tokenizer.json"), read_texts(corpus)
    while batch := list(islice(texts, _BATCH_DOCS)):
        for text, encoding in zip(batch, backend.encode_batch_fast(batch, add_special_tokens=False), strict=True):
            yield text, encoding.ids

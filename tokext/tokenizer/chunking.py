r"""Counting a text's tokens by encoding each distinct chunk of it once.

`count_chunks` cuts "to be or to be" into "to", " be", " or", " to", " be": before each single space that stands
between two non-whitespace characters. If every stage of a tokenizer treats the two sides of such a cut apart, the
chunks' tokens are the text's tokens. `exactness` checks that stage by stage; any other text is encoded whole.
"""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from tokext.corpus.words import count_chunks
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.families import components
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.pattern import GPT2_PATTERN, unrepaired

logger = logging.getLogger(__name__)

# In each of these a space can only start a match or follow whitespace, nothing looks behind, and the one lookahead
# follows whitespace. So no match crosses a cut or sees across one. The same holds for a repair's alternative.
_SAFE_PATTERNS = {
    GPT2_PATTERN,
    # Llama 3 and Qwen 2, each also with marks counted as letters
    *(
        rf"{contractions}[^\r\n\p{{L}}\p{{N}}]?{letter}+|{digits}| ?[^\s{word}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        for contractions in ("", "(?i:'s|'t|'re|'ve|'m|'ll|'d)|")
        for letter in (r"\p{L}", r"[\p{L}\p{M}]")
        for word in (r"\p{L}", r"\p{L}\p{M}")
        for digits in (r"\p{N}", r"\p{N}{1,3}")
    ),
    # Tekken
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
# A space neither composes nor reorders with its neighbours, and these forms never turn text into whitespace.
_SAFE_NORMALIZERS = ("NFC", "NFD")

_BATCH_CHARS = 1_000_000
_CHUNKS_PER_STRING = 200
# The table's cap allows this many characters a chunk, since in Thai or Chinese a chunk can be a paragraph.
_CHARS_PER_CHUNK = 32


@dataclass
class Tally:
    words: int = 0
    tokens: int = 0
    used_ids: set[int] = field(default_factory=set)


def count_tokens(tokenizer: LoadedTokenizer, texts: Iterable[str], batch_size: int, max_chunks: int) -> Tally:
    """The totals that encoding each text gives, with about `max_chunks` distinct chunks in memory at most."""
    encode, is_exact = raw_encoder(tokenizer), exactness(tokenizer)
    if is_exact is None:
        logger.info("This tokenizer's tokens may depend on text across a space, so each document is encoded whole.")
    tally, table_chars = Tally(), 0
    table: Counter[str] = Counter()

    def add(weighted: list[tuple[str, int]]) -> None:
        for (text, times), ids in zip(weighted, encode([text for text, _ in weighted]), strict=True):
            tally.words += len(text.split()) * times
            tally.tokens += len(ids) * times
            tally.used_ids.update(ids)

    def flush() -> None:
        for weighted in _batches(_join_equal_counts(table), batch_size):
            add(weighted)
        table.clear()

    for batch in _batches(((text, 1) for text in texts), batch_size):
        whole, known = [], len(table)
        for text, times in batch:
            if is_exact and is_exact(text):
                count_chunks(table, text)
            else:
                whole.append((text, times))
        add(whole)
        table_chars += sum(map(len, islice(reversed(table), len(table) - known)))
        if len(table) >= max_chunks or table_chars >= max_chunks * _CHARS_PER_CHUNK:
            flush()
            table_chars = 0
    flush()
    return tally


def _batches(weighted: Iterable[tuple[str, int]], size: int) -> Iterator[list[tuple[str, int]]]:
    batch, chars = [], 0
    for item in weighted:
        batch.append(item)
        chars += len(item[0])
        if len(batch) == size or chars >= _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def _join_equal_counts(table: Counter[str]) -> Iterator[tuple[str, int]]:
    """Long strings cost less to encode than many short ones. Chunks are joined only where the seam is a cut."""
    by_count: defaultdict[int, list[str]] = defaultdict(list)
    for chunk, count in table.items():
        if chunk[:1] == " " and not chunk[-1].isspace() and not chunk[1].isspace():
            by_count[count].append(chunk)
        else:
            yield chunk, count
    for count, chunks in by_count.items():
        for start in range(0, len(chunks), _CHUNKS_PER_STRING):
            yield "".join(chunks[start : start + _CHUNKS_PER_STRING]), count


def raw_encoder(tokenizer: LoadedTokenizer) -> Callable[[list[str]], list[list[int]]]:
    """Encodes texts with no special tokens, truncation, padding or dropout."""
    backend = getattr(tokenizer.hf, "backend_tokenizer", None)
    if backend is None:
        return lambda texts: [tokenizer.hf.encode(text, add_special_tokens=False, verbose=False) for text in texts]
    if backend.truncation or backend.padding or getattr(backend.model, "dropout", None):
        backend = raw_copy(backend)
    return lambda texts: [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def raw_copy(backend: Tokenizer) -> Tokenizer:
    copy = raw_backend(Tokenizer.from_str(backend.to_str()))
    copy.encode_special_tokens = backend.encode_special_tokens  # not part of the JSON
    return copy


def exactness(tokenizer: LoadedTokenizer) -> Callable[[str], bool] | None:
    """A test for the texts whose chunks give exactly their tokens, or None if that is known of no text."""
    backend = getattr(tokenizer.hf, "backend_tokenizer", None)
    if backend is None or any(map(_sees_across_cut, backend.get_added_tokens_decoder().values())):
        return None
    if any(part["type"] not in _SAFE_NORMALIZERS for part in _parts(backend.normalizer)):
        return None
    parts = _parts(backend.pre_tokenizer)
    if [part["type"] for part in parts] == ["Metaspace"]:
        marker = parts[0]["replacement"]
        if parts[0]["split"] or _merges_stop_at(marker, backend):
            # A marker in the text itself acts as a second space, which the cuts don't know of.
            return lambda text: marker not in text
        return None
    # Digits looks at one character at a time. After the first real split, a stage sees only one side of any cut.
    rest = [part for part in parts if part["type"] != "Digits"]
    if rest and _splits_at_cuts(rest[0]) and all(part["type"] in ("Split", "ByteLevel") for part in rest):
        return lambda text: True
    return None


def _parts(stage: Any) -> list[dict[str, Any]]:
    try:
        return list(components(stage if stage is None else json.loads(stage.__getstate__())))
    except Exception:  # the library's plain Exception for a stage that is written in Python
        return [{"type": "custom"}]


def _sees_across_cut(token: AddedToken) -> bool:
    """A leading space is harmless, and so is `lstrip`: the space at a cut goes with the chunk after it."""
    looks_behind = token.single_word and token.content.startswith(" ")
    return bool(token.rstrip or looks_behind or re.search(r"\S ", token.content))


def _splits_at_cuts(part: dict[str, Any]) -> bool:
    # `add_prefix_space` adds nothing to a chunk that starts with a space, as all but a document's first do.
    if part["type"] == "ByteLevel":
        return bool(part["use_regex"])
    isolates = part["type"] == "Split" and part["behavior"] == "Isolated" and not part["invert"]
    return isolates and unrepaired(part["pattern"].get("Regex", "")) in _SAFE_PATTERNS


def _merges_stop_at(marker: str, backend: Tokenizer) -> bool:
    """Whether a BPE that sees a whole document as one word still never joins a word to the space after it."""
    model = backend.model
    if not isinstance(model, BPE) or model.ignore_merges or model.continuing_subword_prefix or model.end_of_word_suffix:
        return False
    vocab = backend.get_vocab(with_added_tokens=False)
    return marker in vocab and not any(marker in token.lstrip(marker) for token in vocab)

"""How a tokenizer cuts some documents: its counts of tokens, sample sentences, and the use of its new tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tokext.artifacts import NewTokenUse, Token, TokenUse
from tokext.corpus.chunks import batches
from tokext.corpus.files import SAMPLES
from tokext.formats.summaries import TokenChange
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.encoder import DocumentEncoder

Ints = NDArray[np.int64]
_Item = TypeVar("_Item")

_SENTENCE_END = re.compile(r"(?<=[.!?।۔؟])\s+|(?<=。)|\n")
_BATCH_TEXTS = 100_000
_SENTENCES = 5
_SHORTEST_SENTENCE, _LONGEST_SENTENCE = 40, 160
_LISTED_TOKENS = 24


@dataclass(frozen=True)
class TokenCounts:
    """How many tokens each document takes, and how often each id occurs."""

    by_document: Ints
    by_id: Ints


class ChunkedDocuments:
    """Documents whose tokens are counted by encoding each distinct chunk once."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts

    def count(self, bpe: Bpe) -> TokenCounts:
        """The token counts of the documents under `bpe`."""
        encoder = DocumentEncoder(bpe.backend)
        by_document: list[int] = []
        by_id = np.zeros(len(bpe), np.int64)
        for batch in batches(self.texts, _BATCH_TEXTS):
            ids, lengths = encoder.encode(batch)
            by_document += lengths.tolist()
            by_id += np.bincount(ids, minlength=len(bpe))
        return TokenCounts(np.array(by_document, np.int64), by_id)


def token_changes(base: Bpe, result: Bpe, texts: Mapping[str, Sequence[str]]) -> dict[str, TokenChange]:
    """For each text, its tokens under the base and under the result."""
    changes = {}
    for name, documents in texts.items():
        before, after = (int(ChunkedDocuments(documents).count(bpe).by_document.sum()) for bpe in (base, result))
        changes[name] = TokenChange(base_tokens=before, tokens=after, change=after / before - 1)
    return changes


def language_samples() -> dict[str, list[str]]:
    """The bundled paragraph in each of some widely used languages and scripts."""
    lines = (SAMPLES / "languages.tsv").read_text("utf-8").splitlines()
    return {name: [text] for name, text in (line.split("\t") for line in lines)}


def describe_use(bpe: Bpe, texts: Sequence[str], by_id: Ints | None = None, new_ids: Sequence[int] = ()) -> TokenUse:
    """Sample sentences as `bpe` cuts them and, given the counts `by_id`, the use of its `new_ids`."""
    new = set(new_ids)

    def tokens(ids: Sequence[int]) -> list[Token]:
        return [
            Token(hex=bpe.token_bytes(id_).hex(), new=id_ in new, uses=0 if by_id is None else int(by_id[id_]))
            for id_ in ids
        ]

    sentences = [tokens(ids) for ids in encode(bpe.backend, sample_sentences(texts))]
    if by_id is None:
        return TokenUse(sentences=sentences, new_tokens=None)
    uses = by_id[list(new_ids)]
    ranked = [new_ids[index] for index in np.argsort(-uses, kind="stable")]
    seen = int(np.count_nonzero(uses))
    listed = min(_LISTED_TOKENS, (seen + 1) // 2)
    use = NewTokenUse(
        most=tokens(ranked[:listed]),
        least=tokens(ranked[max(listed, seen - listed) : seen]),
        unseen=tokens(_spread(ranked[seen:], _LISTED_TOKENS)),
        unseen_share=1 - seen / len(new_ids),
    )
    return TokenUse(sentences=sentences, new_tokens=use)


def sample_sentences(texts: Sequence[str]) -> list[str]:
    """One sentence from each of a few evenly spaced documents, chosen blind to any tokenizer."""
    chosen = []
    for text in _spread(texts, _SENTENCES):
        sentences = [sentence.strip() for sentence in _SENTENCE_END.split(text.strip())]
        sentence = next((each for each in sentences if len(each) >= _SHORTEST_SENTENCE), max(sentences, key=len))
        if len(sentence) > _LONGEST_SENTENCE:
            end = sentence.rfind(" ", _SHORTEST_SENTENCE, _LONGEST_SENTENCE)
            sentence = sentence[: end if end > 0 else _LONGEST_SENTENCE]
        chosen.append(sentence)
    return chosen


def _spread(items: Sequence[_Item], count: int) -> list[_Item]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]

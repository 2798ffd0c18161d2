"""From documents to the windows that a model reads."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tokext.errors import TokextError
from tokext.tokenizer.chunking import raw_copy, raw_encoder
from tokext.tokenizer.load import LoadedTokenizer

_PASSAGES_PER_BATCH = 64


@dataclass(frozen=True)
class Window:
    """The tokens of one forward pass: the model reads `ids[:-1]`, and is scored on the last `scored` of `ids`."""

    ids: NDArray[np.int32]
    scored: int
    document: int = 0
    """The position of its document among those of the text."""

    @property
    def length(self) -> int:
        """The number of tokens that the model reads."""
        return len(self.ids) - 1


@dataclass(frozen=True)
class EncodedText:
    """The token ids of some documents, and how much text they stand for."""

    passages: list[NDArray[np.int32]]
    """Each starts with the token that its first token is predicted from."""
    documents: list[int]
    """The position of each passage's document."""
    document_bytes: list[int]
    num_tokens: int

    @property
    def num_bytes(self) -> int:
        """The UTF-8 bytes that the tokens stand for."""
        return sum(self.document_bytes)

    @property
    def num_docs(self) -> int:
        """How many documents have any text."""
        return len(self.document_bytes)

    def windows(self, length: int, stride: int) -> list[Window]:
        """Windows that score each token once, longest first. With `length` 4 and `stride` 2, and `^` for BOS:

        ^ a b c  scores a b c d
        b c d e  scores e f
        c d e f  scores g, the last token, with a full window
        """
        windows = []
        for ids, document in zip(self.passages, self.documents, strict=True):
            done, total = 0, len(ids) - 1
            while done < total:
                end = min(done + min(stride, length) if done else length, total)
                windows.append(Window(ids[max(end - length, 0) : end + 1], end - done, document))
                done = end
        # So a batch needs little padding, and memory that will run out does so at once.
        return sorted(windows, key=lambda window: -window.length)


def pad(batch: Sequence[Window]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Inputs, a mask of scored positions, and targets. Padding goes last, where Mamba can't read it."""
    ids = torch.zeros(len(batch), batch[0].length + 1, dtype=torch.long)
    scored = torch.zeros(len(batch), batch[0].length, dtype=torch.bool)
    for row, window in enumerate(batch):
        ids[row, : window.length + 1] = torch.from_numpy(window.ids)
        scored[row, window.length - window.scored : window.length] = True
    return ids[:, :-1].contiguous(), scored, ids[:, 1:]


def split_document(text: str, max_bytes: int | None) -> list[str]:
    """Passages of at most `max_bytes` (4 or more) that join up to `text`; with no limit, the text whole.

    Each ends before the last white space in reach, so that a word keeps its leading space and hence its tokens.
    Where there is none, as in Thai, it ends on the last whole character.
    """
    data = text.encode()
    if not max_bytes or len(data) <= max_bytes:
        return [text]
    most = rb".{1,%d}" % max_bytes
    pattern = rb"%b(?=\s|\Z)|%b(?![\x80-\xbf])" % (most, most)
    return [passage.decode() for passage in re.findall(pattern, data, re.DOTALL)]


def encode_text(
    tokenizer: LoadedTokenizer, texts: Sequence[str], start_id: int, max_tokens: int, passage_bytes: int | None = None
) -> EncodedText:
    """Encode `texts`, up to `max_tokens` if that is positive, and count the bytes that those tokens stand for."""
    cut = [(index, passage) for index, text in enumerate(texts) for passage in split_document(text, passage_bytes)]
    passages, documents, num_tokens = [], [], 0
    document_bytes = Counter[int]()
    for (index, text), ids in zip(cut, _encoded(tokenizer, [text for _, text in cut]), strict=True):
        is_last = 0 < max_tokens <= num_tokens + len(ids)
        if is_last and num_tokens + len(ids) > max_tokens:
            text, ids = _opening(tokenizer, text, max_tokens - num_tokens)
        if text:
            passages.append(np.array([start_id, *ids], dtype=np.int32))
            document_bytes[index] += len(text.encode())
            documents.append(len(document_bytes) - 1)
            num_tokens += len(ids)
        if is_last:
            break
    return EncodedText(passages, documents, list(document_bytes.values()), num_tokens)


def _encoded(tokenizer: LoadedTokenizer, texts: Sequence[str]) -> Iterator[list[int]]:
    encode = raw_encoder(tokenizer)
    for start in range(0, len(texts), _PASSAGES_PER_BATCH):
        yield from encode(list(texts[start : start + _PASSAGES_PER_BATCH]))


def _opening(tokenizer: LoadedTokenizer, text: str, limit: int) -> tuple[str, list[int]]:
    """The most tokens, up to `limit`, that end on a whole character, and the text that they cover."""
    if not hasattr(tokenizer.hf, "backend_tokenizer"):
        raise TokextError(
            "token_cap_unsupported",
            f"{type(tokenizer.hf).__name__} doesn't tell which bytes each token covers",
            "Use `max_docs` in place of `max_tokens`.",
        )
    backend = raw_copy(tokenizer.hf.backend_tokenizer)
    backend.post_processor = None  # it may trim spaces off the offsets
    encoding = backend.encode(text, add_special_tokens=False)
    offsets = encoding.offsets
    while limit and offsets[limit][0] < offsets[limit - 1][1]:
        limit -= 1
    return text[: offsets[limit][0]] if limit else "", encoding.ids[:limit]

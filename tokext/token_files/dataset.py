"""Token files as a dataset for the Hugging Face Trainer."""

import logging
from bisect import bisect_right
from itertools import accumulate
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokext.errors import TokextError
from tokext.token_files.folder import TokenFolder
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import tokenizer_digest

logger = logging.getLogger(__name__)


class TokenDataset:
    """A map-style dataset of packed sequences: the documents of a `tokenize` folder end to end, cut to one length.

    `tokenizer` is the transformers tokenizer of the model to train. Files whose ids mean other text to it are refused.
    Each item is read when it is asked for. The tokens after the last whole sequence are left out.
    """

    def __init__(self, path: str | PathLike[str], tokenizer: Any, sequence_length: int) -> None:
        self._folder = TokenFolder(path)
        files, label, sizes = self._folder.manifest(), self._folder.label, self._folder.sizes()
        if not 0 < sequence_length <= files.tokens:
            remedy = f"It should be from 1 to the {files.tokens:,} tokens of {label}."
            raise TokextError("invalid_value", f"`sequence_length` can't be {sequence_length}", remedy)
        bpe = Bpe.from_backend(tokenizer.backend_tokenizer)
        if tokenizer_digest(bpe, files.vocab_size) != files.tokenizer_digest:
            cause = f"the ids in {label} are those of {files.tokenizer}, and mean other text to this tokenizer"
            remedy = "Run `tokext tokenize` with this tokenizer and another `output_dir`."
            raise TokextError("token_files_mismatch", cause, remedy)
        if files.outdated:
            logger.warning("%s. Run `tokext tokenize` again, with another `output_dir`.", files.outdated)
        if len(bpe) > files.vocab_size:
            logger.warning(
                "%s holds no id from %d up, so training will never see those tokens.", label, files.vocab_size
            )
        self._dtype, self._length = np.dtype(files.dtype), sequence_length
        self._names = [f"{shard.name}.bin" for shard in files.shards]
        self._starts = list(accumulate((shard.tokens for shard in files.shards), initial=0))
        for name, shard in zip(self._names, files.shards, strict=True):
            if sizes.get(name) != shard.tokens * self._dtype.itemsize:
                cause = f"{name} in {label} is missing or cut short"
                raise TokextError("missing_token_files", cause, "Run `tokext tokenize` again, which rewrites it.")

    def __len__(self) -> int:
        return self._starts[-1] // self._length

    def __getitem__(self, index: int) -> dict[str, NDArray[np.int64]]:
        """A sequence's `input_ids`, and the same ids as `labels`: the model shifts them itself."""
        start = range(len(self))[index] * self._length
        end, pieces = start + self._length, []
        while start < end:
            shard = bisect_right(self._starts, start) - 1
            stop = min(end, self._starts[shard + 1])
            first, last = ((position - self._starts[shard]) * self._dtype.itemsize for position in (start, stop))
            pieces.append(self._folder.read(self._names[shard], first, last))
            start = stop
        ids = np.frombuffer(b"".join(pieces), self._dtype).astype(np.int64)
        return {"input_ids": ids, "labels": ids.copy()}

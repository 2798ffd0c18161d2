"""`tokens.json`, which says what a folder of token files holds.

ZenML stores `TokenFiles` by import path, so it keeps its name and this module.
"""

from typing import Any

from tokext.artifacts import Record, Report
from tokext.token_files.megatron import TokenDtype

TOKENS_JSON = "tokens.json"


class TokenShard(Record):
    """One `.bin` and `.idx` pair."""

    name: str
    """The files' name without its extension."""
    documents: int
    tokens: int
    sha256: dict[str, str]
    """Of each file, by extension."""


class TokenFiles(Report):
    """What `tokenize` returns and writes as `tokens.json`: the shards, and the tokenizer whose ids they hold."""

    path: str
    """The folder or URL at which they were written."""
    tokenizer: str
    tokenizer_digest: str
    vocab_size: int
    dtype: TokenDtype
    bos_id: int | None
    """The id that was put before each document, if any."""
    eos_id: int | None
    """The id that was put after each document, if any."""
    corpus: dict[str, Any]
    corpus_digest: str
    documents: int
    tokens: int
    held_out_documents: int
    """Those that a pipeline run left out because it scores the model on them."""
    blend: list[str]
    """Each shard's weight and prefix in turn, as Megatron's `--data-path` takes them. A weight is a count of tokens."""
    shards: list[TokenShard]

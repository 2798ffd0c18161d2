"""`tokens.json`, which says what a folder of token files holds.

ZenML stores `TokenFiles` by import path, so it keeps its name and this module.
"""

from typing import Any

from pydantic import Field

from tokext.artifacts import Record, Report
from tokext.token_files.megatron import TokenDtype

TOKENS_JSON = "tokens.json"
BLEND_JSON = "blend.json"
RULES_VERSION = 2
"""Of the rules by which documents become ids and shards. Files of two versions are never joined."""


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
    validation_blend: list[str] = Field(default_factory=list)
    """As `blend`, for the text that a pipeline run held out."""
    validation_shards: list[TokenShard] = Field(default_factory=list)
    other_eos_token: str | None = None
    """The token of `eos_id`, where that is not the tokenizer's own EOS."""
    parse_special_tokens: bool = True
    rules_version: int = 1

    @property
    def shard_names(self) -> set[str]:
        """The names of the training and validation shards."""
        return {shard.name for shard in (*self.shards, *self.validation_shards)}

    @property
    def outdated(self) -> str | None:
        """What is wrong with the files, if they were written under earlier rules."""
        if self.rules_version >= RULES_VERSION:
            return None
        return (
            f"{self.path} was written by an earlier release, whose files may lack BOS, hold stray special tokens "
            "and make Megatron hang"
        )

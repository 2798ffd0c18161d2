"""What a report's figures rest on: which texts, how much of them, and when they were measured."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field


class TextFacts(BaseModel, frozen=True):
    """An evaluation text's language, source and size and, if tokens were learned for it, those of its corpus."""

    name: str
    """What a reader calls it: its language, such as `Hindi`, or else its file or its key in the config."""
    source: str
    held_out: bool = False
    """Whether it is a part of `source` that was kept from training."""
    docs: int = 0
    words: int = 0
    """With `docs`, the text whose tokens were counted."""
    scored_docs: int = 0
    scored_bytes: int = 0
    """With `scored_docs`, the text whose bits per byte were measured."""
    corpus: str = ""
    training_docs: int = 0
    training_words: int = 0
    weight: float = 1


class RunFacts(BaseModel, frozen=True):
    """The texts and the time of a run, with the settings on which its verdict's advice depends."""

    measured_at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    texts: dict[str, TextFacts] = {}
    """By the name that their metrics have."""
    keys: dict[str, Any] = {}
    """The run's keys as configured, without `cluster` and without credentials, from which to word the next command."""
    multiword_tokens: int = 0
    may_restrict_script: bool = False
    """Whether `target_script_only` is off, and could be turned on."""
    given_tokenizer: bool = False
    """Whether the vocabulary came from the key `tokenizer`, so that nothing was learned."""
    is_demo: bool = False
    """Whether the tokens were learned from a bundled sample."""
    guarded_version: str | None = None
    """The URI of a version whose ids the result would change, if it failed `keep_ids`."""
    displaced_version: int | None = None
    """The number of a version with other ids, from which the result took `ready`."""
    notes: list[str] = []
    """Sentences for the reader on what no gate judges."""

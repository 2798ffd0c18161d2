"""The fields of `summary.json` and `init_summary.json`. They are plain dicts at run time, as users' scripts expect."""

from typing import Any, NotRequired, TypedDict


class RetentionSummary(TypedDict):
    """How many lines of the retention text got other ids."""

    corpus: dict[str, Any]
    lines: int
    lines_changed: int


class ExtendSummary(TypedDict):
    """`summary.json`: what `extend` was asked for, and what it delivered."""

    format_version: int
    model_id: str
    revision: str | None
    method: str
    language: str | None
    language_source: str
    script_normalizer: str
    remove_script: str
    language_overrides: dict[str, bool]
    language_profile_defaults: dict[str, Any] | None
    extension_size: int
    corpus: dict[str, Any]
    base_vocab_size: int
    final_vocab_size: int
    new_candidates: int
    tokens_requested: int
    tokens_spliced: int
    removed: NotRequired[int]
    target_script_only: bool
    multiword_fraction: float
    multiword_tokens: int
    pretokenizer: dict[str, Any]
    retention: RetentionSummary
    corpus_stats: dict[str, Any]
    fix_mistral_regex: bool
    restored_settings: list[str]
    output: str
    timings_sec: dict[str, float]


class InitSummary(TypedDict):
    """`init_summary.json`: how `init_embeddings` resized a model."""

    format_version: int
    arm: str
    method: str
    options: dict[str, Any]
    language: str
    base_vocab_size: int
    vocab_size: int
    padded_vocab_size: int
    new_rows: list[int]
    tied: bool
    dtype: str
    vocabulary_tensors: list[str]
    new_tokens: int
    untrained_rows: int
    target_rows: int
    tokens_without_trained_piece: int

"""The fields of `summary.json` and `init_summary.json`. They are plain dicts at run time, as users' scripts expect."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal, NotRequired, TypedDict


class RetentionSummary(TypedDict):
    """How many lines of the retention text got other ids."""

    corpus: dict[str, Any]
    lines: int
    lines_changed: int


class LanguageSummary(TypedDict):
    """The language settings that were applied, and where they came from."""

    language: str | None
    language_source: str
    script_normalizer: str
    remove_script: str
    target_script: str
    language_overrides: dict[str, bool]
    language_profile_defaults: dict[str, Any] | None


class PatternSummary(TypedDict):
    """Whether the split pattern was repaired, and why. A floor is the pre-tokens per word, a bound on fertility."""

    requested: str
    decision: Literal["kept", "repaired"]
    reason: str
    base_floor: float | None
    repaired_floor: float | None
    runtime_warning: str | None
    guard_token: NotRequired[int | None]
    """The id of a token that is there only so that llama.cpp's converter refuses the result."""


class TargetSummary(TypedDict):
    """One of several languages: its new tokens, and how many tokens its training words take before and after."""

    weight: float
    script_normalizer: str
    corpus: dict[str, Any]
    corpus_stats: dict[str, Any]
    new_tokens: int
    base_tokens: int
    tokens: int


class ReviewedToken(TypedDict):
    """A learned token that may be junk or private: `repeated_text`, `very_long` or `outside_language`."""

    id: int
    token: str
    reasons: list[str]


class TokenChange(TypedDict):
    """The tokens that a text takes under the base and under the result, and the relative change."""

    base_tokens: int
    tokens: int
    change: float


class RemovalSummary(TypedDict, total=False):
    """How many base tokens were removed, and what that costs. Only `replace` and `vocab_size` have it."""

    removed: int
    keep: dict[str, TokenChange]
    other_languages: dict[str, TokenChange]
    """On a bundled paragraph in each."""


class ExtendSummary(LanguageSummary, RemovalSummary):
    """`summary.json`: what `extend` was asked for, and what it delivered. Older ones lack some fields."""

    format_version: int
    model_id: str
    revision: str | None
    method: str
    extension_size: int
    vocab_size: int | str | None
    serve_with: str | None
    corpus: dict[str, Any]
    languages: dict[str, TargetSummary]
    base_vocab_size: int
    final_vocab_size: int
    new_candidates: int
    tokens_requested: int
    tokens_spliced: int
    earlier_row_ranges: list[list[int]]
    target_script_only: bool
    multiword_fraction: float
    multiword_tokens: int
    terms: list[str]
    special_tokens: list[str]
    required_tokens: int
    forbid: list[str]
    max_token_chars: int
    unseen_token_share: float
    unstable_boundary_share: float | None
    tokens_to_review: list[ReviewedToken]
    warnings: list[str]
    pretokenizer: PatternSummary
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
    remove_script: NotRequired[str]
    base_vocab_size: int
    vocab_size: int
    padded_vocab_size: int
    new_rows: list[int] | None
    """The first new id and the one after the last, or None if the new ids are not one range."""
    new_row_ranges: NotRequired[list[list[int]]]
    """Such a pair for each run of new ids."""
    earlier_row_ranges: NotRequired[list[list[int]]]
    """The same for the tokens that earlier runs added to the base."""
    tied: bool
    dtype: str
    vocabulary_tensors: list[str]
    new_tokens: int
    untrained_rows: int
    target_rows: int
    tokens_without_trained_piece: int


def as_ranges(ids: Iterable[int]) -> list[list[int]]:
    """For each run of consecutive ids, the first and the one after the last."""
    runs = (list(run) for _, run in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0]))
    return [[run[0][1], run[-1][1] + 1] for run in runs]


def from_ranges(ranges: Iterable[list[int]]) -> list[int]:
    """The ids that `as_ranges` gave these ranges for."""
    return [id_ for start, end in ranges for id_ in range(start, end)]


def new_row_ranges(summary: InitSummary) -> list[list[int]]:
    """The ranges of a checkpoint's new ids. An older summary has only `new_rows`."""
    return [summary["new_rows"]] if summary["new_rows"] else summary["new_row_ranges"]

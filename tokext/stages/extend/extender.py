"""From counted text to a tokenizer's folder: build the tokenizer, check it, and write it with its summary."""

import heapq
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from tokext.artifacts import (
    ID_REMAP,
    REMOVED_TOKENS,
    SUMMARY,
    Documents,
    IdRemap,
    TrainingText,
    WordCounts,
)
from tokext.checkpoint.row_plan import earlier_ids, surviving_ids
from tokext.compute.cores import using_workers
from tokext.compute.memory import paused_gc
from tokext.compute.workers import meanwhile
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, write_json
from tokext.formats.summaries import (
    ExtendSummary,
    LanguageSummary,
    RemovalSummary,
    RetentionSummary,
    ReviewedToken,
    TargetSummary,
    as_ranges,
)
from tokext.stages.extend.build import Candidates, Extension, build_extension
from tokext.stages.extend.fixed_size import (
    check_size,
    tokens_to_spare,
    with_size,
)
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.pretokenizer import choose_pattern, with_phrases
from tokext.stages.extend.required import Required
from tokext.stages.extend.review import UNSEEN_LIMIT, Review, review_warning, unseen_share, unstable_boundary_share
from tokext.stages.extend.serving import check_runtime, misleads_converter, runtime_warning, with_guarded_pattern
from tokext.stages.extend.suitability import Suitability, check_break_even
from tokext.storage.hub import read_model_config
from tokext.storage.staging import staged_folder
from tokext.storage.urls import redact_values
from tokext.tokenizer.as_written import as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import AWKWARD_TEXTS, changed_texts, corrupted_texts, lines_of
from tokext.tokenizer.continued_bpe import rank_dead_among
from tokext.tokenizer.harmony import harmony_warning
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.save import loader_keeps_settings, save_tokenizer
from tokext.tokenizer.usage import language_samples, token_changes

logger = logging.getLogger(__name__)

KIND = "tokenizer"
_ROUND_TRIP_WORDS = 1000


class _Findings(NamedTuple):
    """What a new tokenizer does with its training text. Another process works it out while the tokenizer is saved."""

    languages: dict[str, TargetSummary]
    to_review: list[ReviewedToken]
    unseen_share: float
    unstable_share: float | None
    runtime_warning: str | None
    warnings: list[str]


class Extender:
    """Writes tokenizers that differ in method, budget or multiword share. It trains once for each base vocabulary."""

    @paused_gc()
    def __init__(
        self,
        config: ExtendConfig,
        base: LoadedTokenizer,
        training: Sequence[TrainingText],
        retention: Documents,
        keep: Mapping[str, Sequence[str]],
    ) -> None:
        """`training` follows the order of `config.targets`, and `keep` has the documents of each of `config.keep`."""
        self._config, self._base, self._retention, self._keep = config, base, retention, keep
        self._written, self._restored = as_written(base, config.base)
        self._required = Required(config, base, self._survives_loading)
        with using_workers(config.workers):
            self._mixture = Mixture(config, self._written, training)
            self._language, self._words = self._mixture.language, self._mixture.words
            self._patterned, self._pattern = choose_pattern(
                self._written, self._words, self._language, config, self._survives_loading
            )
        self._suitability = [
            Suitability(self._written, language, text.words.counts)
            for language, text in zip(self._mixture.languages, training, strict=True)
        ]
        self._candidates: dict[bool, Candidates] = {}

    @paused_gc()
    def write(self, folder: Path, started: float, **changes: Any) -> Extension:
        """Build one tokenizer, check it, and write it to `folder`. Its timings count from the clock value `started`.

        `changes` may override `method`, `extension_size`, `vocab_size` and `multiword_fraction`.
        """
        config = self._config.model_copy(update=changes)
        with using_workers(config.workers):
            self._check_inputs(config)
            extension = self._build(config)
            if extension.remap:
                check_break_even(self._written, extension, self._mixture, config, self._build)
            train_sec = time.perf_counter() - started - extension.splice_sec
            extension = self._sized(config, self._guarded(config, extension))
            with (
                meanwhile(partial(self._inspect, config, extension)) as findings,
                staged_folder(folder, KIND) as staging,
            ):
                self._save_and_check(extension, staging)
                # Here the reloaded tokenizer is at hand. The other process would have to build its own.
                retention = _measure_retention(self._base.bpe, extension, self._retention)
                untimed = self._summarize(config, extension, findings(), retention, folder)
                total_sec = time.perf_counter() - started
                timings = {"train": train_sec, "build": total_sec - train_sec, "total": total_sec}
                timed = {**untimed, "timings_sec": {part: round(sec, 3) for part, sec in timings.items()}}
                write_json(staging / SUMMARY, redact_values(timed))
        return extension

    def _save_and_check(self, extension: Extension, folder: Path) -> None:
        # First, so that the checks judge the tokenizer as it comes back from its files.
        save_tokenizer(extension.bpe, self._required.stated_in(self._base), folder, self._config.trust_remote_code)
        _check_ranks(extension)
        self._required.check(self._written, extension.bpe)
        _check_round_trip(self._written, extension.bpe, self._words)
        if extension.remap:
            _write_removals(self._base.bpe, extension.remap, folder)

    def _check_inputs(self, config: ExtendConfig) -> None:
        self._language.check_options(config.method, config.target_script_only)
        for each in self._suitability:
            each.check(config)
        self._required.check_budget(self._written, config.extension_size)
        check_size(config, len(self._written))
        check_runtime(config, self._written)

    def _build(self, config: ExtendConfig) -> Extension:
        language, max_words, phrase_base = self._language, config.multiword_max_words, None
        if config.multiword_budget:
            phrase_base = with_phrases(self._patterned, language, max_words, self._survives_loading)
            phrase_base = self._required.set_apart(phrase_base)
        prunes = config.method == "replace"
        if prunes not in self._candidates:
            self._candidates[prunes] = Candidates(self._patterned, self._mixture, self._required, config)
        return build_extension(self._candidates[prunes], phrase_base, self._mixture, config)

    def _guarded(self, config: ExtendConfig, extension: Extension) -> Extension:
        """The extension, changed if need be so that llama.cpp's converter doesn't take it for the base.

        A pattern that is edited anyway gets one more alternative. Otherwise the last new token makes way for a guard,
        unless every token must be in the language.
        """
        extension.bpe = with_guarded_pattern(extension.bpe, may_start_editing=False)
        if not misleads_converter(self._written, extension.bpe, self._language, config.method):
            return extension
        if not config.target_script_only:
            return extension.with_guard_token(self._written, config.method == "expand")
        guarded = with_guarded_pattern(extension.bpe, may_start_editing=config.pretokenizer != "keep")
        return replace(extension, bpe=guarded) if self._survives_loading(guarded) else extension

    def _sized(self, config: ExtendConfig, extension: Extension) -> Extension:
        size = config.final_size(len(self._written))
        if size is None:
            return extension
        spared = tokens_to_spare(self._base, config.base, self._required.terms)
        return with_size(extension, size, self._mixture, self._keep, spared)

    def _survives_loading(self, bpe: Bpe) -> bool:
        model_config = read_model_config(self._config.base)
        return model_config is None or loader_keeps_settings(bpe, model_config, self._config.trust_remote_code)

    def _inspect(self, config: ExtendConfig, extension: Extension) -> _Findings:
        warning = runtime_warning(extension.bpe, extension.new_ids, self._language, config)
        to_review = Review(self._mixture).tokens(extension.bpe, extension.learned_ids, extension.merge_counts)
        warnings = list(filter(None, [*(each.warning for each in self._suitability), review_warning(to_review)]))
        for each in filter(None, [*_shortfalls(config, extension), warning, *warnings]):
            logger.warning("%s", each)
        running_text = [text for each in self._mixture.texts if config.multiword_budget for text in each.running_text]
        unseen = unseen_share(extension.bpe, extension.learned_ids, self._words.counts, running_text)
        unstable = unstable_boundary_share(extension.bpe, running_text)
        languages = self._mixture.describe(extension.bpe, extension.new_ids)
        return _Findings(
            languages, to_review, unseen, unstable, warning, warnings + _measure_warnings(unseen, unstable)
        )

    def _summarize(
        self, config: ExtendConfig, extension: Extension, found: _Findings, retention: RetentionSummary, folder: Path
    ) -> ExtendSummary:
        base, floor = self._base.bpe, self._pattern["base_floor"] or extension.fertility_floor
        guard_token = extension.new_ids[-1] if extension.has_guard_token else None
        survivors = surviving_ids(base, extension.remap)
        earlier = [survivors[id_] for id_ in earlier_ids(config.base, len(base)) if id_ in survivors]
        removal: RemovalSummary = {}
        if extension.remap:
            removal = {
                "removed": len(base) - len(extension.remap.new_ids),
                "keep": token_changes(self._written, extension.bpe, self._keep),
                "other_languages": token_changes(self._written, extension.bpe, language_samples()),
            }
        return {
            "format_version": FORMAT_VERSION,
            "model_id": config.model_id,
            "revision": config.revision,
            "method": config.method,
            **cast(LanguageSummary, self._language.summary_fields()),
            "extension_size": config.extension_size,
            "vocab_size": config.vocab_size,
            "serve_with": config.serve_with,
            "corpus": config.corpus.as_configured(),
            "languages": found.languages,
            "base_vocab_size": len(base),
            "final_vocab_size": len(extension.bpe),
            "new_candidates": extension.new_candidates,
            "tokens_requested": config.extension_size,
            "tokens_spliced": extension.tokens_spliced,
            **removal,
            "earlier_row_ranges": as_ranges(earlier),
            "target_script_only": config.target_script_only,
            "multiword_fraction": config.multiword_fraction,
            "multiword_tokens": extension.multiword_tokens,
            "terms": self._required.terms,
            "special_tokens": config.special_tokens,
            "required_tokens": extension.required_tokens,
            "forbid": config.forbid,
            "max_token_chars": config.max_token_chars,
            "pretokenizer": {
                **self._pattern,
                "base_floor": floor,
                "runtime_warning": found.runtime_warning,
                "guard_token": guard_token,
            },
            "retention": retention,
            "corpus_stats": self._mixture.corpus_stats,
            "fix_mistral_regex": self._base.fix_mistral_regex,
            "restored_settings": self._restored,
            "unseen_token_share": found.unseen_share,
            "unstable_boundary_share": found.unstable_share,
            "tokens_to_review": found.to_review,
            "warnings": list(filter(None, [harmony_warning(self._base), *found.warnings])),
            "output": str(folder),
            "timings_sec": {},
        }


def _shortfalls(config: ExtendConfig, extension: Extension) -> Iterator[str]:
    if extension.multiword_tokens < config.multiword_budget:
        yield f"The corpus supplies only {extension.multiword_tokens:,} multiword tokens."
    if extension.tokens_spliced < config.extension_size:
        delivered = f"{extension.tokens_spliced:,} of the {config.extension_size:,}"
        yield f"The corpus supplies only {delivered} tokens asked for."


def _measure_warnings(unseen: float, unstable: float | None) -> list[str]:
    """For the reports. The measures have logged their own."""
    warnings = []
    if unseen > UNSEEN_LIMIT:
        warnings.append(f"{unseen:.0%} of the new tokens never occur in the training text, so their rows won't train.")
    if unstable:
        warnings.append(
            f"At {unstable:.1%} of word boundaries a prompt's ids are no prefix of the longer text's, "
            "so lm-evaluation-harness will score corrupted text or crash."
        )
    return warnings


def _check_ranks(extension: Extension) -> None:
    dead = rank_dead_among(extension.bpe, extension.new_ids)
    if dead:
        raise TokextError(
            "rank_dead_tokens",
            f"{len(dead)} new tokens can never be produced, such as {dead[0]!r}",
            "Nothing was written. Report this to tokext's maintainers, with the base's name.",
        )


def _check_round_trip(base: Bpe, extended: Bpe, words: WordCounts) -> None:
    common = heapq.nlargest(_ROUND_TRIP_WORDS, words.counts, key=words.counts.__getitem__)
    texts = [*AWKWARD_TEXTS, *(f"{word.strip()}{word}x\n{word.strip()}." for word in common)]
    corrupted = corrupted_texts(base.backend, extended.backend, texts)
    if corrupted:
        raise TokextError(
            "round_trip_failed",
            f"the extended tokenizer would corrupt text that the base preserves, such as {corrupted[0]!r}",
            "A base that puts a space after every added token can't take `expand`: use `method=add`.",
        )


def _measure_retention(base: Bpe, extension: Extension, retention: Documents) -> RetentionSummary:
    lines = lines_of(retention.texts)
    changed = len(changed_texts(base.backend, extension.bpe.backend, extension.remap, lines))
    logger.info("%s of %s lines of the retention text changed ids.", f"{changed:,}", f"{len(lines):,}")
    return {"corpus": retention.source, "lines": len(lines), "lines_changed": changed}


def _write_removals(base: Bpe, remap: IdRemap, folder: Path) -> None:
    write_json(folder / ID_REMAP, remap.new_ids)
    removed = [token for id_, token in enumerate(base.tokens) if id_ not in remap.new_ids]
    lines = [token.replace("\n", "\\n").replace("\r", "\\r") + "\n" for token in removed]
    (folder / REMOVED_TOKENS).write_text("".join(lines), encoding="utf-8")

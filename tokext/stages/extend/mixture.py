"""The training text of several languages as one weighted sum.

BPE merges the pair that saves the most tokens. Once each language's counts are scaled to the same number of base
tokens, a given share of tokens saved counts the same in each, whatever the size of its corpus.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tokext.artifacts import TrainingText, WordCounts
from tokext.compute.workers import parallel_map
from tokext.config.extend import ExtendConfig
from tokext.corpus.chunks import batches
from tokext.corpus.words import training_form
from tokext.formats.summaries import TargetSummary
from tokext.languages import Language, combine
from tokext.languages.census import count_characters, sample_words
from tokext.stages.extend.segment import segment
from tokext.tokenizer.bpe import Bpe

# Scales are whole numbers. The smallest is this, so that rounding changes a weight by under 1%.
_LEAST_SCALE = 64
# The scaled counts must add up within 64 bits.
_MOST_TOKENS = 2**56


class Mixture:
    """The languages of `config.targets` and their training text. One language's counts are left as they are."""

    def __init__(self, config: ExtendConfig, base: Bpe, texts: Sequence[TrainingText]) -> None:
        self.texts, self.languages = texts, config.target_languages
        # Where nothing is removed, one who insists on another script than the corpus's can only mean the target.
        insists = config.method != "replace" and "other_script" in config.allow_text
        if config.remove_script and not insists:  # only a single language can have that key
            self.languages = [self.languages[0].written_in(count_characters(sample_words(texts[0].words.counts)))]
        self.language = combine(self.languages)
        self._base, self._targets = base, config.targets
        counts = [text.words.counts for text in texts]
        self._base_tokens = [_count_tokens(base, each) for each in counts] if len(texts) > 1 else [1]
        self.scales = self._scales(self._base_tokens)
        words = sum(text.words.stats["words"] * scale for text, scale in zip(texts, self.scales, strict=True))
        self.words = WordCounts(_weighted_sum(counts, self.scales), {"words": words})
        self.min_frequency = self._min_frequency(self.scales)

    @cached_property
    def running_text(self) -> tuple[dict[str, int], int]:
        """The weighted counts of the normalized documents for multiword tokens, and `min_frequency` on their scale."""
        counts = [
            _training_forms(text.running_text, language)
            for language, text in zip(self.languages, self.texts, strict=True)
        ]
        scales = self._scales([_count_tokens(self._base, each) for each in counts] if len(counts) > 1 else [1])
        return _weighted_sum(counts, scales), self._min_frequency(scales)

    @property
    def corpus_stats(self) -> dict[str, Any]:
        """The corpora's statistics, added up."""
        return _added([text.words.stats for text in self.texts])

    def describe(self, extended: Bpe, new_ids: Sequence[int]) -> dict[str, TargetSummary]:
        """Each language's settings and figures under `extended`, by name. Empty for a single language."""
        if len(self.texts) == 1:
            return {}
        parts = zip(self.languages, self._targets, self.texts, self._base_tokens, strict=True)
        new = [extended.token_bytes(id_) for id_ in new_ids]
        return {
            language.name: TargetSummary(
                weight=target.weight,
                script_normalizer=language.script_normalizer,
                corpus=target.corpus.as_configured(),
                corpus_stats=text.words.stats,
                new_tokens=sum(map(language.owns, new)),
                base_tokens=base_tokens,
                tokens=_count_tokens(extended, text.words.counts),
            )
            for language, target, text, base_tokens in parts
        }

    def _scales(self, base_tokens: list[int]) -> list[int]:
        if len(base_tokens) == 1:
            return [1]
        weights = [target.weight for target in self._targets]
        per_token = [weight / max(tokens, 1) for weight, tokens in zip(weights, base_tokens, strict=True)]
        unit = min(_LEAST_SCALE / min(per_token), _MOST_TOKENS / sum(weights))
        return [max(1, round(unit * each)) for each in per_token]

    def _min_frequency(self, scales: list[int]) -> int:
        """A pair belongs to no one language, so training stops at the first language's limit that it reaches."""
        return max(target.corpus.min_frequency * scale for target, scale in zip(self._targets, scales, strict=True))


def _count_tokens(bpe: Bpe, counts: Mapping[str, int]) -> int:
    return int(segment(bpe, counts).weights.sum()) if counts else 0


def _weighted_sum(counts: list[dict[str, int]], scales: list[int]) -> dict[str, int]:
    if len(counts) == 1:
        return counts[0]
    total: dict[str, int] = {}
    for each, scale in zip(counts, scales, strict=True):
        for text, count in each.items():
            total[text] = total.get(text, 0) + count * scale
    return total


def _added(stats: list[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for key in dict.fromkeys(key for each in stats for key in each):
        first, *rest = (each[key] for each in stats if key in each)
        if isinstance(first, dict):
            total[key] = _added([first, *rest])
        elif isinstance(first, bool):
            total[key] = any([first, *rest])
        else:
            total[key] = sum(rest, first)
    return total


def _training_forms(documents: list[str], language: Language) -> dict[str, int]:
    """How often each document occurs in the form that tokens are learned from."""

    def forms(batch: list[str]) -> list[str]:
        return [training_form(document, language.normalize) for document in batch]

    return dict(Counter(form for batch in parallel_map(forms, batches(documents, 1000)) for form in batch if form))

"""What a report's figures rest on: the names, sources and sizes of its texts, and the settings behind its advice."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tokext.artifacts import RETENTION
from tokext.config.pipeline import PipelineConfig
from tokext.config.spelling import respell_in
from tokext.formats.comparison import RunFacts, TextFacts
from tokext.languages import profiles
from tokext.measurements import EvalSet, Measurement
from tokext.storage.urls import is_model_uri, redact, redact_values

DEMO_WARNING = "This run learned from the small bundled sample. Set `corpus` before you train on the result."


def text_facts(texts: EvalSet, measurement: Measurement) -> dict[str, TextFacts]:
    """The name, the source and the measured size of each text."""
    names, facts = text_names(texts), {}
    for key, text in texts.texts.items():
        counts = measurement.counts[key]
        uses = counts.later_half_uses
        scored = measurement.scores[key].num_bytes if key in measurement.scores else []
        facts[key] = TextFacts(
            name=names[key],
            source=source_of(text.source),
            held_out="held_out" in text.source,
            docs=len(counts.tokens),
            words=sum(counts.words),
            scored_docs=len(scored),
            scored_bytes=sum(scored),
            last_doubling_gain=None if uses is None else uses / (uses + sum(counts.tokens)),
        )
    return facts


def run_facts(config: PipelineConfig, summary: Mapping[str, Any], texts: EvalSet, measured: Measurement) -> RunFacts:
    """The facts of a run or a sweep whose tokenizer has this summary, dated now."""
    facts = text_facts(texts, measured)
    keys_of_targets = [key for key, text in texts.texts.items() if text.role == "target"]
    for key, target in zip([] if config.tokenizer else keys_of_targets, config.targets, strict=False):
        stats = summary.get("languages", {}).get(target.language, summary)["corpus_stats"]
        corpus = source_of(target.corpus.as_configured())
        learned = {"corpus": corpus, "training_docs": stats["training_docs"], "training_words": stats["words"]}
        if facts[key].held_out:  # under the path that the user typed, and not the pinned one
            learned["source"] = corpus
        facts[key] = facts[key].model_copy(update=learned | {"weight": target.weight})
    has_scripts = all(config.extend.target_language(each.language).has_own_script for each in config.targets)
    return RunFacts(
        texts=facts,
        keys=redact_values({key: value for key, value in config.step_keys().items() if key != "pins"}),
        multiword_tokens=summary.get("multiword_tokens", 0),
        other_languages={name: each["change"] for name, each in summary.get("other_languages", {}).items()},
        has_size=bool(summary.get("vocab_size")),
        may_restrict_script=has_scripts and not config.extend.target_script_only,
        given_tokenizer=bool(config.tokenizer),
        is_demo=config.learns_from_a_sample,
        notes=tokenizer_notes(summary),
    )


def warnings_of(facts: RunFacts) -> list[str]:
    """All that a report's `warnings` lists: the notes, and a sentence for each fact that a verdict words itself."""
    stale = [remake_token_files([facts.displaced_version])] if facts.displaced_version else []
    return [*stale, *facts.notes, *([DEMO_WARNING] if facts.is_demo else [])]


def remake_token_files(numbers: Sequence[int]) -> str:
    """The warning that these versions' token files can't be used with the version in hand."""
    return f"Token files must be made again: the ids differ from those of version {', '.join(map(str, numbers))}."


def text_names(texts: EvalSet) -> dict[str, str]:
    """What a reader calls each text, by its key."""
    names = {key: language_name(text.language) for key, text in texts.texts.items()}
    if RETENTION in texts.texts:
        languages = [text.language for text in texts.texts.values()]
        names[RETENTION] = retention_name(source_of(texts.texts[RETENTION].source), languages)
    return names


def retention_name(source: str, other_texts: list[str]) -> str:
    """What to call the text of a `retention_corpus`.

    No key states its language, so it is named after one only if its file or folder is, as `english/news.txt` is.
    """
    if is_sample(source) and source.endswith(RETENTION):
        return "English"
    words = set(re.findall("[a-z]+", "/".join(source.lower().split("/")[-2:])))
    languages = (words & profiles().keys()) - set(other_texts)
    if len(languages) == 1:
        return language_name(languages.pop())
    return f"the text of {source.rstrip('/').rpartition('/')[2]}"


def source_of(corpus: Mapping[str, Any]) -> str:
    """The path or the dataset that a corpus block's keys name, without credentials."""
    path = corpus.get("path")
    if path:
        return f"the text stored with {path}" if is_model_uri(path) else redact(path)
    parts = [corpus["hf_dataset"], corpus.get("hf_name") or corpus.get("hf_config")]
    return f"{'/'.join(filter(None, parts))} ({corpus.get('hf_split', 'train')})"


def language_name(key: str) -> str:
    """A profile's name as it is written in a sentence. Any other name, such as `code`, stays as the user gave it."""
    return key.title() if key in profiles() or key == "devanagari" else key


def is_sample(source: str) -> bool:
    """Whether a source is one of the bundled samples."""
    return source.startswith("sample:")


def tokenizer_notes(summary: Mapping[str, Any]) -> list[str]:
    """What a run's user should know about its tokenizer, although no gate judges it."""
    stats = summary["corpus_stats"]
    notes = [summary["pretokenizer"]["runtime_warning"], *summary.get("warnings", ())]
    if stats.get("eval_docs_left_out"):
        overlap = f"{stats['eval_docs_left_out']} of {stats['eval_docs']} evaluation documents"
        notes.append(f"{overlap} are in `corpus`, and were left out of training.")
    if stats.get("words_dropped_by_cap"):
        notes.append(
            f"`max_distinct_words` was hit and {stats['words_dropped_by_cap']:,} occurrences were dropped, so the "
            "tokenizer depends on `count_shards` and on the order of the documents."
        )
    return [respell_in(note, PipelineConfig, "extend") for note in notes if note]

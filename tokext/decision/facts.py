"""Gathering what a run's figures rest on, and naming its texts by their languages."""

import re
from collections.abc import Mapping
from typing import Any

from tokext.artifacts import RETENTION, TARGET, BpbResult
from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import PipelineConfig
from tokext.decision.results import Results
from tokext.formats.facts import RunFacts, TextFacts
from tokext.languages import profiles
from tokext.storage.urls import redact, redact_values


def run_facts(config: PipelineConfig, results: Results) -> RunFacts:
    """The sources and sizes of a run's texts, dated now."""
    texts = {}
    for key, each in results.named.items():
        sizes: dict[str, int] = {}
        if each.fertility:
            sizes |= each.fertility[0].totals.model_dump(include={"docs", "words"})
        for result in each.bpb[0].results.values() if each.bpb else ():
            sizes |= _scored(result)
        is_first = each is results.evaluations[TARGET]
        facts = text_facts(config, results.summary, TARGET if is_first else key, each.language)
        texts[key] = facts.model_copy(update=sizes)
    keys = {key: value for key, value in config.as_configured().items() if key != "cluster"}
    return with_settings(config, results.summary, texts).model_copy(update={"keys": redact_values(keys)})


def with_settings(config: PipelineConfig, summary: Mapping[str, Any], texts: dict[str, TextFacts]) -> RunFacts:
    """The facts of a run or a sweep that measured `texts`, and whose tokenizer has this summary."""
    has_scripts = all(config.extend.target_language(each.language).has_own_script for each in config.targets)
    return RunFacts(
        texts=texts,
        multiword_tokens=summary.get("multiword_tokens", 0),
        may_restrict_script=has_scripts and not config.extend.target_script_only,
        given_tokenizer=bool(config.tokenizer),
    )


def text_facts(config: PipelineConfig, summary: Mapping[str, Any], key: str, language: str) -> TextFacts:
    """The name and the sources of the evaluation text `key`, without its size."""
    if key == RETENTION:
        source = source_of(config.retention_corpus)
        return TextFacts(name=retention_name(source, [config.first_language.name, *config.languages]), source=source)
    target = config.targets[0] if key == TARGET else next((t for t in config.targets if t.language == key), None)
    if not target:
        kept = config.retention_corpora.get(key)
        return TextFacts(name=language_name(key), source=source_of(kept) if kept else "the text stored with a version")
    facts = TextFacts(name=language_name(language), source=source_of(target.eval_corpus or target.corpus))
    learned: dict[str, Any] = {"held_out": not (target.eval_corpus or config.scores_stored_text)}
    if not config.tokenizer:
        stats = summary.get("languages", {}).get(language, summary)["corpus_stats"]
        learned |= {"corpus": source_of(target.corpus), "weight": target.weight}
        learned |= {"training_docs": stats["training_docs"], "training_words": stats["words"]}
    return facts.model_copy(update=learned)


def trained_facts(sources: Mapping[str, str], scores: Mapping[str, BpbResult]) -> RunFacts:
    """The names, sources and sizes of the texts that a trained model was scored on, which `sources` has by key."""
    texts = {key: TextFacts(name=language_name(key), source=source) for key, source in sources.items()}
    texts[RETENTION] = TextFacts(name=retention_name(sources[RETENTION], list(sources)), source=sources[RETENTION])
    return RunFacts(texts={key: each.model_copy(update=_scored(scores[key])) for key, each in texts.items()})


def _scored(result: BpbResult) -> dict[str, int]:
    return {"scored_docs": result.num_docs, "scored_bytes": result.num_bytes}


def retention_name(source: str, targets: list[str]) -> str:
    """What to call the text of a `retention_corpus`.

    No key states its language, so it is named after one only if its file or folder is, as `english/news.txt` is.
    """
    if is_sample(source) and source.endswith(RETENTION):
        return "English"
    words = set(re.findall("[a-z]+", "/".join(source.lower().split("/")[-2:])))
    languages = (words & profiles().keys()) - set(targets)
    if len(languages) == 1:
        return language_name(languages.pop())
    return f"the text of {source.rstrip('/').rpartition('/')[2]}"


def source_of(corpus: CorpusConfig) -> str:
    """A corpus's path or dataset, without credentials."""
    if corpus.path:
        return redact(corpus.path)
    return "/".join(filter(None, [corpus.hf_dataset, corpus.hf_name or corpus.hf_config])) + f" ({corpus.hf_split})"


def language_name(key: str) -> str:
    """A profile's name as it is written in a sentence. Any other name, such as `code`, stays as the user gave it."""
    return key.title() if key in profiles() or key == "devanagari" else key


def is_sample(source: str) -> bool:
    """Whether a source is one of the bundled samples."""
    return source.startswith("sample:")

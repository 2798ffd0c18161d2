"""Wiring that both pipelines share, so that each finds the other's word counts and checkpoints in the cache."""

import logging
from typing import Any, NamedTuple

from zenml.client import Client

from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import PASSAGE_BYTES
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import PipelineConfig
from tokext.steps.build import init_embeddings, verify_checkpoint
from tokext.steps.definition import Keys
from tokext.steps.inputs import (
    count_shard,
    count_words,
    merge_counts,
    read_documents,
    read_probe_text,
    sample_running_text,
)
from tokext.steps.other_texts import gather_texts, pin_corpus
from tokext.steps.token_files import record_token_files, tokenize_check, tokenize_corpus, tokenize_part
from tokext.storage.urls import is_model_uri, is_url
from tokext.token_files.folder import TokenFolder

logger = logging.getLogger(__name__)

# Only these bear on the counting, so that another method or budget finds them in the cache.
_COUNTING_KEYS = {"script_normalizer", "remove_script", "max_distinct_words", "batch_size", "workers"}


class Counted(NamedTuple):
    """The artifacts of one target language: its corpus's fingerprint, its word counts and its evaluation text."""

    source: Any
    counts: Any
    eval_text: Any
    given_text: Any = None
    """The text of its `eval_corpus`, if it has one."""
    suffix: str = ""
    """What ends the ids of its steps."""


def count_targets(config: PipelineConfig, corpus: Any, eval_source: Any, opening_step: str) -> list[Counted]:
    """Add the steps that read and count each target language. The opening step has pinned the first one's corpora."""
    counted: list[Counted] = []
    for target in config.targets:
        suffix, source, given_text = "", corpus, None
        if counted:
            suffix = f"_{len(counted)}"
            source = pin_corpus(target.corpus.as_configured(), id=f"pin_corpus{suffix}", after=opening_step)
            given_text = target.eval_corpus and read_corpus(target.eval_corpus, f"eval_corpus{suffix}", opening_step)
        elif target.eval_corpus:
            given_text = read_documents(eval_source, id="read_eval_corpus")
        if config.tokenizer and given_text:  # nothing is learned, and nothing need be held out
            counted.append(Counted(source, None, given_text))
        else:
            counted.append(count(config, target.language, source, given_text, suffix))
    return counted


def count(config: PipelineConfig, language: str | None, source: Any, given_text: Any, suffix: str) -> Counted:
    """Add the steps that count one corpus, and hold text out of it unless some is given."""
    keys = {key: value for key, value in config.extend.as_configured().items() if key in _COUNTING_KEYS}
    counting = (language, keys, config.holdout.as_configured(), given_text)
    if (shards := config.count_shards) == 1:
        counts, eval_text = count_words(source, *counting, id=f"count_words{suffix}")
    else:
        parts = [count_shard(source, n, shards, *counting, id=f"count_shard{suffix}_{n}") for n in range(shards)]
        counts, eval_text = merge_counts(source, parts, *counting, id=f"count_words{suffix}")
    return Counted(source, counts, eval_text, given_text, suffix)


def read_corpus(block: CorpusConfig, name: str, opening_step: str) -> Any:
    """Add the steps that pin and read a further corpus, and return its documents."""
    return read_documents(pin_corpus(block.as_configured(), id=f"pin_{name}", after=opening_step), id=f"read_{name}")


def training_inputs(config: PipelineConfig, targets: list[Counted], *, multiword: bool) -> tuple[Any, dict[str, Any]]:
    """The first language's word counts, and the further inputs of a step that learns tokens, by name."""
    inputs: dict[str, Any] = {"other_counts": [each.counts for each in targets[1:]]}
    if multiword:
        chars = config.extend.multiword_sample_chars // len(targets)
        inputs["running_text"], *inputs["other_running_texts"] = (
            sample_running_text(each.source, each.eval_text, chars, id=f"sample_running_text{each.suffix}")
            for each in targets
        )
    return targets[0].counts, inputs


def extend_keys(run_keys: Keys) -> Keys:
    """The keys of the `extend` stage among those of a run, but for the base's."""
    shared = {key: run_keys[key] for key in ("language", "corpus", "languages") if key in run_keys}
    return {**run_keys.get("extend", {}), **shared}


def other_texts(config: PipelineConfig, base: Any, targets: list[Counted], vocabulary: Any, opening_step: str) -> Any:
    """Add the step that gathers the further evaluation texts, and return them. None if there can be none."""
    roles = [(target.language, "target") for target in config.targets[1:]]
    roles += [(name, "retention") for name in config.retention_corpora]
    if not (roles or is_model_uri(config.model_id) or is_model_uri(config.tokenizer or "")):
        return None
    texts = [each.eval_text for each in targets[1:]]
    texts += [read_corpus(block, f"retention_{name}", opening_step) for name, block in config.retention_corpora.items()]
    return gather_texts(base, targets[0].eval_text, config.first_language.name, roles, texts, vocabulary)


def build_checkpoint(
    options: InitOptions,
    base: Any,
    tokenizer: Any,
    engine_inputs: Any,
    texts: tuple[Any, Any],
    others: Any,
    suffix: str = "",
    after: str | None = None,
) -> tuple[Any, Any]:
    """Add the steps that build and verify a checkpoint. `texts` are the evaluation and retention texts."""
    # Other engines keep their checkpoints in the cache when these texts change.
    scored = (*texts, others) if options.engine_options.corpora else ()
    keys, multiple = options.as_configured(), options.pad_to_multiple_of
    checkpoint = init_embeddings(
        base, tokenizer, keys, engine_inputs, *scored, id=f"init_embeddings{suffix}", after=after
    )
    return checkpoint, verify_checkpoint(base, checkpoint, texts[1], multiple, id=f"verify_checkpoint{suffix}")


def scoring_inputs(config: PipelineConfig, probe_source: Any, texts: tuple[Any, Any], others: Any) -> tuple[Keys, Any]:
    """The keys of the scoring steps, and the text for their probe if they have one.

    The keys make the base's scores and the result's comparable: passages give both the same context, and a dtype
    that is settled here is part of both cache keys.
    """
    options = config.eval_init
    keys = {key: value for key, value in options.as_configured().items() if key != "probe_corpus"}
    keys["dtype"] = _scoring_dtype(config)
    if options.passage_bytes is None:  # a token holds at least a byte, so a passage fits in one window
        keys["passage_bytes"] = min(PASSAGE_BYTES, options.max_length)
    return keys, read_probe_text(probe_source, *texts, options.probe_keys(), others) if options.probe_steps else None


def write_token_files(
    config: PipelineConfig, report: Any, tokenizer: Any, targets: list[Counted], retention_text: Any, others: Any
) -> None:
    """Add the steps that write each target language's token files for the version in `report`, if any are asked for."""
    if (block := config.tokenize) is None:
        return
    _check_token_folder(block.output_dir, config)
    keys, trust = block.as_configured(), config.trust_remote_code
    tokenize_check(tokenizer, keys, trust)
    languages = [config.extend.target_language(target.language).name for target in config.targets]
    scored, files = [*(each.eval_text for each in targets), retention_text], []
    for number, (language, target) in enumerate(zip(languages, targets, strict=True)):
        suffix = f"_{number}" if number else ""
        inputs = report, tokenizer, target.source, target.eval_text, scored, language, keys, trust
        parts = [f"tokenize_part{suffix}_{index}" for index in range(block.parts)] if block.parts > 1 else []
        for index, id_ in enumerate(parts):
            tokenize_part(*inputs, index, others, id=id_)
        files.append(tokenize_corpus(*inputs, others, id=f"tokenize_corpus{suffix}", after=parts))
    record_token_files(report, languages, files)


def _check_token_folder(output_dir: str, config: PipelineConfig) -> None:
    """Refuse it now, and not after hours of scoring. On a cluster only the pods can tell."""
    if Client().active_stack.orchestrator.config.is_local:
        folder = TokenFolder(output_dir)
        folder.check_access()
        for target in config.targets:
            folder.check_outside(target.corpus)
    elif not is_url(output_dir):
        logger.warning("`tokenize.output_dir` is not a bucket's URL, so every pod must have %s mounted.", output_dir)


def _scoring_dtype(config: PipelineConfig) -> str:
    options = config.eval_init
    if options.model_dtype != "auto":
        return options.model_dtype
    if not Client().active_stack.orchestrator.config.is_local:
        return "float32" if options.device == "cpu" or config.cluster.gpu.gpus == 0 else "bfloat16"
    from tokext.inference.placement import choose_placement  # imports torch, which a submitter needn't

    return choose_placement(options.device).dtype

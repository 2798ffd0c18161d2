"""Wiring that both pipelines share, so that each finds the other's counts, checkpoints and scores in the cache.

The values here are ZenML's stand-ins for the artifacts that the steps will make, so they are typed `Any`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zenml.client import Client

from tokext.artifacts import TARGET
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.steps.build import init_embeddings, verify_checkpoint
from tokext.steps.definition import Keys
from tokext.steps.inputs import (
    count_shard,
    count_words,
    pin_input,
    read_keep_corpus,
    read_probe_text,
    sample_running_text,
)
from tokext.steps.measure import score_model
from tokext.steps.texts import gather_texts, pick_text
from tokext.steps.tracking import open_run

# Only these bear on the counting, so that another method or budget finds the counts in the cache.
_COUNTING_KEYS = {"script_normalizer", "remove_script", "max_distinct_words", "batch_size", "workers"}


class Target(NamedTuple):
    """The artifacts of one target language."""

    source: Any
    """Its corpus's fingerprint."""
    counts: Any
    eval_text: Any
    given_text: Any
    """The text of its `eval_corpus`, if it has one."""
    suffix: str
    """What ends the ids of its steps."""


class Wiring:
    """The steps of a pipeline up to its evaluation texts, and the means to add those that both pipelines go on with."""

    def __init__(self, config: PipelineConfig) -> None:
        is_sweep = isinstance(config, SweepConfig)
        self._config, self._opening = config, "open_sweep" if is_sweep else "open_run"
        self.base, given = open_run(config.step_keys(), is_sweep, id=self._opening)
        self.vocabulary = None
        if config.tokenizer:
            self.vocabulary = self.pin("model", {"model_id": config.tokenizer}, "pin_vocabulary")
        self.targets = [] if config.scores_stored_text else self._targets(given)
        eval_texts = [target.eval_text for target in self.targets]
        pins = [f"pin_corpus{target.suffix}" for target in self.targets]  # whose digests the last steps record
        self.texts = gather_texts(self.base, given, config.target_names, eval_texts, self.vocabulary, after=pins)
        self._keep_texts = [
            read_keep_corpus(
                self.pin("corpus", block.as_configured(), f"pin_keep_corpus_{n}"),
                self.texts,
                id=f"read_keep_corpus_{n}",
            )
            for n, (_, block) in enumerate(sorted(config.extend.keep.items()))
        ]
        self._probe_text = None

    def pin(self, kind: str, keys: Keys, step_id: str) -> Any:
        """Add a step that fingerprints an input. It waits for the MLflow run, in which its failure is recorded."""
        return pin_input(kind, keys, id=step_id, after=self._opening)

    def count(self, language: str | None, source: Any, given_text: Any, suffix: str) -> Target:
        """Add the steps that count one corpus, and hold text out of it unless some is given."""
        extend = {key: value for key, value in self._config.extend.as_configured().items() if key in _COUNTING_KEYS}
        keys = {"language": language, "extend": extend, "holdout": self._config.holdout.as_configured()}
        shards, parts = self._config.count_shards, []
        if shards > 1:
            parts = [
                count_shard(source, keys, n, shards, given_text, id=f"count_shard{suffix}_{n}") for n in range(shards)
            ]
        counts, eval_text = count_words(source, keys, parts, given_text, id=f"count_words{suffix}")
        return Target(source, counts, eval_text, given_text, suffix)

    def training_text(self, targets: list[Target], *, multiword: bool) -> tuple[list[Any], list[Any], list[Any]]:
        """Each language's word counts, its running text if multiword tokens need one, and each `keep` text."""
        running_texts, chars = [], self._config.extend.multiword_sample_chars // len(targets)
        if multiword:
            for each in targets:
                step_id = f"sample_running_text{each.suffix}"
                running_texts.append(sample_running_text(each.source, each.eval_text, chars, id=step_id))
        return [each.counts for each in targets], running_texts, self._keep_texts

    def build_checkpoint(
        self, options: InitOptions, tokenizer: Any, id_remap: Any, suffix: str = "", after: Sequence[str] = ()
    ) -> tuple[Any, Any]:
        """Add the steps that build and verify a checkpoint, and return it with its verification."""
        config, engine, keys = self._config, options.engine_options, options.as_configured()
        inputs = None
        if engine.corpora or engine.files or engine.urls or engine.models(config.first_language):
            pinned = {"init_embeddings": keys, "language": config.language, "extend": config.extend.as_configured()}
            inputs = self.pin("engine", pinned, f"pin_engine{suffix}")
        # An engine that learns from no text keeps its checkpoint in the cache when the texts change.
        scored = self.texts if engine.corpora else None
        checkpoint = init_embeddings(
            self.base, tokenizer, id_remap, keys, inputs, scored, id=f"init_embeddings{suffix}", after=list(after)
        )
        multiple = options.pad_to_multiple_of
        return checkpoint, verify_checkpoint(
            self.base, checkpoint, self.texts, multiple, id=f"verify_checkpoint{suffix}"
        )

    def scoring_keys(self) -> Keys:
        """The keys that every model is scored with. The dtype is settled here, to be part of their cache keys."""
        keys = {key: value for key, value in self._config.eval_init.as_configured().items() if key != "probe_corpus"}
        return keys | {"dtype": _scoring_dtype(self._config)}

    def score(self, counted: Any, checkpoint: Any, step_id: str, after: str, base: Any = None) -> Any:
        """Add a step that completes a measurement with a checkpoint's scores, or with the base's if there is none."""
        options, keys, base = self._config.eval_init, self.scoring_keys(), base or self.base
        if options.probe_steps and not self._probe_text:
            own = options.probe_corpus
            source = self.pin("corpus", own.as_configured(), "pin_probe_corpus") if own else self.targets[0].source
            self._probe_text = read_probe_text(source, self.texts, options.probe_keys())
        return score_model(base, self.texts, counted, keys, self._probe_text, checkpoint, id=step_id, after=after)

    def _targets(self, given: Any) -> list[Target]:
        config, targets = self._config, []
        for number, target in enumerate(config.targets):
            suffix = f"_{number}" if number else ""
            source, given_text = self.pin("corpus", target.corpus.as_configured(), f"pin_corpus{suffix}"), None
            if target.eval_corpus:
                given_text = pick_text(
                    given, config.target_names[number] if number else TARGET, id=f"read_eval_corpus{suffix}"
                )
            if config.tokenizer and given_text:  # nothing is learned, and nothing need be held out
                targets.append(Target(source, None, given_text, given_text, suffix))
            else:
                targets.append(self.count(target.language, source, given_text, suffix))
        return targets


def extend_keys(run_keys: Keys) -> Keys:
    """The keys of the `extend` stage among those of a run, but for the base's."""
    shared = {key: run_keys[key] for key in ("language", "corpus", "languages") if key in run_keys}
    return {**run_keys.get("extend", {}), **shared}


def _scoring_dtype(config: PipelineConfig) -> str:
    options = config.eval_init
    if options.model_dtype != "auto":
        return options.model_dtype
    if not Client().active_stack.orchestrator.config.is_local:
        return "float32" if options.device == "cpu" or config.cluster.gpu.gpus == 0 else "bfloat16"
    from tokext.inference.placement import choose_placement  # imports torch, which a submitter needn't

    return choose_placement(options.device).dtype

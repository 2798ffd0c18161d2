"""A run's inputs as a whole: checking them, and pinning them in the config file that repeats the run."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import getitem
from typing import Any

import yaml

from tokext.artifacts import Fingerprint, ModelRef
from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import PipelineConfig
from tokext.config.spelling import corpora_in, respell
from tokext.config.sweep import SweepConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError, check_all
from tokext.report.output import without_interpolation
from tokext.steps.support.pinning import fingerprint_corpus, fingerprint_model
from tokext.steps.support.space import require_weights
from tokext.storage.digests import json_digest
from tokext.storage.hub import local_folder
from tokext.storage.urls import is_model_uri
from tokext.token_files.folder import TokenFolder
from tokext.tokenizer.load import load_tokenizer

RUN_FILE = "run.yaml"
_DIGEST_MARK = "@sha256:"


def check_inputs(config: PipelineConfig) -> None:
    """Refuse mistyped paths, a folder with no weights and a folder for token files that can't be used, all at once."""
    checks = [partial(_check_folder, config, name) for name in (config.model_id, config.tokenizer) if name]
    check_all([*checks, *(partial(with_corpus, Corpus, key, block) for key, block in corpora(config).items())])
    if config.tokenize and config.reads_weights and not isinstance(config, SweepConfig):
        folder = TokenFolder(config.tokenize.output_dir)
        folder.check_access()
        for target in config.targets:
            folder.check_outside(target.corpus)


def check_base_suits(config: PipelineConfig) -> None:
    """Refuse a `vocab_size` or a `serve_with` that can't be met, before a corpus is counted."""
    options = config.extend
    if isinstance(config, SweepConfig):  # which leaves out an arm whose size can't be met
        options = options.model_copy(update={"vocab_size": None, "multiword_fraction": max(config.multiword_fractions)})
    if options.vocab_size or options.serve_with:
        from tokext.stages.extend import check_base

        source = config.base.at(config.tokenizer) if config.tokenizer else config.base
        check_base(options, load_tokenizer(source), source)


def corpora(config: PipelineConfig) -> dict[str, CorpusConfig]:
    """Each distinct corpus that the run reads, by the first key that names it."""
    named: dict[str, CorpusConfig | None] = {}
    for target in [] if config.scores_stored_text else config.targets:
        named[f"languages.{target.language}.corpus" if config.languages else "corpus"] = target.corpus
    named |= {each.key: each.corpus for each in config.evaluation_corpora}
    named |= {f"extend.keep.{name}": block for name, block in config.extend.keep.items()}
    named["eval_init.probe_corpus"] = config.eval_init.probe_corpus_in_use
    if config.train:
        named |= {f"train.replay.corpora.{name}": block for name, block in config.train.replay.corpora.items()}
    engines = [("init_embeddings", config.init_embeddings)]
    if isinstance(config, SweepConfig):
        engines += [(f"engines.{index}", engine) for index, engine in enumerate(config.engines)]
    for prefix, engine in engines:
        named |= {f"{prefix}.{engine.method}.{key}": block for key, block in engine.engine_options.corpora.items()}
    distinct: dict[str, CorpusConfig] = {}
    for key, block in named.items():
        if block and block not in distinct.values():
            distinct[key] = block
    return distinct


def with_corpus(action: Callable[[CorpusConfig], object], key: str, block: CorpusConfig) -> None:
    """Call `action` on a corpus block. An error's advice names the block's keys in full."""
    try:
        action(block)
    except TokextError as error:
        remedy = respell(error.remedy, CorpusConfig, (key,)).replace("the path", f"`{key}.path`")
        raise TokextError(error.name, error.cause, remedy) from None


def pinned_keys(config: PipelineConfig, base: Fingerprint) -> dict[str, Any]:
    """The run's keys with its models and corpora named for good, and under `pins` the digests of their contents.

    It raises `input_changed` if the config has a pin for one of them, and the contents are no longer those.
    """
    keys = config.as_configured()
    keys |= {"model_id": base.model.model_id, "revision": base.model.revision}
    pins = {base.model.model_id + _DIGEST_MARK + base.digest}
    if config.tokenizer:
        vocabulary = fingerprint_model(ModelRef(config.tokenizer))
        keys["tokenizer"] = vocabulary.model.model_id
        pins.add(vocabulary.model.model_id + _DIGEST_MARK + vocabulary.digest)
    if config.scores_stored_text:
        del keys["corpus"]
    read = {block.model_dump_json(): fingerprint_corpus(block) for block in corpora(config).values()}
    for path, block in corpora_in(config):
        source = read.get(block.model_dump_json())
        if source:
            reduce(getitem, path[:-1], keys)[path[-1]] = source.pinned
        if source and block.hf_dataset:  # its name alone, such as `json`, doesn't say which files are meant
            pins.add(f"{block.hf_dataset}#{json_digest(source.pinned)[:8]}{_DIGEST_MARK}{source.digest}")
        elif source and source.checksums:
            pins.add(source.pinned["path"] + _DIGEST_MARK + json_digest(source.checksums))
    _check_pins(config.pins, pins)
    return keys | {"pins": sorted(pins)}


def run_file(keys: dict[str, Any]) -> str:
    """The text of a config file with these keys."""
    return yaml.safe_dump({"parameters": without_interpolation(keys)}, sort_keys=False, allow_unicode=True)


def _check_pins(given: Iterable[str], found: set[str]) -> None:
    in_use = {pin.rpartition(_DIGEST_MARK)[0] for pin in found}
    for pin in given:
        source = pin.rpartition(_DIGEST_MARK)[0]
        if source in in_use and pin not in found:
            cause = f"{source} no longer has the contents that `pins` records"
            raise TokextError("input_changed", cause, "Restore it, or set `pins=[]` to run on it as it is now.")


def _check_folder(config: PipelineConfig, name: str) -> None:
    if not is_model_uri(name) and local_folder(config.model_ref(name)) and name == config.model_id:
        require_weights(config)

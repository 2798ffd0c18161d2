"""Checks of a run's models and corpora that need no step."""

from collections.abc import Callable
from functools import partial

from zenml.client import Client

from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import PipelineConfig
from tokext.config.spelling import respell
from tokext.config.sweep import SweepConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError, check_all
from tokext.pipelines.runtime.run_file import refuse_credentials
from tokext.steps.support.space import require_weights
from tokext.storage.hub import local_folder
from tokext.storage.urls import is_model_uri


def runs_here() -> bool:
    """Whether the active stack runs the steps on this machine."""
    return Client().active_stack.orchestrator.config.is_local


def check_inputs(config: PipelineConfig) -> None:
    """Refuse credentials, mistyped paths and a folder with no weights before any step. Pods have other paths."""
    refuse_credentials(config.as_configured())
    if runs_here():
        checks = [partial(_check_folder, config, name) for name in (config.model_id, config.tokenizer) if name]
        check_all([*checks, *(partial(with_corpus, Corpus, key, block) for key, block in corpora(config).items())])


def corpora(config: PipelineConfig) -> dict[str, CorpusConfig]:
    """Each distinct corpus that the run reads, by the first key that names it."""
    named: dict[str, CorpusConfig | None] = {}
    for target in [] if config.scores_stored_text else config.targets:
        named[f"languages.{target.language}.corpus" if config.languages else "corpus"] = target.corpus
    named |= {each.key: each.corpus for each in config.evaluation_corpora}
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


def _check_folder(config: PipelineConfig, name: str) -> None:
    if not is_model_uri(name) and local_folder(config.model_ref(name)) and name == config.model_id:
        require_weights(config)

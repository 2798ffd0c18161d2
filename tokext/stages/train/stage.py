"""The `train` stage: find the text that must not be trained on, make the token files and the replay text, and train."""

import logging
from functools import partial
from pathlib import Path

from huggingface_hub import constants

from tokext.artifacts import RETENTION, TARGET, Checkpoint, Documents, ModelRef
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.tokenize import TokenizeConfig
from tokext.config.train import TrainConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.stages.tokenize import TokenizeJob
from tokext.stages.train.models import Subject
from tokext.stages.train.replay import ReplayRequest, write_replay
from tokext.stages.train.run import TRAINED, TrainingRun
from tokext.storage.digests import file_digest, folder_digest, json_digest
from tokext.storage.folder import Folder
from tokext.storage.hub import fetch_model, open_version
from tokext.storage.paths import output_path
from tokext.storage.staging import check_parent
from tokext.storage.urls import is_model_uri, is_url

logger = logging.getLogger(__name__)


def train(config: TrainConfig) -> Checkpoint | None:
    """Train `model` and write it to `output_dir`. A call that was cut short resumes. Further nodes return None."""
    output = output_path(config.output_dir)
    work_dir = config.work_dir or f"{output}.work"
    if not config.node_rank:
        _check_output(output, work_dir)
    run = TrainingRun(Subject(ModelRef(config.model, None, config.trust_remote_code)), config, work_dir)
    if config.node_rank:
        run.follow(config.node_rank)
        return None
    scored = _scored_texts(config, run.subject)
    with run.work.led():
        token_files = config.token_files or _tokenize(config, run, scored)
        run.lead(token_files, partial(cached_replay, config, run.subject), scored, output)
    run.work.remove()
    logger.info("Wrote the trained checkpoint to %s.", output)
    return Checkpoint(output)


def _check_output(output: Path, work_dir: str) -> None:
    """Refuse a folder that holds anything. A trained model took too long to be replaced unasked."""
    check_parent(output)
    if output.is_file() or any(output.glob("*")) or output.is_mount():
        kind = f"a {TRAINED}" if output.is_dir() and Checkpoint(output).training else "in use"
        raise TokextError("output_dir_not_empty", f"{output} is {kind} already", "Choose another `output_dir`.")
    if not is_url(work_dir):
        work = output_path(work_dir)
        if work.is_relative_to(output) or output.is_relative_to(work):
            raise TokextError(
                "invalid_value", "one of `work_dir` and `output_dir` lies in the other", "Keep them apart."
            )


def _scored_texts(config: TrainConfig, subject: Subject) -> dict[str, Documents]:
    """The texts to score and to leave out: those of the model's version, and those that the config gives."""
    given = {name: each.eval_corpus for name, each in config.languages.items() if each.eval_corpus}
    if config.eval_corpus:
        given[TARGET] = config.eval_corpus
    texts = _version_texts(config, subject, has_own_texts=bool(given))
    if RETENTION not in texts:
        given[RETENTION] = CorpusConfig(path="sample:retention")
    for name, corpus in given.items():
        key = f"given_{name}" if name in texts else name
        texts[key] = Documents(Corpus(corpus, SCORING_DOC_CAP).read_spread(), corpus.as_configured())
    return texts


def _version_texts(config: TrainConfig, subject: Subject, *, has_own_texts: bool) -> dict[str, Documents]:
    """What the model's version was measured on. For a hand-off, that is looked up only if a corpus may hold it."""
    uri, handoff = config.model, Path(subject.checkpoint.model_id).with_name("handoff.json")
    reads_corpora = not config.token_files or config.replay.corpora
    if not is_model_uri(uri) and handoff.exists() and reads_corpora:
        uri = read_json(handoff)["model_uri"]
    if not is_model_uri(uri):
        return {}
    try:
        with open_version(uri) as version:
            stored = {name: text.documents for name, text in version.evaluation_texts().items()}
    except TokextError as error:
        if has_own_texts and uri != config.model:
            logger.warning("Only `eval_corpus` is left out of training, since %s.", error.cause)
            return {}
        cause = f"the text that {uri} is scored on must be left out of training, but {error.cause}"
        raise TokextError(
            error.name, cause, "Set `eval_corpus` to that text, or use the run's `token_files`."
        ) from None
    # The run may have cut the documents to a `max_doc_chars`, which is then the length of the longest.
    return {name: Documents(texts, {"max_doc_chars": max(map(len, texts))}) for name, texts in stored.items()}


def _tokenize(config: TrainConfig, run: TrainingRun, scored: dict[str, Documents]) -> list[str]:
    corpora = [config.corpus] if config.corpus else [each.corpus for each in config.languages.values()]
    keys = {
        "tokenizer": run.subject.checkpoint.model_id,
        "trust_remote_code": config.trust_remote_code,
        "output_dir": f"{run.work.location}/tokens",
    }
    jobs = [TokenizeConfig.parse(keys | {"corpus": corpus}) for corpus in corpora]
    return [TokenizeJob(job, list(scored.values()), own_folder=True).finish().path for job in jobs]


def cached_replay(config: TrainConfig, subject: Subject, request: ReplayRequest) -> list[str]:
    """The written replay text, which is kept under HF_HOME by the contents of its writer and of the code that asks."""
    writer, new_ids = subject.checkpoint, subject.new_ids
    if config.base_model:
        writer, new_ids = writer.at(fetch_model(config.model_ref(config.base_model))), []
    code = file_digest(Path(__file__).with_name("replay.py"))
    name = f"{json_digest([folder_digest(Path(writer.model_id)), request, code])}.json"
    cache = Folder(Path(constants.HF_ASSETS_CACHE, "tokext", "replay"))
    if cache.read_json(name) is None:
        cache.write_json(name, write_replay(writer, request, config.device, new_ids))
    return list(cache.read_json(name))

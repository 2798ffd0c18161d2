"""Steps that write a registered version's corpora as token files.

They are uncached: the files lie outside the artifact store, and a shard that is already whole is not written again.
A result that failed its gates gets no files.
"""

import logging
from typing import TYPE_CHECKING, Annotated

from tokext.artifacts import Documents, ExtendedTokenizer, Fingerprint, ModelRef, NamedTexts, RunReport
from tokext.config.corpus import CorpusConfig
from tokext.config.tokenize import TokenizeBlock, TokenizeConfig
from tokext.corpus.reader import Corpus
from tokext.materializers import token_files  # noqa: F401 (importing a materializer registers it)
from tokext.steps.definition import Keys, uncached_step
from tokext.steps.support.pinning import check_corpus_unchanged
from tokext.token_files.manifest import TokenFiles

if TYPE_CHECKING:
    from tokext.stages.tokenize import TokenizeJob

logger = logging.getLogger(__name__)


@uncached_step
def tokenize_check(tokenizer: ExtendedTokenizer, keys: Keys, trust_remote_code: bool) -> None:
    """Refuse a tokenizer whose tokens around a document can't be told, before hours are spent on its weights."""
    from tokext.stages.tokenize.special_tokens import end_id, start_id
    from tokext.tokenizer.load import load_tokenizer

    loaded = load_tokenizer(ModelRef(str(tokenizer.path), trust_remote_code=trust_remote_code))
    block = TokenizeBlock.parse(keys)
    start_id(loaded.hf, "the tokenizer", block)
    end_id(loaded.hf, "the tokenizer", block)


@uncached_step
def tokenize_part(
    report: RunReport,
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    eval_text: Documents,
    scored: list[Documents],
    language: str,
    keys: Keys,
    trust_remote_code: bool,
    index: int,
    others: NamedTexts | None = None,
) -> None:
    """Write every `parts`-th shard of a corpus, from shard `index` on."""
    if report.failed:
        return
    job = _job(tokenizer, source, eval_text, scored, language, keys, trust_remote_code, others)
    job.write_part(index, TokenizeBlock.parse(keys).parts)


@uncached_step
def tokenize_corpus(
    report: RunReport,
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    eval_text: Documents,
    scored: list[Documents],
    language: str,
    keys: Keys,
    trust_remote_code: bool,
    others: NamedTexts | None = None,
) -> Annotated[TokenFiles | None, "token_files"]:
    """Write the shards that no part has written. They hold no scored text, and `eval_text` is the validation set."""
    if report.failed:
        logger.info("No %s token files are written, because a gate failed.", language)
        return None
    job = _job(tokenizer, source, eval_text, scored, language, keys, trust_remote_code, others)
    files = job.finish(f"models:/{report.model_name}/{report.version}")
    logger.info("Wrote %s tokens of %s documents to %s.", f"{files.tokens:,}", f"{files.documents:,}", files.path)
    return files


@uncached_step
def record_token_files(report: RunReport, languages: list[str], files: list[TokenFiles | None]) -> None:
    """Note each language's token files on the registered version, where `tokext handoff` finds them."""
    from tokext.registry.token_files import record_folders  # MLflow takes seconds to import
    from tokext.steps.support.mlflow_store import connect

    if report.failed:
        return
    folders = {language: each.path for language, each in zip(languages, files, strict=True) if each}
    with connect() as client:
        record_folders(client, report.model_name, report.version, folders)


def _job(
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    eval_text: Documents,
    scored: list[Documents],
    language: str,
    keys: Keys,
    trust_remote_code: bool,
    others: NamedTexts | None,
) -> "TokenizeJob":
    from tokext.stages.tokenize import TokenizeJob

    # The run's checksums hold for the same list of files. The job itself checks those that it reads.
    check_corpus_unchanged(source, Corpus(CorpusConfig.parse(source.pinned)), files_read=range(0))
    block = TokenizeBlock.parse(keys)
    lifted = {"samples": 0, "num_docs": None, "max_doc_chars": 0} if block.whole_corpus else {}
    shared = {key: value for key, value in keys.items() if key in TokenizeConfig.model_fields}
    inputs = {"tokenizer": tokenizer.path, "trust_remote_code": trust_remote_code, "corpus": source.pinned | lifted}
    inputs["output_dir"] = f"{block.output_dir.rstrip('/')}/{language}"
    if others:  # an earlier run may have held them out of this corpus, cut to its `max_doc_chars`
        scored = [*scored, *(Documents(texts, source.pinned) for texts in others.texts.values())]
    config = TokenizeConfig.parse(shared | inputs)
    # In a folder of their own, the files never replace an earlier version's, which a job may be reading.
    return TokenizeJob(config, scored, source.checksums, validation=eval_text.texts, own_folder=True)

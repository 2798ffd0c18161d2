"""Steps that write a registered version's corpora as token files.

They are uncached: the files lie outside the artifact store, and a shard that is already whole is not written again.
"""

import logging
from typing import TYPE_CHECKING, Annotated

from tokext.artifacts import Documents, ExtendedTokenizer, Fingerprint, NamedTexts, RunReport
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
def tokenize_part(
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    scored: list[Documents],
    language: str,
    keys: Keys,
    trust_remote_code: bool,
    index: int,
    others: NamedTexts | None = None,
) -> None:
    """Write every `parts`-th shard of a corpus, from shard `index` on."""
    job = _job(tokenizer, source, scored, language, keys, trust_remote_code, others)
    job.write_part(index, TokenizeBlock.parse(keys).parts)


@uncached_step
def tokenize_corpus(
    report: RunReport,
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    scored: list[Documents],
    language: str,
    keys: Keys,
    trust_remote_code: bool,
    others: NamedTexts | None = None,
) -> Annotated[TokenFiles, "token_files"]:
    """Write the shards that no part has written, and `tokens.json`. The scored documents are left out."""
    job = _job(tokenizer, source, scored, language, keys, trust_remote_code, others)
    files = job.finish(f"models:/{report.model_name}/{report.version}")
    logger.info("Wrote %s tokens of %s documents to %s.", f"{files.tokens:,}", f"{files.documents:,}", files.path)
    return files


@uncached_step
def record_token_files(report: RunReport, languages: list[str], files: list[TokenFiles]) -> None:
    """Note each language's token files on the registered version, where `tokext handoff` finds them."""
    from tokext.registry.token_files import record_folders  # MLflow takes seconds to import
    from tokext.steps.support.mlflow_store import connect

    folders = {language: each.path for language, each in zip(languages, files, strict=True)}
    with connect() as client:
        record_folders(client, report.model_name, report.version, folders)


def _job(
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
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
    scored = [*scored, *(others.documents.values() if others else ())]
    # In a folder of their own, the files never replace an earlier version's, which a job may be reading.
    return TokenizeJob(TokenizeConfig.parse(shared | inputs), scored, source.checksums, own_folder=True)

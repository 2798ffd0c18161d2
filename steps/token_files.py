"""Steps that write a registered version's corpora as token files.

They are uncached: the files lie outside the artifact store, and a shard that is already whole is not written again.
Their `keys` are those of the `tokenize` block, with the run's `trust_remote_code`.
"""

from typing import TYPE_CHECKING, Annotated

from tokext.artifacts import Documents, ExtendedTokenizer, Fingerprint, ModelRef, RunReport
from tokext.config.corpus import CorpusConfig
from tokext.config.tokenize import TokenizeBlock, TokenizeConfig
from tokext.corpus.reader import Corpus
from tokext.measurements import EvalSet
from tokext.steps.definition import Keys, uncached_step
from tokext.steps.support.pinning import check_corpus_unchanged
from tokext.storage.urls import is_model_uri
from tokext.token_files.manifest import TokenFiles

if TYPE_CHECKING:
    from tokext.stages.tokenize import TokenizeJob


@uncached_step
def tokenize_check(tokenizer: ExtendedTokenizer, keys: Keys) -> None:
    """Refuse a tokenizer whose tokens around a document can't be told, before hours are spent on its weights."""
    from tokext.stages.tokenize.special_tokens import end_id, start_id
    from tokext.tokenizer.load import load_tokenizer

    loaded = load_tokenizer(ModelRef(str(tokenizer.path), trust_remote_code=keys["trust_remote_code"]))
    start_id(loaded.hf, "the tokenizer", _block(keys))
    end_id(loaded.hf, "the tokenizer", _block(keys))


@uncached_step
def tokenize_part(
    report: RunReport,
    tokenizer: ExtendedTokenizer,
    source: Fingerprint,
    texts: EvalSet,
    language: str,
    keys: Keys,
    index: int,
) -> None:
    """Write every `parts`-th shard of a corpus, from shard `index` on. It takes the `report` only to wait for it."""
    _job(tokenizer, source, texts, language, keys).write_part(index, _block(keys).parts)


@uncached_step
def tokenize_corpus(
    report: RunReport, tokenizer: ExtendedTokenizer, source: Fingerprint, texts: EvalSet, language: str, keys: Keys
) -> Annotated[TokenFiles, "token_files"]:
    """Write the shards that no part has written. They hold no scored text, and the language's is the validation set."""
    from tokext.stages.tokenize.stage import with_split_warning

    job = _job(tokenizer, source, texts, language, keys)
    return with_split_warning(job.finish(f"models:/{report.model_name}/{report.version}"))


@uncached_step
def record_token_files(report: RunReport, languages: list[str], files: list[TokenFiles]) -> None:
    """Note each language's token files on the registered version, where `tokext handoff` finds them."""
    from tokext.registry.manifest import record_folders  # MLflow takes seconds to import
    from tokext.steps.support.mlflow_store import connect

    folders = {language: each.path for language, each in zip(languages, files, strict=True)}
    with connect() as client:
        record_folders(client, report.model_name, report.version, folders)


def _block(keys: Keys) -> TokenizeBlock:
    return TokenizeBlock.parse({key: value for key, value in keys.items() if key != "trust_remote_code"})


def _job(tokenizer: ExtendedTokenizer, source: Fingerprint, texts: EvalSet, language: str, keys: Keys) -> "TokenizeJob":
    from tokext.stages.tokenize import TokenizeJob

    # The run's checksums hold for the same list of files. The job itself checks those that it reads.
    check_corpus_unchanged(source, Corpus(CorpusConfig.parse(source.pinned)), files_read=range(0))
    block, corpus = _block(keys), source.pinned
    if block.whole_corpus:
        corpus = corpus | {"samples": 0, "num_docs": None, "max_doc_chars": 0}
    shared = {key: value for key, value in keys.items() if key in TokenizeConfig.model_fields}
    own = {"tokenizer": tokenizer.path, "corpus": corpus, "output_dir": f"{block.output_dir.rstrip('/')}/{language}"}
    scored = []
    for text in texts.scored.values():
        # An earlier run may have held a stored text out of this corpus, cut to its `max_doc_chars`.
        is_stored = is_model_uri(text.source.get("path") or "")
        scored.append(Documents(text.texts, source.pinned) if is_stored else text)
    validation = next(text.documents for text in texts.texts.values() if text.language == language)
    # In a folder of their own, the files never replace an earlier version's, which a job may be reading.
    config = TokenizeConfig.parse(shared | own)
    return TokenizeJob(config, scored, source.checksums, validation=validation, own_folder=True)

"""The `extend` stage: check the inputs, and read the corpora while the base loads."""

import logging
import time

from tokext.artifacts import (
    Documents,
    ExtendedTokenizer,
    ModelRef,
    TrainingText,
)
from tokext.compute.cores import using_workers, worker_count
from tokext.compute.workers import meanwhile
from tokext.config.corpus import SCORING_DOC_CAP, TRAINING_DOC_CAP
from tokext.config.extend import ExtendConfig, ExtendOptions
from tokext.config.targets import Target
from tokext.corpus.chunk_table import load_compiled_code
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Overlap, sample_corpus, shared_length
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.reader import Corpus
from tokext.corpus.words import PackedWords
from tokext.errors import TokextError
from tokext.languages import Language, combine
from tokext.stages.extend.extender import KIND, Extender
from tokext.stages.extend.fixed_size import (
    check_size,
    read_keep_text,
)
from tokext.stages.extend.serving import check_runtime
from tokext.storage.hub import local_folder
from tokext.storage.paths import expand_home
from tokext.storage.staging import check_replaceable
from tokext.tokenizer.as_written import as_written
from tokext.tokenizer.harmony import harmony_warning
from tokext.tokenizer.load import LoadedTokenizer, load_tokenizer

logger = logging.getLogger(__name__)


def extend(config: ExtendConfig) -> ExtendedTokenizer:
    """Learn `extension_size` tokens from the corpus, and write the tokenizer to `output_dir/<method>`."""
    started = time.perf_counter()
    languages = config.target_languages
    combine(languages).check_options(config.method, config.target_script_only)
    folder = expand_home(config.output_dir) / config.method
    check_replaceable(folder, KIND)
    base_folder = local_folder(config.base)
    if base_folder and base_folder.resolve() == folder.resolve():
        raise TokextError("output_overlaps_input", f"{folder} is the base itself", "Choose another `output_dir`.")
    corpora = [ParallelCorpus(target.corpus, TRAINING_DOC_CAP) for target in config.targets]
    retention = Documents(
        list(Corpus(config.retention_corpus, SCORING_DOC_CAP)), config.retention_corpus.as_configured()
    )

    keep_corpora = {name: Corpus(block, TRAINING_DOC_CAP) for name, block in config.keep.items()}

    def read() -> list[tuple[PackedWords, list[str]]]:
        return [_read(config, *each) for each in zip(config.targets, corpora, languages, strict=True)]

    with using_workers(config.workers), meanwhile(read) as text_of_each_language:
        base = load_tokenizer(config.base)
        logger.info("The base has %s ids.", f"{len(base.bpe):,}")  # an unsupported base ends the long read here
        warning = harmony_warning(base)
        if warning:
            logger.warning("%s", warning)
        check_base(config, base, config.base)
        keep = {name: read_keep_text(corpus) for name, corpus in keep_corpora.items()}
        load_compiled_code()
        training = [TrainingText(words.unpacked(), running) for words, running in text_of_each_language()]
    Extender(config, base, training, retention, keep).write(folder, started)
    return ExtendedTokenizer(folder)


def check_base(options: ExtendOptions, base: LoadedTokenizer, source: ModelRef) -> None:
    """Refuse a `vocab_size` or a `serve_with` that this base rules out, which takes no text to tell."""
    check_size(options, len(base.bpe))
    if options.serve_with:
        check_runtime(options, as_written(base, source)[0])


def _read(
    config: ExtendConfig, target: Target, corpus: ParallelCorpus, language: Language
) -> tuple[PackedWords, list[str]]:
    workers, chars = worker_count(), config.multiword_sample_chars // len(config.targets)
    scored, length, split = [], None, None
    if target.eval_corpus:
        scored = list(Corpus(target.eval_corpus, SCORING_DOC_CAP))
        length = shared_length(target.corpus.max_doc_chars, target.eval_corpus.max_doc_chars)
        split = Overlap(scored, length)
    words = Counting(split, language.normalize, config.max_distinct_words, config.batch_size, workers).packed(corpus)
    return words, sample_corpus(corpus, scored, chars, workers, length) if config.multiword_budget else []

"""A corpus as Megatron's token files, written shard by shard."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from tokext.artifacts import Documents
from tokext.compute.cores import using_workers, worker_count
from tokext.compute.workers import meanwhile, parallel_stream
from tokext.config.tokenize import TokenizeConfig
from tokext.corpus.chunks import batches
from tokext.corpus.fingerprint import CorpusFingerprint, fingerprint, remember_checksums
from tokext.corpus.holdout import ScoredText
from tokext.corpus.parallel import Slice
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Tally
from tokext.errors import TokextError
from tokext.stages.tokenize.loading import load_for_job
from tokext.stages.tokenize.plan import ShardPlan
from tokext.stages.tokenize.shards import Progress, Receipt, whole_shard, write_shard
from tokext.storage.digests import json_digest
from tokext.storage.urls import redact_values
from tokext.token_files.blend import blends_of
from tokext.token_files.folder import TokenFolder, shard_name, validation_name
from tokext.token_files.manifest import BLEND_JSON, RULES_VERSION, TOKENS_JSON, TokenFiles, TokenShard
from tokext.token_files.megatron import FEWEST_DOCUMENTS, token_dtype

logger = logging.getLogger(__name__)

_BATCH_DOCS = 10_000


def tokenize(config: TokenizeConfig) -> TokenFiles:
    """Write a corpus as token files in `config.output_dir`. The shards that an earlier call finished are kept."""
    return with_split_warning(TokenizeJob(config).finish())


def with_split_warning(files: TokenFiles) -> TokenFiles:
    """The files, after a warning if Megatron can't split them as it usually does."""
    if files.documents < FEWEST_DOCUMENTS:
        message = "%s documents are too few for Megatron's `split: 9999,8,2`. Give it %s, which needs no split."
        logger.warning(message, f"{files.documents:,}", BLEND_JSON)
    return files


class TokenizeJob:
    """The shards of one corpus under one tokenizer. Any number of machines may each write a part of them.

    The `scored` documents are left out, and the `validation` texts get a shard of their own. `checksums` are those of
    the corpus's files, where they are known. With `own_folder`, the files go into a folder inside `output_dir` that is
    named after their contents.
    """

    def __init__(
        self,
        config: TokenizeConfig,
        scored: Sequence[Documents] = (),
        checksums: Sequence[str] = (),
        *,
        validation: Sequence[str] = (),
        own_folder: bool = False,
    ) -> None:
        self._config, self._workers = config, worker_count(config.workers)
        self._validation, self._own_folder = validation, own_folder
        self._folder = TokenFolder(config.output_dir)
        self._folder.check_access()
        self._folder.check_outside(config.corpus)
        if not own_folder:
            self._folder.check_is_ours()
        Corpus(config.corpus)  # refuses a mistyped path at once
        excluded = ScoredText(scored, config.corpus.max_doc_chars)

        def survey() -> tuple[CorpusFingerprint, list[list[Slice]]]:
            source = fingerprint(config.corpus, dict(enumerate(checksums)))
            return source, ShardPlan(source, excluded).shards(config.max_shards)

        with using_workers(self._workers), meanwhile(survey) as surveyed:
            self._tokenizer = load_for_job(config)
            self._source, self._slices = surveyed()
        remember_checksums(self._source.stamps)
        self._plan = ShardPlan(self._source, excluded)
        self._dtype = token_dtype(self._tokenizer.vocab_size)
        left_out = json_digest([[each.texts, each.source.get("max_doc_chars")] for each in scored])
        digests = [
            json_digest([self._tokenizer.encoding_digest, left_out, self._plan.digest(slices)])
            for slices in self._slices
        ]
        self._names = [shard_name(index, digest) for index, digest in enumerate(digests)]
        self._validation_name = validation_name(json_digest([self._tokenizer.encoding_digest, list(validation)]))
        if own_folder:
            self._folder = self._folder.inner(json_digest([*digests, self._validation_name]))

    def write_part(self, index: int, parts: int) -> None:
        """Write every `parts`-th shard, from shard `index` on."""
        self._check_no_other_files()
        self._write(range(index, len(self._names), parts))

    def finish(self, tokenizer_name: str | None = None) -> TokenFiles:
        """Write the shards that are missing, and then `tokens.json`, which gives the tokenizer this name if set."""
        tokenizer_name = tokenizer_name or self._tokenizer.name
        self._check_no_other_files()
        with self._folder.removed_if_empty():
            training = self._write(range(len(self._names)))
            try:
                self._check_has_tokens(training, tokenizer_name)
            except TokextError:
                self._folder.remove_shards(lambda name: name in self._names)
                raise
        validation = self._write_validation()
        self._check_no_other_files()  # another job may have finished here by now
        sizes = self._folder.sizes()
        lost = [receipt.shard.name for receipt in training + validation if not receipt.is_present(sizes)]
        if lost:
            cause = f"{lost[0]} was removed from {self._folder.label} during the run"
            raise TokextError("missing_token_files", cause, "Give each job its own `output_dir`, and run again.")
        files = self._manifest(training, validation, tokenizer_name)
        self._folder.write_json(TOKENS_JSON, files.model_dump(mode="json"))
        self._folder.write_json(BLEND_JSON, blends_of([files]))
        self._folder.remove_shards(lambda name: name not in (*self._names, self._validation_name))
        return files

    def _write(self, indices: range) -> list[Receipt]:
        """The receipts of these shards, of which those that aren't whole are written first."""
        workers = self._workers if self._folder.is_shared else 1
        results = parallel_stream(partial(self._work, self._folder.sizes()), indices, workers)
        receipts, written = [], set()
        with using_workers(self._workers), closing(results), Progress(len(indices)) as progress:
            for index, result in results:
                if isinstance(result, Receipt):
                    receipts.append(result)
                    progress.advance(written=index in written, kept=index not in written)
                else:
                    written.add(index)
                    progress.advance(tokens=result)
            self._check_corpus_unchanged(written)
        return receipts

    def _work(self, sizes: Mapping[str, int], index: int) -> Iterator[int | Receipt]:
        """The counts of tokens that are written for a shard, none if it is whole already, and then its receipt."""
        name, tally = self._names[index], Tally()
        receipt = whole_shard(self._folder, name, sizes)
        if receipt:
            yield receipt
            return
        yield 0
        texts = self._plan.read(self._slices[index], tally)
        yield from write_shard(
            self._folder, name, batches(texts, _BATCH_DOCS), tally, self._tokenizer.encoder, self._dtype
        )

    def _write_validation(self) -> list[Receipt]:
        """The receipt of the validation shard, if there is text for one. It is written first unless it is whole."""
        if not self._validation:
            return []
        name, texts = self._validation_name, batches(self._validation, _BATCH_DOCS)
        receipt = whole_shard(self._folder, name, self._folder.sizes())
        if receipt:
            return [receipt]
        results = write_shard(self._folder, name, texts, Tally(), self._tokenizer.encoder, self._dtype)
        return [result for result in results if isinstance(result, Receipt)]

    def _check_no_other_files(self) -> None:
        """Refuse a folder with finished files other than this job's own, since a training job may be reading them."""
        files = None if self._own_folder else self._folder.finished()
        if files is None:
            return
        is_same_text = files.corpus_digest == self._source.digest
        if is_same_text and files.shard_names <= {*self._names, self._validation_name}:
            return
        if files.tokenizer_digest != self._tokenizer.digest:
            origin = f"another tokenizer, {files.tokenizer}"
        elif files.outdated:
            origin = "an earlier release"
        else:
            origin = "another corpus or other options"
        cause = f"{self._folder.label} holds finished token files of {origin}, which a job may be reading"
        raise TokextError("output_dir_not_empty", cause, "Choose another `output_dir`, or delete the folder yourself.")

    def _check_corpus_unchanged(self, written: set[int]) -> None:
        """A shard's name vouches for its text, so the shards must go if that may have changed while it was read."""
        read = {piece.shard for index in written for piece in self._slices[index]}
        unread = {index: checksum for index, checksum in enumerate(self._source.checksums) if index not in read}
        if fingerprint(self._source.pinned, unread).digest != self._source.digest:
            self._folder.remove_shards({self._names[index] for index in written}.__contains__)
            raise self._plan.corpus_changed()

    def _check_has_tokens(self, receipts: list[Receipt], tokenizer_name: str) -> None:
        self._plan.corpus.report(receipt.tally for receipt in receipts)
        if any(receipt.sizes for receipt in receipts):
            return
        if any(receipt.tally.get("held_out") for receipt in receipts):
            cause = f"every document of {self._plan.corpus.label} is also text that the model is scored on"
            raise TokextError("only_scored_text", cause, "Give a larger `corpus`, or another `eval_corpus`.")
        cause = f"{tokenizer_name} makes no tokens of {self._plan.corpus.label}"
        raise TokextError("no_tokens", cause, "Check that it is the right tokenizer.")

    def _manifest(self, training: list[Receipt], validation: list[Receipt], tokenizer_name: str) -> TokenFiles:
        shards = [receipt.shard for receipt in training if receipt.sizes]
        validation_shards = [receipt.shard for receipt in validation if receipt.sizes]
        return TokenFiles(
            path=self._folder.label,
            tokenizer=tokenizer_name,
            tokenizer_digest=self._tokenizer.digest,
            vocab_size=self._tokenizer.vocab_size,
            dtype=self._dtype,
            bos_id=self._tokenizer.bos_id,
            eos_id=self._tokenizer.eos_id,
            corpus=redact_values(self._config.corpus.as_configured()),
            corpus_digest=self._source.digest,
            documents=sum(shard.documents for shard in shards),
            tokens=sum(shard.tokens for shard in shards),
            held_out_documents=sum(receipt.tally.get("held_out", 0) for receipt in training),
            blend=self._blend(shards),
            shards=shards,
            validation_blend=self._blend(validation_shards),
            validation_shards=validation_shards,
            other_eos_token=self._tokenizer.other_eos_token,
            parse_special_tokens=self._config.parse_special_tokens,
            rules_version=RULES_VERSION,
        )

    def _blend(self, shards: list[TokenShard]) -> list[str]:
        return [entry for shard in shards for entry in (str(shard.tokens), f"{self._folder.label}/{shard.name}")]

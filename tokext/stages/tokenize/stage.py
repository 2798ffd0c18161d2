"""A corpus as Megatron's token files, written shard by shard."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tokext.artifacts import Documents
from tokext.compute.cores import using_workers, worker_count
from tokext.compute.workers import Workers, meanwhile
from tokext.config.tokenize import TokenizeConfig
from tokext.corpus.chunks import batches
from tokext.corpus.fingerprint import fingerprint, remember_checksums
from tokext.corpus.holdout import ScoredText
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Tally
from tokext.errors import TokextError
from tokext.stages.tokenize.loading import load_for_job
from tokext.stages.tokenize.plan import ShardedCorpus
from tokext.stages.tokenize.progress import Progress
from tokext.stages.tokenize.shards import Receipt, whole_shard, write_shard
from tokext.storage.digests import json_digest
from tokext.storage.urls import redact_values
from tokext.token_files.folder import TokenFolder, shard_name
from tokext.token_files.manifest import TOKENS_JSON, TokenFiles
from tokext.token_files.megatron import token_dtype

_BATCH_DOCS = 10_000


def tokenize(config: TokenizeConfig) -> TokenFiles:
    """Write a corpus as token files in `config.output_dir`. The shards that an earlier call finished are kept."""
    return TokenizeJob(config).finish()


class TokenizeJob:
    """The shards of one corpus under one tokenizer. Any number of machines may each write a part of them.

    The `scored` documents are left out. `checksums` are those of the corpus's files, where they are known.
    With `own_folder`, the files go into a folder inside `output_dir` that is named after their contents.
    """

    def __init__(
        self,
        config: TokenizeConfig,
        scored: Sequence[Documents] = (),
        checksums: Sequence[str] = (),
        *,
        own_folder: bool = False,
    ) -> None:
        self._config, self._workers = config, worker_count(config.workers)
        self._folder = TokenFolder(config.output_dir)
        self._folder.check_access()
        self._folder.check_outside(config.corpus)
        if not own_folder:
            self._folder.check_replaceable()
        Corpus(config.corpus)  # refuses a mistyped path at once
        trusted = dict(enumerate(checksums))
        with using_workers(self._workers), meanwhile(lambda: fingerprint(config.corpus, trusted)) as source:
            self._tokenizer = load_for_job(config)
            self._source = source()
        remember_checksums(self._source.stamps)
        self._corpus, self._dtype = ShardedCorpus(self._source), token_dtype(self._tokenizer.vocab_size)
        self._plan = self._corpus.plan(config.max_shards, self._workers)
        self._scored = ScoredText(scored, config.corpus.max_doc_chars)
        left_out = json_digest([[each.texts, each.source.get("max_doc_chars")] for each in scored])
        digests = [
            json_digest([self._tokenizer.encoding_digest, left_out, self._corpus.digest(slices)])
            for slices in self._plan
        ]
        self._names = [shard_name(index, digest) for index, digest in enumerate(digests)]
        if own_folder:
            self._folder = self._folder.inner(json_digest(digests))

    def write_part(self, index: int, parts: int) -> None:
        """Write every `parts`-th shard, from shard `index` on."""
        self._write(range(index, len(self._plan), parts))

    def finish(self, tokenizer_name: str | None = None) -> TokenFiles:
        """Write the shards that are missing, and then `tokens.json`, which gives the tokenizer this name if set."""
        with self._folder.removed_if_empty():
            receipts = self._write(range(len(self._plan)))
            try:
                files = self._manifest(receipts, tokenizer_name or self._tokenizer.name)
            except TokextError:
                self._folder.remove_shards(lambda name: name in self._names)
                raise
        sizes = self._folder.sizes()
        if lost := [receipt.shard.name for receipt in receipts if not receipt.is_present(sizes)]:
            cause = f"{lost[0]} was removed from {self._folder.label} during the run"
            raise TokextError("missing_token_files", cause, "Give each job its own `output_dir`, and run again.")
        self._folder.write_json(TOKENS_JSON, files.model_dump(mode="json"))
        self._folder.remove_shards(lambda name: name not in self._names)
        return files

    def _write(self, indices: range) -> list[Receipt]:
        """The receipts of these shards, of which those that aren't whole are written first."""
        workers = self._workers if self._folder.is_shared else 1
        pool = Workers(partial(self._work, self._folder.sizes()), workers)
        receipts, written = [], set()
        with using_workers(self._workers), pool, Progress(len(indices)) as progress:
            for index, result in pool.run(indices):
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
        if receipt := whole_shard(self._folder, name, sizes):
            yield receipt
            return
        yield 0
        texts = self._unscored(self._corpus.read(self._plan[index], tally), tally)
        yield from write_shard(
            self._folder, name, batches(texts, _BATCH_DOCS), tally, self._tokenizer.encoder, self._dtype
        )

    def _unscored(self, texts: Iterator[str], tally: Tally) -> Iterator[str]:
        for text in texts:
            if self._scored and text in self._scored:
                tally["held_out"] += 1
            else:
                yield text

    def _check_corpus_unchanged(self, written: set[int]) -> None:
        """A shard's name vouches for its text, so the shards must go if that may have changed while it was read."""
        read = {piece.shard for index in written for piece in self._plan[index]}
        unread = {index: checksum for index, checksum in enumerate(self._source.checksums) if index not in read}
        if fingerprint(self._source.pinned, unread).digest != self._source.digest:
            self._folder.remove_shards({self._names[index] for index in written}.__contains__)
            raise self._corpus.changed()

    def _manifest(self, receipts: list[Receipt], tokenizer_name: str) -> TokenFiles:
        self._corpus.report(receipt.tally for receipt in receipts)
        shards = [receipt.shard for receipt in receipts if receipt.sizes]
        held_out = sum(receipt.tally.get("held_out", 0) for receipt in receipts)
        if not shards and held_out:
            cause = f"every document of {self._corpus.label} is also text that the model is scored on"
            raise TokextError("only_scored_text", cause, "Give a larger `corpus`, or another `eval_corpus`.")
        if not shards:
            cause = f"{tokenizer_name} makes no tokens of {self._corpus.label}"
            raise TokextError("no_tokens", cause, "Check that it is the right tokenizer.")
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
            held_out_documents=held_out,
            blend=[entry for shard in shards for entry in (str(shard.tokens), f"{self._folder.label}/{shard.name}")],
            shards=shards,
        )

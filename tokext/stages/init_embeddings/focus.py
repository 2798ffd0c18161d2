"""The FOCUS engine: a new row is a sparse mean of the rows of the base tokens nearest to it in fastText space.

The fastText vectors come from a file, from a download, or from training on a corpus.
"""

import logging
import os
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import constants
from torch.nn.functional import normalize

from tokext.config.corpus import CorpusConfig
from tokext.config.engines import FocusOptions
from tokext.errors import TokextError, first_line
from tokext.languages import Language
from tokext.stages.init_embeddings.context import InitContext, TokenMatrix, printable
from tokext.storage.download import RemoteFile
from tokext.storage.paths import expand_home
from tokext.tokenizer.chunking import raw_encoder

logger = logging.getLogger(__name__)

_BLOCK_SCORES = 1 << 24

PUBLISHED_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/cc.{code}.300.bin.gz"
_MAGIC = (793712314).to_bytes(4, "little")
_MAX_SENTENCE_WORDS = 10_000  # gensim drops what comes after
_DOCS_PER_BATCH = 64
# From single characters up, since a base often has no longer tokens in the script.
_NGRAMS = {"min_n": 1, "max_n": 5}
_BUCKETS_PER_TOKEN = 8


class Focus:
    """The engine that mixes base rows by sparsemax(cosine / temperature) of the tokens' fastText vectors."""

    def __init__(self, options: FocusOptions, context: InitContext) -> None:
        self._context = context
        candidates = context.target if options.candidate_pool == "target" else context.trained
        pool = torch.tensor([id_ for id_ in candidates.tolist() if not context.base.is_special(id_)], dtype=torch.long)
        if not len(pool):  # before what may be a long download
            raise TokextError(
                "no_target_rows",
                f"the base has no trained token in the script of {context.language.name} to draw on",
                "Use `focus.candidate_pool=all`, or check `language`.",
            )
        vectors = fasttext_vectors(options, context)
        pool_vectors = unit_vectors(vectors, [context.base.token_bytes(id_) for id_ in pool.tolist()])
        new_vectors = unit_vectors(vectors, context.new_tokens)
        usable = pool_vectors.any(1)
        placed = new_vectors.any(1).nonzero().flatten()  # the new tokens that have a vector
        pool, pool_vectors = pool[usable], pool_vectors[usable]
        if not len(pool) or not len(placed):
            lacking = "new token" if len(pool) else "token of the pool"
            raise TokextError(
                "no_fasttext_vectors",
                f"fastText has no vector for any {lacking}",
                "Use vectors of this language that have character n-grams, or set `focus.corpus`.",
            )
        missing = len(context.new_tokens) - len(placed)
        if missing:
            logger.warning("%d new tokens have no fastText vector, and get the mean row.", missing)

        parts = []
        for block in placed.split(max(_BLOCK_SCORES // len(pool), 1)):
            rows, columns, shares = sparsemax(new_vectors[block] @ pool_vectors.T / options.sparsemax_temperature)
            parts.append((block[rows], pool[columns], shares))
        self._owners, self._sources, self._shares = map(torch.cat, zip(*parts, strict=True))
        if options.top_contributors:
            for index in placed[: options.num_samples].tolist():
                self._log_contributors(index, options.top_contributors)

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        return matrix.mix(len(self._context.new_tokens), self._owners, self._sources, self._shares)

    def _log_contributors(self, index: int, count: int) -> None:
        own = self._owners == index
        pairs = zip(self._sources[own][:count].tolist(), self._shares[own][:count].tolist(), strict=True)
        top = ", ".join(f"{printable(self._context.base.token_bytes(id_))} {share:.2f}" for id_, share in pairs)
        logger.info("%s draws on %d rows: %s", printable(self._context.new_tokens[index]), own.sum(), top)


def sparsemax(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each row's nearest point of the simplex, as the rows, columns and values of its nonzero entries, largest first.

    That point is max(score - t, 0), for the t that makes it sum to 1. No weight exceeds 1, so only the scores within 1
    of the best can pass t, and the others needn't be sorted.
    """
    scores = scores - scores.amax(1, keepdim=True)
    top, columns = scores.topk(max(int((scores > -1).sum(1).max()), 1))
    # If the best k are the support, t is (their sum - 1) / k. That grows with k as long as it is true.
    threshold = ((top.cumsum(1) - 1) / torch.arange(1, top.shape[1] + 1)).amax(1, keepdim=True)
    support = ~(top <= threshold)  # a NaN stays in, for the writer to refuse
    return support.nonzero()[:, 0], columns[support], (top - threshold)[support]


def words_of(token: bytes) -> list[str]:
    """A token's whole characters, split at whitespace. A fragment of a character has no words."""
    return token.decode(errors="ignore").split()


def unit_vectors(vectors: Any, tokens: list[bytes]) -> torch.Tensor:
    """The direction of the sum of each token's word vectors. Zero for a token with no word that the vectors know."""
    # Untrained n-grams hold random values, so a word in another script would get a confident, meaningless vector.
    seen = set("".join(vectors.index_to_key))
    sums = np.zeros((len(tokens), vectors.vector_size), dtype=np.float32)
    for total, token in zip(sums, tokens, strict=True):
        for word in words_of(token):
            # A file without n-grams knows only whole words.
            if word in vectors.key_to_index or (vectors.bucket and not seen.isdisjoint(word)):
                total += vectors[word]
    return normalize(torch.from_numpy(sums))


def fasttext_vectors(options: FocusOptions, context: InitContext) -> Any:
    """The vectors that `options` name, trained, read or downloaded, as gensim's `FastTextKeyedVectors`."""
    try:
        from gensim.models import fasttext
    except ImportError as error:
        raise TokextError(
            "missing_fasttext",
            f"`focus` needs gensim ({first_line(error)})",
            "Install tokext with its `fasttext` extra: `pip install '.[fasttext]'` in a clone.",
        ) from None
    logging.getLogger("gensim").setLevel(logging.ERROR)  # it logs every epoch, and every word without n-grams
    if options.corpus:
        if options.fasttext_model or options.fasttext_url:
            logger.warning("`focus.corpus` is set, so `fasttext_model` and `fasttext_url` are not used.")
        sentences = list(_sentences(context, options.corpus, options.max_tokens))
        if not sentences:
            raise TokextError(
                "empty_corpus", "`focus.corpus` yields no words", "Check it, or raise `focus.max_tokens`."
            )
        logger.info("Training fastText vectors on %d words.", sum(map(len, sentences)))
        sizes = {"vector_size": options.dimensions, "bucket": _BUCKETS_PER_TOKEN * context.plan.vocab_size, **_NGRAMS}
        # One worker, because several race and would give other vectors on each run.
        return fasttext.FastText(
            sentences, sg=1, min_count=1, epochs=options.epochs, seed=options.seed, workers=1, **sizes
        ).wv
    path = _find_file(options, context.language)
    logger.info("Reading fastText vectors from %s.", path)
    try:
        return fasttext.load_facebook_vectors(str(path))
    except MemoryError:
        raise TokextError(
            "oom_during_init", f"{path} doesn't fit in memory", "Set `focus.corpus` to train smaller vectors."
        ) from None
    except Exception as error:  # a damaged file fails wherever the parser happens to be
        raise _unreadable(str(path), first_line(error)) from None


def _sentences(context: InitContext, corpus: CorpusConfig, max_tokens: int) -> Iterator[list[str]]:
    """The corpus as the extended tokenizer splits it, so that new tokens are words even in a script without spaces."""
    encode = raw_encoder(context.extended_tokenizer)
    bpe = context.extended_tokenizer.bpe
    words_by_id = cache(lambda id_: words_of(bpe.token_bytes(id_)))
    documents = context.documents(corpus)
    tokens_left = max_tokens
    while tokens_left:
        batch = list(islice(documents, _DOCS_PER_BATCH))
        if not batch:
            return
        for ids in encode(batch):
            taken = ids[:tokens_left]
            tokens_left -= len(taken)
            words = [word for id_ in taken for word in words_by_id(id_)]
            for start in range(0, len(words), _MAX_SENTENCE_WORDS):
                yield words[start : start + _MAX_SENTENCE_WORDS]


def _find_file(options: FocusOptions, language: Language) -> Path:
    """The file of vectors: the one given, or a cached download of `fasttext_url` or of the published ones."""
    given = options.files.get("fasttext_model")
    if given:
        return given
    # By default under HF_HOME, so that one volume caches these and the models.
    folder = expand_home(os.environ.get("FASTTEXT_CACHE_DIR") or Path(constants.HF_ASSETS_CACHE) / "fasttext")
    if options.fasttext_url:
        remote = RemoteFile.at(options.fasttext_url)
        path = folder / f"{remote.version}.bin"
        if not path.exists():
            remote.save(path, _check_magic)
        return path
    code = language.profile and language.profile.fasttext
    if not code:
        raise TokextError(
            "missing_fasttext",
            f"no published fastText vectors are known for {language.name}",
            "Set `focus.corpus` to train some, or set `focus.fasttext_model`, `focus.fasttext_url` or `language`.",
        )
    path = folder / f"cc.{code}.300.bin"
    if not path.exists():
        RemoteFile.at(PUBLISHED_URL.format(code=code)).save(path, _check_magic)
    return path


def _check_magic(path: Path) -> None:
    """Refuse a download that is not a fastText model. A login page comes with status 200, and must not be cached."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise _unreadable("the download", "it doesn't start like one")


def _unreadable(name: str, reason: str) -> TokextError:
    return TokextError(
        "unreadable_fasttext",
        f"{name} is not a whole fastText model ({reason})",
        "Give a `.bin` of word vectors, not a `.vec`, `.ftz` or classifier. Delete a cached file to fetch it again.",
    )

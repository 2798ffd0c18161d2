"""Tokens in fastText space: from a file, from a download, or trained on a corpus."""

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
from tokext.stages.init_embeddings.context import InitContext
from tokext.storage.download import RemoteFile
from tokext.storage.paths import expand_home
from tokext.tokenizer.chunking import raw_encoder

logger = logging.getLogger(__name__)

PUBLISHED_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/cc.{code}.300.bin.gz"
_MAGIC = (793712314).to_bytes(4, "little")
_MAX_SENTENCE_WORDS = 10_000  # gensim drops what comes after
_DOCS_PER_BATCH = 64
# From single characters up, since a base often has no longer tokens in the script.
_NGRAMS = {"min_n": 1, "max_n": 5}
_BUCKETS_PER_TOKEN = 8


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
    encode, bpe = raw_encoder(context.extended_tokenizer), context.extended_tokenizer.bpe
    words_by_id = cache(lambda id_: words_of(bpe.token_bytes(id_)))
    documents, left = context.documents(corpus), max_tokens
    while left and (batch := list(islice(documents, _DOCS_PER_BATCH))):
        for ids in encode(batch):
            words = [word for id_ in ids[:left] for word in words_by_id(id_)]
            left -= min(len(ids), left)
            yield from (
                words[start : start + _MAX_SENTENCE_WORDS] for start in range(0, len(words), _MAX_SENTENCE_WORDS)
            )


def _find_file(options: FocusOptions, language: Language) -> Path:
    if given := options.files.get("fasttext_model"):
        return given
    # By default under HF_HOME, so that one volume caches these and the models.
    folder = expand_home(os.environ.get("FASTTEXT_CACHE_DIR") or Path(constants.HF_ASSETS_CACHE) / "fasttext")
    remote = None
    if options.fasttext_url:
        remote = RemoteFile.at(options.fasttext_url)
        path = folder / f"{remote.version}.bin"
    elif code := language.profile and language.profile.fasttext:
        path = folder / f"cc.{code}.300.bin"
    else:
        raise TokextError(
            "missing_fasttext",
            f"no published fastText vectors are known for {language.name}",
            "Set `focus.corpus` to train some, or set `focus.fasttext_model`, `focus.fasttext_url` or `language`.",
        )
    if not path.exists():
        (remote or RemoteFile.at(PUBLISHED_URL.format(code=code))).save(path, _check_magic)
    return path


def _check_magic(path: Path) -> None:
    """A login page comes with status 200, and must not be cached as the vectors."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise _unreadable("the download", "it doesn't start like one")


def _unreadable(name: str, reason: str) -> TokextError:
    return TokextError(
        "unreadable_fasttext",
        f"{name} is not a whole fastText model ({reason})",
        "Give a `.bin` of word vectors, not a `.vec`, `.ftz` or classifier. Delete a cached file to fetch it again.",
    )

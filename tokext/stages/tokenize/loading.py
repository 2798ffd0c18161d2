"""The tokenizer of a `tokenize` job: its encoder, and what the files record of it."""

import hashlib
from dataclasses import dataclass
from typing import Any

from tokext.compute.memory import paused_gc
from tokext.compute.workers import meanwhile
from tokext.config.tokenize import TokenizeConfig
from tokext.corpus.chunk_table import load_compiled_code
from tokext.errors import TokextError
from tokext.stages.tokenize.encoder import DocumentEncoder
from tokext.storage.digests import json_digest
from tokext.storage.hub import open_version
from tokext.storage.urls import is_model_uri, redact
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.digest import tokenizer_digest
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.merges import MergeModel, merge_model


@dataclass(frozen=True)
class JobTokenizer:
    """A tokenizer that is ready to encode in forked workers."""

    name: str
    digest: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    encoding_digest: str
    """Of all that decides a document's ids. Unlike `digest`, it covers the merges, the pattern, BOS and EOS."""
    encoder: DocumentEncoder


@paused_gc()
def load_for_job(config: TokenizeConfig) -> JobTokenizer:
    """The tokenizer that `config` names. Raises `unsupported_tokenizer` unless it is a BPE, which has a digest."""
    name = config.tokenizer
    if is_model_uri(name):
        with open_version(name) as version:  # an alias will move on
            name = version.uri
    loaded, name = load_as_written(config.model_ref(name)), redact(name)
    bos_id = _special_id(loaded.hf, name, "bos") if config.add_bos else None
    eos_id = _special_id(loaded.hf, name, "eos") if config.add_eos else None
    backend = raw_backend(loaded.hf.backend_tokenizer)
    with meanwhile(lambda: _read_vocabulary(loaded)) as vocabulary:
        load_compiled_code()
        settings = hashlib.sha256(backend.to_str().encode()).hexdigest(), backend.encode_special_tokens
        digest, vocab_size, model = vocabulary()
    encoder = DocumentEncoder(backend, model, bos_id, eos_id)
    encoder.encode([])  # loads its compiled code once, and not in each worker
    encoding_digest = json_digest([settings, bos_id, eos_id])
    return JobTokenizer(name, digest, vocab_size, bos_id, eos_id, encoding_digest, encoder)


def _read_vocabulary(loaded: LoadedTokenizer) -> tuple[str, int, MergeModel | None]:
    return tokenizer_digest(loaded.bpe), len(loaded.bpe), merge_model(loaded.bpe)


def _special_id(tokenizer: Any, name: str, kind: str) -> int:
    if (id_ := getattr(tokenizer, f"{kind}_token_id")) is None:
        remedy = f"Set `add_{kind}=false`, or name a `{kind}_token` in its tokenizer_config.json."
        raise TokextError("missing_special_token", f"{name} has no {kind.upper()} token", remedy)
    return int(id_)

"""The tokenizer of a `tokenize` job: its encoder, and what the files record of it."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokext.compute.memory import paused_gc
from tokext.compute.workers import in_background
from tokext.config.tokenize import TokenizeConfig
from tokext.corpus.chunk_table import load_compiled_code
from tokext.stages.tokenize.special_tokens import end_id, start_id, with_specials_as_text
from tokext.storage.digests import json_digest
from tokext.storage.hub import open_version
from tokext.storage.urls import is_model_uri, redact
from tokext.token_files.manifest import RULES_VERSION
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.chats import ChatEncoder, ChatTemplate
from tokext.tokenizer.digest import tokenizer_digest
from tokext.tokenizer.encoder import DocumentEncoder
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.merges import merge_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobTokenizer:
    """A tokenizer that is ready to encode in forked workers."""

    name: str
    digest: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    other_eos_token: str | None
    encoding_digest: str
    """Of all that decides a document's ids. Unlike `digest`, it covers the merges, the pattern, BOS and EOS."""
    encoder: DocumentEncoder | ChatEncoder


@paused_gc()
def load_for_job(config: TokenizeConfig) -> JobTokenizer:
    """The tokenizer that `config` names. Raises `unsupported_tokenizer` unless it is a BPE, which has a digest."""
    name = config.tokenizer
    if is_model_uri(name):
        with open_version(name) as version:  # an alias will move on
            name = version.uri
    loaded, name = load_as_written(config.model_ref(name)), redact(name)
    bos_id, eos_id = start_id(loaded.hf, name, config), end_id(loaded.hf, name, config)
    other_eos_token = None
    if eos_id not in (None, loaded.hf.eos_token_id):
        other_eos_token = loaded.hf.convert_ids_to_tokens(eos_id)
        logger.info("Each document ends with %s, and not with the tokenizer's EOS.", other_eos_token)
    backend = raw_backend(loaded.hf.backend_tokenizer)
    with in_background(lambda: _read_vocabulary(loaded)) as vocabulary:
        load_compiled_code()
        settings = hashlib.sha256(backend.to_str().encode()).hexdigest()
        model = next(vocabulary)
        backend.encode_special_tokens = False
        # Only a dotted field leads through a list of turns.
        reads_chats = config.chat_template and loaded.hf.chat_template and "." in config.corpus.text_field
        chats = ChatTemplate(loaded.hf) if reads_chats else None
        if not config.parse_special_tokens:
            backend = with_specials_as_text(backend)
        encoder = DocumentEncoder(backend, model, bos_id, eos_id)
        encoder.encode([])  # loads its compiled code once, and not in each worker
        digest, vocab_size = next(vocabulary)
    rules = [RULES_VERSION, settings, config.parse_special_tokens, bos_id, eos_id]
    if chats:
        rules.append(loaded.hf.chat_template)
    chosen = ChatEncoder(encoder, chats, bos_id, eos_id) if chats else encoder
    return JobTokenizer(name, digest, vocab_size, bos_id, eos_id, other_eos_token, json_digest(rules), chosen)


def _read_vocabulary(loaded: LoadedTokenizer) -> Iterator[Any]:
    """First the merge model, which the encoder is waiting for, and then the vocabulary's digest and size."""
    yield merge_model(loaded.bpe)
    yield tokenizer_digest(loaded.bpe), len(loaded.bpe)

"""Encoding by chunks against the obvious way: `tokenizers` on each document."""

import gzip
import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.evaluate.test_chunking import AWKWARD, CHUNKED, TEXTS, WHOLE, tiny  # noqa: F401 (a fixture)
from tokext.artifacts import ModelRef
from tokext.stages.tokenize import encoder as encoder_module
from tokext.stages.tokenize.encoder import DocumentEncoder
from tokext.tokenizer.as_written import load_as_written


def encode(encoder, texts):
    ids, lengths = encoder.encode(texts)
    assert len(ids) == lengths.sum()
    return [each.tolist() for each in np.split(ids, np.cumsum(lengths))[:-1]]


def plain(backend, texts):
    return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def assert_exact(backend, more=()):
    encoder = DocumentEncoder(backend, None, None)

    @given(TEXTS)
    @example([*AWKWARD, "in the river <mask> is A river", *more])
    def check(texts):
        assert encode(encoder, texts) == plain(backend, texts)

    check()


@pytest.mark.parametrize("case", CHUNKED | WHOLE)
def test_each_kind_of_tokenizer_gets_the_ids_of_the_library(tiny, case):  # noqa: F811
    style, changes = (CHUNKED | WHOLE)[case]
    assert_exact(tiny(style, **changes).hf.backend_tokenizer)


@pytest.mark.parametrize(
    "name",
    [
        *("tekken", "llama3", "mistral7b"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("qwen2", "gpt2", "smollm2", "pythia", "gemma3")),
    ],
)
def test_real_bases_get_the_ids_of_the_library(real_base, corpora, name):
    texts = []
    for path in sorted(corpora.glob("*/train.jsonl.gz")):
        with gzip.open(path, "rt") as lines:
            texts += [json.loads(line)["text"][:2000] for line in islice(lines, 20)]
    assert texts
    assert_exact(load_as_written(ModelRef(real_base(name))).hf.backend_tokenizer, texts)


@given(st.lists(st.sampled_from(["", "the river", "a▁b c", "▁", "the hills"])), st.booleans(), st.booleans())
def test_whole_and_chunked_documents_keep_their_order_and_marks(tiny, texts, has_bos, has_eos):  # noqa: F811
    backend = tiny("metaspace").hf.backend_tokenizer
    encoder = DocumentEncoder(backend, 0 if has_bos else None, 2 if has_eos else None)
    expected = [[0] * has_bos + ids + [2] * has_eos for ids in plain(backend, texts)]
    assert encode(encoder, texts) == expected
    assert encode(encoder, texts[::-1]) == expected[::-1]


def test_a_chunk_is_encoded_once_until_the_table_is_full(tiny, monkeypatch):  # noqa: F811
    asked, library_ids = [], encoder_module.library_ids
    monkeypatch.setattr(encoder_module, "library_ids", lambda *given: asked.extend(given[1]) or library_ids(*given))
    monkeypatch.setattr(encoder_module, "_MAX_CHARS", 20)
    backend = tiny("metaspace").hf.backend_tokenizer
    encoder = DocumentEncoder(backend, None, None)
    for texts in (["to be or to be"], ["to be", "to be everlasting"], ["to be"]):
        assert encode(encoder, texts) == plain(backend, texts)
    assert asked == ["to", " be", " or", " to", " everlasting", "to", " be"]

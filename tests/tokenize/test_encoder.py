"""Encoding by chunks against the obvious way: `tokenizers` on each document."""

import gzip
import json
from itertools import islice, pairwise, product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.evaluate.test_chunking import AWKWARD, CHUNKED, FRAGMENTS, TEXTS, WHOLE, tiny  # noqa: F401 (a fixture)
from tests.tiny_tokenizers import LLAMA3_PATTERN
from tokext.artifacts import ModelRef
from tokext.corpus.chunk_table import cut
from tokext.tokenizer import encoder as encoder_module
from tokext.tokenizer import plain_chunks
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.encoder import DocumentEncoder
from tokext.tokenizer.merges import merge_model
from tokext.tokenizer.pattern import _SAFE_PATTERNS, GPT2_PATTERN, TEKKEN_PATTERN, repair_pre_tokenizer, split_on

TRICKY = [
    "in the river <mask> is A river",
    "IT'S it'ſ I'İ we'LL he'ﬅ it'\u212a",
    " ".join("a" * length for length in (2, 3, 7, 511, 512, 513, 2000)),
    "नदी" * 100 + " x\x1c\x1cy 12345 ١٢٣٤ ǅx aǅ \U000105c0a \u1c89a a\u0897b",  # the last three are new in Unicode 16
]


def encode(encoder, texts):
    ids, lengths = encoder.encode(texts)
    assert len(ids) == lengths.sum()
    return [each.tolist() for each in np.split(ids, np.cumsum(lengths))[:-1]]


def plain(backend, texts):
    return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def new_encoder(backend, bos_id=None, eos_id=None):
    return DocumentEncoder(backend, merge_model(Bpe.from_backend(backend)), bos_id, eos_id)


@pytest.fixture
def asked(monkeypatch):
    """The chunks that have gone to the library."""
    texts, ask = [], plain_chunks.library_encoded
    for module in (plain_chunks, encoder_module):
        monkeypatch.setattr(module, "library_encoded", lambda *given: texts.extend(given[1]) or ask(*given))
    return texts


def assert_exact(backend, more=()):
    encoder = new_encoder(backend)

    @given(TEXTS)
    @example([*AWKWARD, *TRICKY, *more])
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
    encoder = new_encoder(backend, 0 if has_bos else None, 2 if has_eos else None)
    expected = [[0] * has_bos + ids + [2] * has_eos for ids in plain(backend, texts)]
    assert encode(encoder, texts) == expected
    assert encode(encoder, texts[::-1]) == expected[::-1]


def test_a_chunk_is_encoded_once_until_the_table_is_full(tiny, asked, monkeypatch):  # noqa: F811
    monkeypatch.setattr(encoder_module, "_MAX_CHARS", 20)
    backend = tiny("metaspace").hf.backend_tokenizer
    encoder = new_encoder(backend)
    for texts in (["to be or to be"], ["to be", "to be everlasting"], ["to be"]):
        assert encode(encoder, texts) == plain(backend, texts)
    assert asked == ["to", " be", " or", " to", " everlasting", "to", " be"]


def test_plain_byte_level_chunks_are_merged_without_the_library(tiny, asked):  # noqa: F811
    backend = tiny("gpt2").hf.backend_tokenizer
    texts = ["The river's 12 नदी।", "a<s> e\u0301 " + "x" * 600]
    assert encode(new_encoder(backend), texts) == plain(backend, texts)
    assert asked == ["a<s>", " e\u0301", " " + "x" * 600]


@pytest.mark.parametrize("style", ["gpt2", "llama3", "tekken"])
def test_plain_chunks_end_their_pre_tokens_where_the_library_does(tiny, style):  # noqa: F811
    bpe = tiny(style).bpe
    encoder = plain_chunks.plain_encoder_of(bpe)

    @given(TEXTS)
    @example([*AWKWARD, *TRICKY])
    def check(texts):
        chunks, _ = cut(texts)
        encodings = bpe.backend.encode_batch(chunks.texts(), add_special_tokens=False)
        ends = [word != after for each in encodings for word, after in pairwise([*each.word_ids, None])]
        encoded = encoder.encode(chunks, bpe.backend, with_words=True)
        assert encoded.ids.tolist() == [id_ for each in encodings for id_ in each.ids]
        assert encoded.ends_word.tolist() == ends

    check()


def byte_level(merges, letters=None, more=(), **options):
    tokens = dict.fromkeys([*(letters or sorted(pre_tokenizers.ByteLevel.alphabet())), *map("".join, merges), *more])
    backend = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges, **options))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return backend


PIECES = ["".join(letters) for length in (1, 2, 3) for letters in product("ab", repeat=length)]


@given(
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(PIECES)), max_size=40),
    st.lists(st.text("aabbc ", max_size=20), min_size=10),
    st.booleans(),
)
def test_merges_in_any_order_give_the_ids_of_the_library(merges, texts, ignore_merges):
    """Rules may repeat or outrank those that make their parts, and the vocabulary lacks `c`."""
    backend = byte_level(merges, "abĠ", PIECES, ignore_merges=ignore_merges)
    assert encode(new_encoder(backend), texts) == plain(backend, texts)


def showing_cuts(pattern, marks=None):
    """A tokenizer that joins the bytes at the probes' seams unless the pattern has cut there."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = byte_level(
        [pair for left, right in product("aA1!Ġ'", alphabet) for pair in ((left, right), (right, left))]
    )
    spec = json.loads(backend.to_str())
    stages = {"type": "Sequence", "pretokenizers": [split_on(pattern), spec["pre_tokenizer"] | {"use_regex": False}]}
    spec["pre_tokenizer"] = repair_pre_tokenizer(stages, marks) if marks else stages
    return Tokenizer.from_str(json.dumps(spec))


def assert_same_cuts(backend, characters):
    texts = [f"a{c}a {c}A{c}1{c}!{c} '{c}a" for c in characters]
    assert encode(new_encoder(backend), texts) == plain(backend, texts)


def test_every_known_pattern_cuts_as_in_the_library():
    for pattern, marks in product(sorted(_SAFE_PATTERNS), (None, "\u093a-\u094f")):
        assert_same_cuts(showing_cuts(pattern, marks), set("".join([*FRAGMENTS, *TRICKY])))


@pytest.mark.slow
@pytest.mark.parametrize("pattern", [GPT2_PATTERN, LLAMA3_PATTERN, TEKKEN_PATTERN], ids=["gpt2", "llama3", "tekken"])
def test_every_character_is_cut_as_in_the_library(pattern):
    """But for those of planes 4 to 13, which are unassigned, and of the private planes."""
    points = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]
    assert_same_cuts(showing_cuts(pattern), map(chr, points))

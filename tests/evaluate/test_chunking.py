"""Counting by chunks against the obvious way: encode each document."""

import json
from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.tiny_tokenizers import LLAMA3_PATTERN, STYLES, write_tokenizer
from tokext.artifacts import ModelRef
from tokext.compute.cores import using_workers
from tokext.stages.evaluate import stage
from tokext.tokenizer.load import LoadedTokenizer, load_tokenizer
from tokext.tokenizer.pattern import repair_pre_tokenizer

FRAGMENTS = [
    *(" ", " ", " ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u2003", "\u3000", "\x1c", "\x85", "\u180e", "\ufeff"),
    *("the", "river", "The", "A", "it", "'s", "'", "1", "1921", ".", "/", "?!", "▁", "Ġ", "😀", "\x00", "¨"),
    *("नदी", "है", "ि", "्", "\u200d", "\u0301", "e", "Việt", "ภาษา", "ᄀ", "ᅡ"),
    *("<s>", "</s>", "<|endoftext|>", "<mask>"),
]
TEXTS = st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=40).map("".join))
AWKWARD = [
    "",
    " ",
    *(f"{left} {right} the {left} {right}" for left in FRAGMENTS[3:] for right in FRAGMENTS[3:]),
    *(f"{fragment}the the river{fragment}" for fragment in FRAGMENTS),
]


def count_tokens(tokenizer, texts, batch_size, max_chunks, by_chunks=None):
    reduction = stage.Reduction(by_chunks or stage.takes_chunks(tokenizer), batch_size, max_chunks)
    with using_workers(1):
        totals = stage.count_tokens(tokenizer, reduction.merge(reduction.cut(texts)), "")
    return totals.words, totals.tokens, totals.used_ids


def plain(tokenizer, texts):
    encoded = tokenizer.hf(texts, add_special_tokens=False)["input_ids"] if texts else []
    return sum(len(text.split()) for text in texts), sum(map(len, encoded)), {i for ids in encoded for i in ids}


def assert_exact(tokenizer):
    assert stage.takes_chunks(tokenizer)

    @given(TEXTS, st.sampled_from([1, 1000]), st.sampled_from([3, 10**6]))
    @example(AWKWARD, 1000, 10**6)
    def check(texts, batch_size, max_chunks):
        assert count_tokens(tokenizer, texts, batch_size, max_chunks, by_chunks=True) == plain(tokenizer, texts)

    check()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = cache(lambda style: write_tokenizer(tmp_path_factory.mktemp(style), style))

    def load(style, added=(), edit=None, **stages):
        spec = json.loads((folder(style) / "tokenizer.json").read_text())
        if edit:
            edit(spec)
        backend = Tokenizer.from_str(json.dumps(spec))
        backend.add_tokens(list(added))
        for name, part in stages.items():
            setattr(backend, name, part)
        return LoadedTokenizer(PreTrainedTokenizerFast(tokenizer_object=backend), False)

    return load


def repair(spec):
    spec["pre_tokenizer"] = repair_pre_tokenizer(spec["pre_tokenizer"], "\u093a-\u094f")


def merge_across_a_space(spec):
    spec["model"]["vocab"]["e▁"] = len(spec["model"]["vocab"])
    spec["model"]["merges"].insert(0, ["e", "▁"])


def merge_spaces(spec):
    spec["model"]["vocab"]["▁▁"] = len(spec["model"]["vocab"])
    spec["model"]["merges"].insert(0, ["▁", "▁"])


def split_then_bytes(pattern, add_prefix_space=False):
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), to_bytes])


DIGITS_FIRST = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=True)])
CHUNKED = {
    **{style: (style, {}) for style in STYLES},
    "repaired gpt2": ("gpt2", {"edit": repair}),
    "repaired llama3": ("specials_last", {"edit": repair}),
    "prefix space": ("gpt2", {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)}),
    "prefix space after a split": ("specials_last", {"pre_tokenizer": split_then_bytes(LLAMA3_PATTERN, True)}),
    "digits first": ("gpt2", {"pre_tokenizer": DIGITS_FIRST}),
    "nfd": ("specials_last", {"normalizer": normalizers.NFD()}),
    "added words": ("specials_last", {"added": [AddedToken(" नदी", normalized=False), AddedToken("  ")]}),
    "added words, metaspace": ("metaspace", {"added": [AddedToken(" नदी", normalized=False)]}),
    "lstrip": ("gpt2", {"added": [AddedToken("<mask>", lstrip=True), AddedToken("it", single_word=True)]}),
    "lstrip, metaspace": ("metaspace", {"added": [AddedToken("<mask>", lstrip=True)]}),
    "runs of markers": ("metaspace", {"edit": merge_spaces}),
    **{
        f"metaspace {scheme} {split}": (
            "metaspace",
            {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)},
        )
        for scheme in ("always", "never")
        for split in (True, False)
    },
}
LEGACY_LLAMA = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
WHOLE = {
    "rstrip": ("gpt2", {"added": [AddedToken("<mask>", rstrip=True)]}),
    "added phrase": ("gpt2", {"added": ["the river"]}),
    "trailing space": ("gpt2", {"added": ["the "]}),
    "single word after a space": ("gpt2", {"added": [AddedToken(" A", single_word=True)]}),
    "strip": ("gpt2", {"normalizer": normalizers.Strip()}),
    "prepend": ("metaspace", {"normalizer": LEGACY_LLAMA, "pre_tokenizer": None}),
    "unknown pattern": ("gpt2", {"pre_tokenizer": split_then_bytes(r"\S+ ?| \S+")}),
    "merge across a space": ("metaspace", {"edit": merge_across_a_space}),
}


@pytest.mark.parametrize("case", CHUNKED)
def test_chunks_give_the_same_totals(tiny, case):
    style, changes = CHUNKED[case]
    tokenizer = tiny(style, **changes)
    assert_exact(tokenizer)


@pytest.mark.parametrize("case", WHOLE)
def test_text_is_encoded_whole_where_chunks_would_be_wrong(tiny, case, monkeypatch):
    style, changes = WHOLE[case]
    tokenizer = tiny(style, **changes)
    text = ["in the river <mask> is A river"]
    assert count_tokens(tokenizer, AWKWARD + text, 100, 100) == plain(tokenizer, AWKWARD + text)
    monkeypatch.setattr("tokext.corpus.chunks._JOINED_CHARS", 1)
    assert count_tokens(tokenizer, text, 100, 100, by_chunks=True) != plain(tokenizer, text)


@pytest.mark.parametrize("name", ["tekken", "llama3", "qwen2", "mistral7b", "gpt2", "smollm2", "pythia"])
def test_real_bases_are_counted_by_chunks(real_base, name):
    tokenizer = load_tokenizer(ModelRef(real_base(name)))
    assert_exact(tokenizer)


@pytest.mark.parametrize("word_length", [1, 400])
def test_the_table_stays_under_its_cap(tiny, word_length, monkeypatch):
    held = []
    merge = stage.ChunkTable.merge

    def spy(table, chunks):
        held.append((len(table), table.chars))
        return merge(table, chunks)

    monkeypatch.setattr(stage.ChunkTable, "merge", spy)
    tokenizer, texts = tiny("gpt2"), [f"{'a' * word_length}{n} b{n}" for n in range(200)]
    assert count_tokens(tokenizer, iter(texts), 1, 50) == plain(tokenizer, texts)
    assert max(chunks for chunks, _ in held) < 50
    assert max(chars for _, chars in held) < 50 * 32

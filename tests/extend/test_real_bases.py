"""Production vocabularies on real text."""

import pytest
from transformers import AutoTokenizer

import tokext
from tests.extend.helpers import (
    METHODS,
    assert_round_trips,
    backend,
    dead_by_the_library,
    fertility,
    read_jsonl,
    run_extend,
)
from tokext.artifacts import ModelRef
from tokext.tokenizer.load import load_tokenizer

BASES = ("tekken", "llama3", "qwen2", "mistral7b", "gpt2", "smollm2", "pythia")
LANGUAGES = ("hindi", "vietnamese", "thai")
# A Latin square: every base meets every method and every language once. The other 42 combinations are `slow`.
MATRIX = [
    pytest.param(base, method, language, marks=[pytest.mark.slow] if (b + m + n) % 3 else [])
    for b, base in enumerate(BASES)
    for m, method in enumerate(METHODS)
    for n, language in enumerate(LANGUAGES)
]


def extend_at_30000(base, corpora, language, folder, **keys):
    corpus = {"path": corpora / language / "train.jsonl.gz"}
    result = run_extend(base, folder, language=language, corpus=corpus, extension_size=30_000, **keys)
    assert result.summary["tokens_spliced"] == 30_000
    assert dead_by_the_library(result) == []
    return result, fertility(backend(result.path), read_jsonl(corpora / language / "heldout.jsonl.gz"))


@pytest.mark.parametrize(("language", "bar"), [("hindi", 1.319), ("vietnamese", 1.230), ("malayalam", 2.000)])
def test_tekken_compresses_as_well_as_training_from_scratch(real_base, corpora, tmp_path, language, bar):
    assert extend_at_30000(real_base("tekken"), corpora, language, tmp_path)[1] <= bar


@pytest.mark.slow
@pytest.mark.parametrize("method", ["replace", "expand"])
@pytest.mark.parametrize(("language", "residual"), [("hindi", 1569), ("vietnamese", 761), ("malayalam", 406)])
def test_tekken_takes_30000_under_the_other_methods(real_base, corpora, tmp_path, method, language, residual):
    result, _ = extend_at_30000(real_base("tekken"), corpora, language, tmp_path, method=method)
    assert backend(result.path).get_vocab_size() == 131_072 - (residual if method == "replace" else 0) + 30_000


@pytest.mark.parametrize(("language", "bar"), [("hindi", 1.29), ("malayalam", 1.96)])
def test_repaired_llama3_compresses_and_keeps_english(real_base, corpora, tmp_path, language, bar):
    keys = {"target_script_only": True, "retention_corpus": {"path": corpora / "english" / "news.txt"}}
    result, measured = extend_at_30000(real_base("llama3"), corpora, language, tmp_path, **keys)
    assert measured <= bar
    assert (result.summary["retention"]["lines_changed"], result.summary["retention"]["lines"]) == (0, 1997)


@pytest.mark.parametrize(("base", "method", "language"), MATRIX)
def test_every_base_delivers_round_trips_and_verifies(real_base, corpora, tmp_path, base, method, language):
    corpus = {"path": corpora / language / "train.jsonl.gz", "samples": 300}
    result = run_extend(real_base(base), tmp_path, method=method, language=language, corpus=corpus, extension_size=4000)
    assert result.summary["tokens_spliced"] == 4000
    assert dead_by_the_library(result) == []
    texts = [(corpora / name / "news.txt").read_text().split("\n") for name in (language, "english")]
    assert_round_trips(load_tokenizer(ModelRef(real_base(base))).bpe.backend, backend(result.path), texts[0] + texts[1])
    report = tokext.verify(tokext.VerifyConfig.parse({"path": result.path, "base": real_base(base)}))
    assert [check for check in report.checks if check.status == "fail"] == []


@pytest.mark.parametrize(
    ("language", "bar"), [("hindi", 1.05), pytest.param("vietnamese", 0.92, marks=pytest.mark.slow)]
)
def test_multiword_tokens_go_below_the_floor_of_words(real_base, corpora, tmp_path, language, bar):
    result, measured = extend_at_30000(real_base("tekken"), corpora, language, tmp_path, multiword_fraction=0.5)
    assert measured <= bar < result.summary["pretokenizer"]["base_floor"]


def test_smollm2_keeps_the_digit_splitter_that_its_loader_drops(real_base, corpora, tmp_path):
    result = run_extend(real_base("smollm2"), tmp_path, corpus={"path": corpora / "english" / "news.txt"})
    assert result.summary["restored_settings"] == ["pre_tokenizer"]
    assert AutoTokenizer.from_pretrained(result.path).tokenize("In 2018") == ["In", "Ġ", *"2018"]

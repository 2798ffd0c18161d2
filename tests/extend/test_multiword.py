import shutil

import pytest
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer

import tokext
from tests.extend.helpers import (
    assert_round_trips,
    backend,
    dead_by_the_library,
    fertility,
    ids_of,
    run_extend,
    sample,
    write_jsonl,
)
from tests.tiny_models import write_model
from tests.tiny_tokenizers import STYLES
from tokext import TokextError
from tokext.artifacts import ModelRef
from tokext.tokenizer.load import load_tokenizer

HINDI, ENGLISH = sample("hindi"), sample("english")


def phrases(result):
    bpe = load_tokenizer(ModelRef(str(result.path))).bpe
    new = map(bpe.token_bytes, range(len(bpe) - result.summary["tokens_spliced"], len(bpe)))
    return [token.decode(errors="replace") for token in new if len(token.split()) > 1]


@pytest.mark.parametrize("method", ["add", "replace"])
@pytest.mark.parametrize("style", STYLES)
def test_phrases_fire_and_the_checkpoint_verifies(bases, tmp_path, style, method):
    base = write_model(tmp_path / "base", bases[style])
    keys = {"extension_size": 1000, "multiword_fraction": 0.25, "multiword_max_words": 2, "target_script_only": True}
    result = run_extend(base, tmp_path, method=method, **keys)
    assert (result.summary["tokens_spliced"], result.summary["multiword_tokens"]) == (1000, 250)
    assert [phrase.lstrip(" ").count(" ") for phrase in phrases(result)] == [1] * 250
    assert dead_by_the_library(result) == []
    assert result.summary["retention"]["lines_changed"] == 0
    assert_round_trips(backend(base), backend(result.path), HINDI + ENGLISH)

    paths = {"base_model": base, "extended_tokenizer": result.path, "output_dir": tmp_path / "model"}
    checkpoint = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(paths))
    assert (
        len(AutoTokenizer.from_pretrained(checkpoint.path).tokenize("आप के लिए"))
        == len(backend(result.path).encode("आप", add_special_tokens=False)) + 1
    )
    report = tokext.verify(tokext.VerifyConfig.parse({"path": checkpoint.path, "base": base}))
    assert [check for check in report.checks if check.status == "fail"] == []
    measured = tokext.evaluate(
        tokext.EvaluateConfig.parse({"tokenizer": result.path, "corpus": {"path": "sample:hindi"}})
    )
    assert measured.metrics.fertility == fertility(backend(result.path), HINDI)


def test_a_latin_script_phrase_needs_a_letter_of_the_language(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", [f"the river in the north và the river {n}" for n in range(20)])
    keys = {"language": "vietnamese", "extension_size": 10, "multiword_fraction": 0.4, "target_script_only": True}
    result = run_extend(bases["specials_first"], tmp_path, corpus=corpus, **keys)
    assert phrases(result)
    assert all("à" in phrase for phrase in phrases(result))
    english = [*ENGLISH, "the river in the north"]
    assert ids_of(backend(result.path), english) == ids_of(backend(bases["specials_first"]), english)


def test_words_take_the_budget_that_phrases_cannot(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", " ".join(HINDI[:20]).split())
    summary = run_extend(bases["gpt2"], tmp_path, corpus=corpus, multiword_fraction=0.5).summary
    assert (summary["tokens_spliced"], summary["multiword_tokens"]) == (200, 0)


@pytest.mark.parametrize("keys", [{"pretokenizer": "keep"}, {"method": "expand"}])
def test_keys_that_forbid_it_are_refused(bases, tmp_path, keys):
    with pytest.raises(TokextError, match="invalid_value"):
        run_extend(bases["gpt2"], tmp_path, multiword_fraction=0.5, **keys)


def test_a_base_that_always_splits_at_spaces_is_refused(bases, tmp_path):
    base = shutil.copytree(bases["metaspace"], tmp_path / "base")
    tokenizer = backend(base)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=True)
    tokenizer.save(str(base / "tokenizer.json"))
    with pytest.raises(TokextError, match="multiword_unsupported"):
        run_extend(base, tmp_path, multiword_fraction=0.5)

"""What `extend` does for llama.cpp's sake. tests/downstream/test_llama_cpp.py judges it with llama.cpp itself."""

import shutil

import pytest

from tests.extend.helpers import backend, ids_of, run_extend, sample, spec, write_jsonl
from tests.tiny_models import edit_json

# Parts of the text that the converter hashes.
HASHED = ["😶\u200d🌫\ufe0f (multiple emojis concatenated) ✅", " 3333 3...3", " ------======= нещо"]
TEKKEN_WORD = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"


@pytest.mark.parametrize("method", ["add", "expand"])
@pytest.mark.parametrize("style", ["specials_first", "specials_last", "gpt2"])
def test_no_foreign_token_changes_the_ids_that_the_converter_hashes(bases, tmp_path, style, method):
    corpus = write_jsonl(tmp_path / "text.jsonl", sample("hindi") + [*HASHED, "क्\u200dष"] * 50)
    result = run_extend(bases[style], tmp_path, method=method, corpus=corpus)
    assert ids_of(backend(result.path), HASHED) == ids_of(backend(bases[style]), HASHED)
    assert result.summary["tokens_spliced"] == 200


def test_a_joiner_is_still_learned_inside_the_languages_words(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "text.jsonl", sample("hindi") + ["क्\u200dष"] * 50)
    assert len(backend(run_extend(bases["gpt2"], tmp_path, corpus=corpus).path).encode("क्\u200dष")) == 1


def test_a_language_in_the_hashed_text_gets_its_tokens(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "text.jsonl", ["це нещо"] * 5)
    result = run_extend(bases["gpt2"], tmp_path, language="ukrainian", corpus=corpus)
    assert len(backend(result.path).encode(" нещо")) == 1


@pytest.mark.parametrize(
    ("style", "keys", "cause"),
    [
        ("specials_last", {}, "pattern differs"),
        ("specials_first", {"multiword_fraction": 0.5}, "pattern differs"),
        ("metaspace", {}, "tokenizer.model"),
        ("specials_first", {"method": "expand"}, "literal tokens"),
        ("specials_last", {"pretokenizer": "keep"}, None),
        ("specials_first", {}, None),
    ],
)
def test_a_result_that_converts_silently_wrong_has_a_warning(bases, tmp_path, caplog, style, keys, cause):
    warning = run_extend(bases[style], tmp_path, **keys).summary["pretokenizer"]["runtime_warning"]
    assert (cause in str(warning) and warning in caplog.text) if cause else warning is None


def test_a_repair_that_came_with_the_base_has_a_warning(bases, tmp_path):
    again = run_extend(run_extend(bases["gpt2"], tmp_path / "first").path, tmp_path / "second")
    assert again.summary["pretokenizer"]["decision"] == "kept"
    assert "pattern differs" in str(again.summary["pretokenizer"]["runtime_warning"])


def test_tekkens_pattern_has_a_warning_for_a_language_with_marks(bases, tmp_path):
    base = shutil.copytree(bases["specials_first"], tmp_path / "base")
    pre_tokenizer = spec(base)["pre_tokenizer"]
    pre_tokenizer["pretokenizers"][0]["pattern"]["Regex"] = rf"{TEKKEN_WORD}|[\s\S]"
    edit_json(base / "tokenizer.json", pre_tokenizer=pre_tokenizer)
    assert "combining marks" in str(run_extend(base, tmp_path).summary["pretokenizer"]["runtime_warning"])
    corpus = write_jsonl(tmp_path / "text.jsonl", ["Trường học mới"])
    result = run_extend(base, tmp_path, language="vietnamese", corpus=corpus)
    assert result.summary["pretokenizer"]["runtime_warning"] is None

"""What `extend` does for llama.cpp's sake. tests/downstream/test_llama_cpp.py judges it with llama.cpp itself."""

import pytest

import tokext
from tests.extend.helpers import backend, ids_of, run_extend, sample, spec, write_jsonl
from tests.tiny_models import edit_json
from tests.tiny_tokenizers import TRAINING_TEXT, write_tokenizer
from tokext.tokenizer.llama_cpp import HASHED_TEXT
from tokext.tokenizer.pattern import GPT2_PATTERN, QWEN2_PATTERN, TEKKEN_PATTERN

# Parts of the text that the converter hashes.
HASHED = ["😶\u200d🌫\ufe0f (multiple emojis concatenated) ✅", " 3333 3...3", " ------======= нещо"]
JOINED = "क्\u200dष"


@pytest.fixture
def with_pattern(tmp_path):
    """Makes a base with a production model's pattern. As any of those does, it has tokens for punctuation."""

    def make(pattern):
        base = write_tokenizer(
            tmp_path / "base", "specials_last", [*TRAINING_TEXT, "a 'b 'c ...... !!!!!! ?????? " * 9]
        )
        pre_tokenizer = spec(base)["pre_tokenizer"]
        pre_tokenizer["pretokenizers"][0]["pattern"]["Regex"] = pattern
        edit_json(base / "tokenizer.json", pre_tokenizer=pre_tokenizer)
        return base

    return make


@pytest.mark.parametrize("style", ["specials_first", "specials_last", "gpt2"])
def test_a_result_that_the_built_in_pattern_fits_keeps_the_hash(bases, tmp_path, style):
    corpus = write_jsonl(tmp_path / "text.jsonl", sample("hindi") + [*HASHED, JOINED] * 50)
    result = run_extend(bases[style], tmp_path, corpus=corpus, pretokenizer="keep")
    assert ids_of(backend(result.path), [HASHED_TEXT]) == ids_of(backend(bases[style]), [HASHED_TEXT])
    assert result.summary["tokens_spliced"] == 200


@pytest.mark.parametrize(
    ("pattern", "keys", "by_token"),
    [
        (QWEN2_PATTERN, {}, False),
        (QWEN2_PATTERN, {"serve_with": "llama.cpp"}, False),
        (QWEN2_PATTERN, {"multiword_fraction": 0.5}, False),
        (QWEN2_PATTERN, {"terms": ["Z9-Q7"]}, False),
        (QWEN2_PATTERN, {"method": "expand", "pretokenizer": "keep"}, True),
        (TEKKEN_PATTERN, {}, True),
        (TEKKEN_PATTERN, {"target_script_only": True}, False),
    ],
    ids=["repair", "served", "multiword", "terms", "expand", "tekken", "tekken-script-only"],
)
def test_any_other_changes_the_hash_and_no_real_text(with_pattern, tmp_path, pattern, keys, by_token):
    base = with_pattern(pattern)
    result = run_extend(base, tmp_path, **keys)
    before, after, guard = backend(base), backend(result.path), result.summary["pretokenizer"]["guard_token"]
    assert ids_of(after, [HASHED_TEXT]) != ids_of(before, [HASHED_TEXT])
    real = [*sample("retention"), "x = ''''''  # ```a``` \"\"\"b\"\"\" ... !?"]
    assert ids_of(after, real) == ids_of(before, real)
    assert after.get_vocab_size() == before.get_vocab_size() + 200
    assert (guard is not None, spec(result.path)["pre_tokenizer"] == spec(base)["pre_tokenizer"]) == (
        by_token,
        by_token,
    )


@pytest.mark.parametrize(
    ("pattern", "decision"), [(QWEN2_PATTERN, "repaired"), (GPT2_PATTERN, "kept")], ids=["qwen2", "gpt2"]
)
def test_serve_with_repairs_only_what_llama_cpp_can_follow(with_pattern, tmp_path, pattern, decision):
    base = with_pattern(pattern)
    result = run_extend(base, tmp_path, serve_with="llama.cpp")
    assert result.summary["pretokenizer"]["decision"] == decision
    assert (len(backend(result.path).pre_tokenizer.pre_tokenize_str("ที่นี่")) == 1) == (decision == "repaired")
    assert tokext.verify(tokext.VerifyConfig.parse({"path": result.path, "base": base})).faults == []


@pytest.mark.parametrize(("repeats", "is_whole"), [(50, False), (5000, True)])
def test_a_repair_that_llama_cpp_nearly_has_joins_only_common_joiners(with_pattern, tmp_path, repeats, is_whole):
    corpus = write_jsonl(tmp_path / "text.jsonl", sample("hindi") + [JOINED] * repeats)
    result = run_extend(with_pattern(QWEN2_PATTERN), tmp_path, corpus=corpus)
    assert (len(backend(result.path).encode(JOINED, add_special_tokens=False)) == 1) == is_whole
    assert ("zero-width" in result.summary["pretokenizer"]["runtime_warning"]) == is_whole


def test_a_guarded_result_can_be_expanded_again(with_pattern, tmp_path):
    keys = {"method": "expand", "pretokenizer": "keep", "extension_size": 20}
    again = run_extend(run_extend(with_pattern(QWEN2_PATTERN), tmp_path / "first", **keys).path, tmp_path, **keys)
    assert (again.summary["tokens_spliced"], again.summary["pretokenizer"]["guard_token"]) == (20, None)


@pytest.mark.parametrize(
    ("style", "keys", "error"),
    [
        ("specials_first", {}, "runtime_cannot_follow"),
        ("specials_last", {"method": "expand"}, "runtime_cannot_follow"),
        ("specials_last", {"multiword_fraction": 0.5}, "runtime_cannot_follow"),
        ("specials_last", {"pretokenizer": "repair"}, "pretokenizer_not_repairable"),
        ("specials_last", {"terms": ["COVID-19"]}, "undeliverable_token"),
    ],
)
def test_serve_with_refuses_what_it_cannot(bases, tmp_path, style, keys, error):
    with pytest.raises(tokext.TokextError) as refusal:
        run_extend(bases[style], tmp_path, serve_with="llama.cpp", **keys)
    assert refusal.value.name == error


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
        ("metaspace", {}, None),
        ("specials_first", {"method": "expand"}, "literal tokens"),
        ("specials_last", {"pretokenizer": "keep"}, None),
        ("specials_first", {}, None),
    ],
)
def test_a_result_that_the_converter_cannot_serve_has_a_warning(bases, tmp_path, caplog, style, keys, cause):
    warning = run_extend(bases[style], tmp_path, **keys).summary["pretokenizer"]["runtime_warning"]
    assert (cause in str(warning) and warning in caplog.text) if cause else warning is None


def test_a_repair_that_came_with_the_base_has_a_warning(bases, tmp_path):
    again = run_extend(run_extend(bases["gpt2"], tmp_path / "first").path, tmp_path / "second")
    assert again.summary["pretokenizer"]["decision"] == "kept"
    assert "pattern differs" in str(again.summary["pretokenizer"]["runtime_warning"])


def test_tekkens_pattern_has_a_warning_for_a_language_with_marks(with_pattern, tmp_path):
    base = with_pattern(TEKKEN_PATTERN)
    assert "combining marks" in str(run_extend(base, tmp_path).summary["pretokenizer"]["runtime_warning"])
    corpus = write_jsonl(tmp_path / "text.jsonl", ["Trường học mới"])
    result = run_extend(base, tmp_path, language="vietnamese", corpus=corpus)
    assert result.summary["pretokenizer"]["runtime_warning"] is None

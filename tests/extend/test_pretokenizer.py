import json
import logging
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers
from transformers import AutoTokenizer, GPT2Tokenizer

from tests.extend.helpers import backend, ids_of, run_extend, sample, spec, write_jsonl
from tests.tiny_models import edit_json
from tests.tiny_tokenizers import LLAMA3_PATTERN
from tokext import TokextError
from tokext.artifacts import ModelRef
from tokext.tokenizer import save
from tokext.tokenizer.load import load_tokenizer
from tokext.tokenizer.pattern import unrepaired

HINDI = sample("hindi")


def pre_tokens(folder, text):
    return [piece for piece, _ in backend(folder).pre_tokenizer.pre_tokenize_str(text)]


@pytest.fixture(scope="module")
def repaired(bases, tmp_path_factory):
    return {style: run_extend(bases[style], tmp_path_factory.mktemp(style)) for style in ("specials_last", "gpt2")}


def test_auto_repairs_llama3s_pattern_and_records_both_floors(bases, repaired):
    base, result = bases["specials_last"], repaired["specials_last"]
    assert [len(pre_tokens(folder, "हिन्दी विकिपीडिया")) for folder in (base, result.path)] == [10, 2]
    record = result.summary["pretokenizer"]
    words = sum(len(text.split()) for text in HINDI)
    floors = [sum(len(pre_tokens(folder, text)) for text in HINDI) / words for folder in (base, result.path)]
    assert [record["base_floor"], record["repaired_floor"]] == pytest.approx(floors)
    assert record["decision"] == "repaired"
    assert "llama.cpp" in record["runtime_warning"]
    pattern = load_tokenizer(ModelRef(str(result.path))).bpe.settings["pre_tokenizer"]["pretokenizers"][0]["pattern"][
        "Regex"
    ]
    assert unrepaired(pattern) == LLAMA3_PATTERN != pattern


@given(st.text("aB's  \n\t.(12é\u0301মাংมั้\u200d🙂", max_size=30), st.sampled_from(["specials_last", "gpt2"]))
def test_the_repair_leaves_other_scripts_alone(bases, repaired, text, style):
    assert pre_tokens(repaired[style].path, text) == pre_tokens(bases[style], text)


@pytest.mark.parametrize("style", ["specials_first", "metaspace"])
def test_auto_leaves_a_sound_pattern_alone(bases, tmp_path, style):
    result = run_extend(bases[style], tmp_path)
    assert result.summary["pretokenizer"]["decision"] == "kept"
    assert "pattern differs" not in str(result.summary["pretokenizer"]["runtime_warning"])
    assert backend(result.path).pre_tokenizer.__getstate__() == backend(bases[style]).pre_tokenizer.__getstate__()


def test_keep_warns_with_the_floor(bases, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        record = run_extend(bases["specials_last"], tmp_path, pretokenizer="keep").summary["pretokenizer"]
    assert record["decision"] == "kept"
    assert f"can't go below {record['base_floor']:.3f}" in caplog.text


def test_repair_insists_where_auto_sees_no_gain(bases, tmp_path):
    keys = {"corpus": {"path": "sample:english"}}
    decisions = [
        run_extend(bases["gpt2"], tmp_path, pretokenizer=choice, **keys).summary["pretokenizer"]["decision"]
        for choice in ("auto", "repair")
    ]
    assert decisions == ["kept", "repaired"]


def test_an_unrepairable_pattern_is_kept_with_a_reason_or_refused(bases, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "base")
    tokenizer = backend(base)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.save(str(base / "tokenizer.json"))
    record = run_extend(base, tmp_path).summary["pretokenizer"]
    assert record["decision"] == "kept"
    assert "no pattern that can be edited" in record["reason"]
    with pytest.raises(TokextError, match="pretokenizer_not_repairable"):
        run_extend(base, tmp_path, pretokenizer="repair")


def test_the_mistral_correction_is_written_in_once(real_base, tmp_path):
    base = shutil.copytree(real_base("llama3"), tmp_path / "base")
    old_config = json.dumps({"model_type": "mistral", "transformers_version": "4.43.0"})
    (base / "config.json").write_text(old_config)
    corrected = AutoTokenizer.from_pretrained(base, fix_mistral_regex=True)
    result = run_extend(base, tmp_path)
    assert result.summary["fix_mistral_regex"] is True
    assert backend(result.path).pre_tokenizer.__getstate__() == corrected.backend_tokenizer.pre_tokenizer.__getstate__()
    (result.path / "config.json").write_text(old_config)
    reloaded = load_tokenizer(ModelRef(str(result.path)))
    assert reloaded.fix_mistral_regex is False
    assert reloaded.hf(HINDI, add_special_tokens=False).input_ids == ids_of(backend(result.path), HINDI)


def test_the_mistral_correction_spares_a_large_metaspace_base(bases, tmp_path):
    base = shutil.copytree(bases["metaspace"], tmp_path / "base")
    file = spec(base)
    vocab = file["model"]["vocab"]
    vocab |= {f"filler{number}": len(vocab) + number for number in range(100_001)}
    (base / "tokenizer.json").write_text(json.dumps(file))
    (base / "config.json").write_text(json.dumps({"model_type": "mistral", "transformers_version": "4.40.0"}))
    extended = backend(run_extend(base, tmp_path).path)
    assert extended.decode(extended.encode("The river हिन्दी").ids) == "The river हिन्दी"


def test_settings_that_the_bases_class_drops_are_put_back(bases, tmp_path):
    base = shutil.copytree(bases["specials_first"], tmp_path / "base")
    edit_json(base / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    result = run_extend(base, tmp_path)
    assert result.summary["restored_settings"] == ["pre_tokenizer", "ignore_merges"]
    assert spec(result.path)["pre_tokenizer"] == spec(base)["pre_tokenizer"]
    assert AutoTokenizer.from_pretrained(result.path).backend_tokenizer.model.ignore_merges


def test_a_second_script_is_repaired_after_the_first(repaired, tmp_path):
    keys = {"remove_script": "devanagari,malayalam", "corpus": write_jsonl(tmp_path / "c.jsonl", ["മലയാളം ഭാഷ"])}
    assert len(pre_tokens(run_extend(repaired["gpt2"].path, tmp_path, **keys).path, "മലയാളം हिन्दी")) == 2


def test_words_that_were_never_neighbours_are_not_merged(bases, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "base")
    tokenizer = backend(base)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(" ?[a-z]+"), "isolated"), to_bytes])
    tokenizer.save(str(base / "tokenizer.json"))
    bpe = load_tokenizer(ModelRef(str(run_extend(base, tmp_path, extension_size=1000).path))).bpe
    text = "\n".join(HINDI).encode()
    assert [id_ for id_ in range(len(bpe) - 1000, len(bpe)) if bpe.token_bytes(id_) not in text] == []


def test_a_loader_that_changes_the_tokenizer_fails_the_build(bases, tmp_path, monkeypatch):
    monkeypatch.setattr(save, "auto_tokenizer", lambda folder, trust: GPT2Tokenizer.from_pretrained(folder))
    with pytest.raises(TokextError, match="tokenizer_not_reloadable"):
        run_extend(bases["gpt2"], tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_prefix_space_that_the_base_asks_its_loader_for_stays(bases, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "base")
    edit_json(base / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer", add_prefix_space=True)
    result = run_extend(base, tmp_path, target_script_only=True)
    assert AutoTokenizer.from_pretrained(result.path).tokenize("the") == ["Ġthe"]

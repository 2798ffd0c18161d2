"""What the current transformers can show of the saved files. tests/downstream runs the older versions."""

import json
import shutil

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.downstream.results import write_base, write_miniature, write_result
from tests.tiny_models import edit_json
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect
from tokext import InitEmbeddingsConfig, init_embeddings
from tokext.artifacts import ModelRef
from tokext.tokenizer.load import load_tokenizer
from tokext.tokenizer.save import save_tokenizer

HINDI = "हिन्दी विकिपीडिया के लिए"


def stated(folder):
    return json.loads((folder / "tokenizer_config.json").read_text())


@pytest.fixture(scope="module")
def qwen2(tmp_path_factory):
    root = tmp_path_factory.mktemp("qwen2")
    base = write_base(root / "base", write_miniature(root / "files", "qwen2"), "qwen2")
    return base, write_result(root / "result", base, pretokenizer="repair")[1]


def test_the_config_has_no_key_that_older_versions_crash_on(qwen2):
    base, checkpoint = qwen2
    assert stated(base)["extra_special_tokens"] == stated(checkpoint)["additional_special_tokens"]
    assert not {"extra_special_tokens", "fix_mistral_regex"} & stated(checkpoint).keys()
    assert AutoTokenizer.from_pretrained(checkpoint).extra_special_tokens == ["<|im_start|>", "<|im_end|>"]
    assert ";" not in expect("", checkpoint, base)["tokenizer_loads"].detail


@pytest.mark.parametrize("trust", [False, True])
def test_a_repaired_qwen2_keeps_its_ids_through_a_trainers_saves(qwen2, tmp_path, trust):
    folder = qwen2[1]
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(HINDI).ids
    for generation in "abc":
        AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / generation)
        folder = tmp_path / generation
        shutil.copy(qwen2[1] / "config.json", folder)
        assert AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)(HINDI).input_ids == ids


def test_the_key_that_keeps_a_qwen2_pattern_lets_no_code_run(qwen2, tmp_path):
    folder = shutil.copytree(qwen2[1], tmp_path / "copy")
    assert stated(folder)["trust_remote_code"]
    assert not list(folder.glob("*.py"))
    (folder / "custom.py").write_text("raise RuntimeError('the code ran')")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "custom.Custom"]})
    AutoTokenizer.from_pretrained(folder)
    with pytest.raises(RuntimeError, match="the code ran"):
        AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def test_that_key_is_not_passed_on_to_a_tokenizer_that_does_not_need_it(qwen2, tmp_path):
    loaded = load_tokenizer(ModelRef(str(qwen2[1])))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    save_tokenizer(loaded.bpe, loaded, tmp_path)
    assert "trust_remote_code" not in (tmp_path / "tokenizer_config.json").read_text()


def test_a_qwen2_with_named_roles_is_warned_of(tmp_path, caplog):
    files = write_miniature(tmp_path / "files", "qwen2")
    edit_json(files / "tokenizer_config.json", image_token="<|im_end|>")
    base = write_base(tmp_path / "base", files, "qwen2")
    _, checkpoint = write_result(tmp_path / "result", base)
    assert "trainer_must_trust_code" in caplog.text
    assert "trainer_must_trust_code" in expect("", checkpoint, base)["tokenizer_loads"].detail


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    return write_miniature(root, "tekken", filler=100_000)


def test_mistrals_correction_is_warned_of_and_never_applied_to_a_result(large, tmp_path, caplog):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral", "transformers_version": "4.43.0"}))
    loaded = load_tokenizer(ModelRef(str(large)))
    save_tokenizer(loaded.bpe, loaded, tmp_path)
    assert "ignore_mistral_warning" in caplog.text
    assert not load_tokenizer(ModelRef(str(tmp_path))).fix_mistral_regex
    # As earlier outputs marked a pattern as final.
    edit_json(tmp_path / "tokenizer_config.json", drop=["split_pattern_is_final"], fix_mistral_regex=False)
    assert "needs_newer_transformers" in expect("", tmp_path, large)["tokenizer_loads"].detail


def test_verify_passes_a_list_of_extra_tokens_and_says_that_4_57_crashes_on_it(qwen2, tmp_path):
    base, folder = qwen2[0], shutil.copytree(qwen2[1], tmp_path / "copy")
    edit_json(folder / "tokenizer_config.json", drop=["additional_special_tokens"], extra_special_tokens=["<|im_end|>"])
    assert "needs_transformers_5" in expect("", folder, base)["tokenizer_loads"].detail


@pytest.mark.parametrize("method", ["add", "replace"])
def test_verify_requires_the_template_and_roles_of_the_sibling_that_was_resized(tmp_path, method):
    base = write_base(tmp_path / "base", write_tokenizer(tmp_path / "files", "specials_last"), "llama")
    extended, checkpoint = write_result(tmp_path / "result", base, method=method)
    sibling = shutil.copytree(base, tmp_path / "sibling")
    tokenizer = AutoTokenizer.from_pretrained(base, eos_token="<unk>", pad_token="</s>", add_eos_token=True)
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(sibling)
    spec = json.loads((sibling / "tokenizer.json").read_text())
    spec["added_tokens"][-1]["rstrip"] = True
    (sibling / "tokenizer.json").write_text(json.dumps(spec))
    expect("chat_template special_tokens", checkpoint, sibling)

    keys = {"base_model": sibling, "extended_tokenizer": extended, "output_dir": checkpoint}
    init_embeddings(InitEmbeddingsConfig.parse(keys))
    expect("", checkpoint, sibling)
    saved = AutoTokenizer.from_pretrained(checkpoint)
    assert (saved.eos_token, saved.pad_token, saved.chat_template) == ("<unk>", "</s>", tokenizer.chat_template)
    assert saved.convert_ids_to_tokens(saved("a</s>  ").input_ids) == ["a", "</s>", "<unk>"]

    for lost in ({"pad_token": None}, {"eos_token": "</s>"}):
        damaged = shutil.copytree(checkpoint, tmp_path / next(iter(lost)))
        edit_json(damaged / "tokenizer_config.json", **lost)
        assert next(iter(lost)) in expect("special_tokens", damaged, sibling)["special_tokens"].detail

"""What a tokenizer's class does in Python is kept or refused, judged by reloading with `AutoTokenizer`."""

import json
import shutil

import pytest
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, CodeLlamaTokenizer, CohereTokenizer

from tests.bases.helpers import resize
from tests.downstream.results import write_base, write_miniature
from tests.init_embeddings.helpers import extend_base, read_json
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect
from tokext import TokextError

HINDI = "भारत की एक नदी के लिए हिन्दी में"
REMOTE_CODE = """from transformers import PreTrainedTokenizerFast


class Custom(PreTrainedTokenizerFast):
    def {}(self, text, *arguments, **options):
        return super()._encode_plus("query: " + text, *arguments, **options)
"""


def with_class(root, own_class, style):
    model = json.loads((write_tokenizer(root / "plain", style) / "tokenizer.json").read_text())["model"]
    own_class(model["vocab"], [tuple(merge) for merge in model["merges"]]).save_pretrained(root / "files")
    return write_model(root / "base", root / "files")


def file_ids(folder, text=HINDI):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("method", ["add", "replace"])
def test_code_llama_still_infills(tmp_path, method):
    base = with_class(tmp_path, CodeLlamaTokenizer, "metaspace")
    out = resize(base, tmp_path, method)

    def infilled(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        return tokenizer.convert_ids_to_tokens(tokenizer("the river <FILL_ME> runs south").input_ids)

    assert infilled(base)[-1] == "▁<MID>"
    assert infilled(out) == infilled(tmp_path / method) == infilled(base)
    assert AutoTokenizer.from_pretrained(out)(HINDI).input_ids == file_ids(out)
    expect("", out, base)
    edit_json(out / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    assert "set_infilling_processor" in expect("tokenizer_class", out, base)["tokenizer_class"].detail


def test_a_class_that_would_undo_an_edited_pattern_is_refused(tmp_path):
    base = with_class(tmp_path, CodeLlamaTokenizer, "metaspace")
    with pytest.raises(TokextError, match=r"^tokenizer_not_reloadable"):
        extend_base(base, "add", tmp_path / "out", terms=["COVID-19"])
    assert not (tmp_path / "out/add").exists()


def test_cohere_keeps_its_methods_and_a_repaired_pattern(tmp_path):
    base = with_class(tmp_path, CohereTokenizer, "gpt2")
    out = resize(base, tmp_path)
    assert read_json(tmp_path / "add/summary.json")["pretokenizer"]["decision"] == "repaired"
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert type(tokenizer) is CohereTokenizer
    assert tokenizer(HINDI).input_ids == file_ids(out)
    expect("", out, base)


def with_remote_class(folder, method):
    write_tokenizer(folder, "specials_first")
    (folder / "custom.py").write_text(REMOTE_CODE.format(method))
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "custom.Custom"]})
    return folder


@pytest.mark.parametrize(("trust", "cause"), [(True, "defines _encode_plus"), (False, "wasn't run")])
def test_a_models_own_code_that_adds_a_prefix_is_refused_and_its_loss_fails_verify(tmp_path, trust, cause):
    base = with_remote_class(tmp_path / "base", "_encode_plus")
    with pytest.raises(TokextError, match=f"^unsupported_tokenizer.*{cause}"):
        extend_base(base, "add", tmp_path / "out", trust_remote_code=trust)
    assert not (tmp_path / "out").exists()
    without = extend_base(write_tokenizer(tmp_path / "plain", "specials_first"), "add", tmp_path / "out")
    expect("tokenizer_class", without, base, trust_remote_code=trust)


def test_a_models_own_class_that_only_saves_differently_is_accepted(tmp_path):
    base = with_remote_class(tmp_path / "base", "save_vocabulary")
    expect("", extend_base(base, "add", tmp_path, trust_remote_code=True), base, trust_remote_code=True)


def test_an_id_in_the_tokenizers_config_follows_its_token(tmp_path):
    base = write_tokenizer(tmp_path / "base", "specials_last")
    edit_json(base / "tokenizer_config.json", context_token_id=AutoTokenizer.from_pretrained(base).unk_token_id)
    out = extend_base(base, "replace", tmp_path)
    assert read_json(out / "tokenizer_config.json")["context_token_id"] == file_ids(out, "<unk>")[-1]


@pytest.mark.parametrize("source", ["bare", "model", "earlier result"])
def test_a_repaired_qwen2_folder_keeps_its_pattern_beside_a_qwen2_config(tmp_path, caplog, source):
    base = write_miniature(tmp_path / "files", "qwen2")
    if source == "model":
        base = write_base(tmp_path / "base", base, "qwen2")
    if source == "earlier result":
        base = extend_base(base, "add", tmp_path / "first", pretokenizer="repair")
    out = extend_base(base, "add", tmp_path, pretokenizer="auto" if source == "earlier result" else "repair")
    assert not (out / "config.json").exists()

    copied, saved = shutil.copytree(out, tmp_path / "copied"), tmp_path / "saved"
    AutoTokenizer.from_pretrained(out).save_pretrained(saved)
    for folder in (copied, saved):
        AutoConfig.for_model("qwen2").save_pretrained(folder)
        assert AutoTokenizer.from_pretrained(folder)(HINDI).input_ids == file_ids(out)
    assert "trust_remote_code" not in caplog.text
    expect("", out, base)
    edit_json(out / "tokenizer_config.json", drop=["trust_remote_code", "model_specific_special_tokens"])
    expect("kept_beside_config", out, base)

"""Models with a quantized body and plain embeddings, stored as gpt-oss and DeepSeek-V3 are."""

import re
from functools import partial

import pytest
import torch

from tests.bases.helpers import CALIBRATED, assert_sound, resize
from tests.init_embeddings.helpers import EMBED, HEAD, edit_tensors, read_json, same_bits, tensors_of
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect
from tokext import TokextError

FP8 = torch.float8_e4m3fn
SCALE = "model.layers.0.mlp.up_proj.weight_scale_inv"


def to_mxfp4(tensors):
    random = torch.Generator().manual_seed(0)
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, width, height = tensors.pop(name).shape
        shape = (experts, height, width // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8, generator=random)
        tensors[f"{name}_scales"] = torch.randint(120, 124, shape, dtype=torch.uint8, generator=random)


def to_fp8(tensors):
    for name in [name for name in tensors if re.search(r"proj\w*\.weight", name)]:
        tensors[f"{name}_scale_inv"] = torch.full([size // 8 for size in tensors[name].shape], 1 / 300)
        tensors[name] = (tensors[name].float() * 300).to(FP8)


FORMATS = {
    "gpt_oss": (to_mxfp4, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.embed_tokens", "lm_head"]}),
    "deepseek_v3": (to_fp8, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [8, 8]}),
}


def write_quantized(folder, tokenizer, architecture="deepseek_v3", dtype=torch.bfloat16):
    write_model(folder, tokenizer, architecture, dtype=dtype, spare_rows=15)
    quantize, config = FORMATS[architecture]
    edit_tensors(folder, quantize)
    edit_json(folder / "config.json", quantization_config=config)
    return folder


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_last")


@pytest.fixture
def quantized(tmp_path, tokenizer):
    return partial(write_quantized, tmp_path / "base", tokenizer)


def assert_same_body(base, out):
    before, after = tensors_of(base), tensors_of(out)
    assert before.keys() == after.keys()
    assert {name for name in before if not same_bits(before[name], after[name])} == {EMBED, HEAD}
    stated = [read_json(folder / "config.json")["quantization_config"] for folder in (base, out)]
    assert stated[0] == stated[1]


@pytest.mark.parametrize("architecture", FORMATS)
def test_the_body_is_carried_over_and_runs(quantized, tmp_path, architecture):
    base = quantized(architecture)
    out = resize(base, tmp_path, "replace", **CALIBRATED)
    assert_same_body(base, out)
    assert read_json(out / "init_summary.json")["dtype"] == "bfloat16"
    assert_sound(base, out)


def test_another_dtype_leaves_the_body_alone(quantized, tmp_path):
    base = quantized(dtype=torch.float32)  # the scales' dtype too
    edit_json(base / "config.json", quantization_config=FORMATS["deepseek_v3"][1] | {"dtype": "float8"})
    out = resize(base, tmp_path, dtype="bfloat16")
    assert_same_body(base, out)
    assert tensors_of(out)[HEAD].dtype == torch.bfloat16
    expect("", out, base)


def test_verify_finds_a_damaged_body(quantized, tmp_path):
    base = quantized()
    out = resize(base, tmp_path)
    edit_tensors(out, lambda tensors: tensors.update({SCALE: tensors[SCALE].bfloat16()}))
    expect("other_tensors", out, base)
    edit_json(out / "config.json", quantization_config=FORMATS["deepseek_v3"][1] | {"weight_block_size": [4, 4]})
    expect("plain_weights", out, base)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (HEAD, lambda tensors: tensors.update({HEAD: tensors[HEAD].to(FP8)})),
        (EMBED, lambda tensors: tensors.update({EMBED: tensors[EMBED].reshape(-1, 1).to(torch.uint8)})),
        ("lm_head.qweight", lambda tensors: tensors.update({"lm_head.qweight": tensors.pop(HEAD).int()})),
        ("lm_head.weight_scale", lambda tensors: tensors.update({"lm_head.weight_scale": torch.ones(1)})),
    ],
)
def test_quantized_embeddings_are_refused(quantized, tmp_path, name, damage):
    base = quantized()
    edit_tensors(base, damage)
    with pytest.raises(TokextError, match=name) as caught:
        resize(base, tmp_path)
    assert caught.value.name == "quantized_model"
    assert not (tmp_path / "out").exists()

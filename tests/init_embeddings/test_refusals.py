"""Bad input gets a named error, and leaves nothing behind."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.init_embeddings.helpers import EMBED, HEAD, METHODS, edit_tensors, extend_base, read_json
from tests.tiny_models import edit_json, write_model
from tokext.formats import write_json


def test_the_wrong_arm(tmp_path, model, refused, tokenizers):
    base = model()
    refused("replace_tokenizer_rejected", base, "replace", arm="add")
    refused("missing_id_remap", base, "add", arm="replace")
    stripped = shutil.copytree(tokenizers("replace"), tmp_path / "stripped")
    (stripped / "id_remap.json").unlink()
    refused("missing_id_remap", base, stripped)
    (stripped / "summary.json").unlink()
    refused("row_count_mismatch", base, stripped)


@pytest.mark.parametrize("method", METHODS)
def test_another_base_of_the_same_size(model, refused, method):
    base = model()
    spec = read_json(base / "tokenizer.json")
    vocab = spec["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    write_json(base / "tokenizer.json", spec)
    assert "'b'" in refused("row_count_mismatch", base, method)


def test_a_base_whose_tokens_are_only_a_prefix_of_the_right_ones(tmp_path, model, refused, tokenizers):
    refused("row_count_mismatch", model(), extend_base(tokenizers("add"), "add", tmp_path / "twice"))


def test_a_model_that_disagrees_with_itself(tmp_path, model, refused, tokenizers):
    refused("row_count_mismatch", write_model(tmp_path / "short", tokenizers(), vocab_size=400))
    base = model()
    edit_json(base / "config.json", vocab_size=512)
    refused("row_count_mismatch", base)


def test_inputs_that_are_not_what_they_should_be(tmp_path, model, refused, tokenizers):
    base = model()
    refused("no_new_tokens", base, tokenizers())
    refused("missing_tokenizer", base, tmp_path / "nowhere")
    assert "Did you mean" in refused("missing_tokenizer", base, tokenizers("add").parent)
    refused("model_not_found", tmp_path / "nowhere")
    refused("missing_weights", tokenizers())
    refused("model_not_found", "~no-such-user/x")
    refused("missing_tokenizer", base, Path("~no-such-user/x"))


def test_the_output_never_replaces_an_input_or_a_strangers_files(tmp_path, model, init, refused):
    base = model()
    refused("output_overlaps_input", base, output_dir=base)
    refused("output_overlaps_input", base, output_dir=tmp_path)
    earlier = init(base).path
    refused("output_overlaps_input", base, earlier)
    (earlier / "notes.txt").write_text("mine")
    refused("output_dir_not_empty", base)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("unsupported_model", {"is_encoder_decoder": True}),
        ("reserved_token_ids", {"image_token_id": 510}),
        ("reserved_token_ids", {"pad_token_id": 499}),
        ("reserved_token_ids", {"audio_config": {"vocab_size": 32}}),
        ("reserved_token_ids", {"vocabulary_map": {"IMGIMGA": 4}}),
        ("reserved_token_ids", {"vocab_size_per_layer_input": 256}),
    ],
)
def test_configs_that_cannot_be_honoured(model, refused, name, changes):
    base = model(spare_rows=40)
    edit_json(base / "config.json", **changes)
    refused(name, base, "replace")


@pytest.mark.parametrize(
    ("name", "tensor", "values"),
    [
        ("quantized_model", "model.layers.0.mlp.up_proj.weight", torch.zeros(48, 32).to(torch.float8_e4m3fn)),
        ("adapter_model", "model.layers.0.mlp.up_proj.lora_A.weight", torch.zeros(2, 32)),
        ("unsupported_model", "token_buckets", torch.zeros(497, dtype=torch.long)),
        ("ambiguous_vocabulary_tensor", "mystery", torch.zeros(497, 497)),
        ("row_count_mismatch", HEAD, torch.ones(490, 32)),
        ("untrained_model", EMBED, torch.zeros(497, 32)),
    ],
)
def test_tensors_that_cannot_be_honoured(model, refused, name, tensor, values):
    base = model()
    edit_tensors(base, lambda tensors: tensors.update({tensor: values}))
    refused(name, base)


def test_an_untied_model_without_its_head(model, refused):
    base = model()
    edit_tensors(base, lambda tensors: tensors.pop(HEAD))
    refused("unsupported_model", base)


def test_an_adapter_folder(model, refused):
    base = model()
    write_json(base / "adapter_config.json", {"peft_type": "LORA"})
    refused("adapter_model", base)


def test_a_failure_while_writing_keeps_the_earlier_checkpoint(model, init, refused):
    base = model()
    edit_tensors(base, lambda tensors: tensors["model.norm.weight"].fill_(1e6))
    weights = init(base).path / "model.safetensors"
    earlier = weights.read_bytes()
    refused("dtype_overflow", base, dtype="float16")
    assert weights.read_bytes() == earlier


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("unknown_method", {"method": "magic"}),
        ("invalid_value", {"pad_to_multiple_of": 0}),
        ("invalid_value", {"baseline": {"mode": ["mean_all"]}}),
        ("invalid_value", {"subword": {"input_hindi_norm": True, "input_target_norm": False}}),
        ("unknown_key", {"subword": {"input_averageing": "uniform"}}),
        ("unknown_language", {"language": "hindy"}),
    ],
)
def test_bad_keys(model, refused, name, keys):
    refused(name, model(), **keys)


def test_published_vectors_for_several_languages(tmp_path, model, refused, tokenizers):
    folder = shutil.copytree(tokenizers("add"), tmp_path / "several")
    edit_json(folder / "summary.json", languages={"hindi": {}, "marathi": {}})
    assert "hindi, marathi" in refused("missing_fasttext", model(), folder, method="focus")

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.tiny_models import edit_json
from tests.verify.helpers import HEAD, INPUT, editing, editing_weights, expect
from tokext.stages.verify import model_pair

MLP = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def base(builds):
    return builds.model(spare_rows=5)


@pytest.fixture
def added(builds, copy, base):
    return copy(builds.checkpoint(base))


@pytest.fixture
def replaced(builds, copy, base):
    return copy(builds.checkpoint(base, "replace"))


def new_ids(folder):
    return slice(*json.loads((folder / "init_summary.json").read_text())["new_rows"])


def old_eos(base):
    return AutoTokenizer.from_pretrained(base).eos_token_id


def test_weights_that_are_cut_short(added, base):
    (added / "model.safetensors").write_bytes((added / "model.safetensors").read_bytes()[:-10])
    assert expect("checkpoint_loads", added, base)["new_rows"].status == "skip"


def test_weights_that_are_missing(added, base):
    (added / "model.safetensors").unlink()
    expect("checkpoint_loads", added, base)


def test_a_checkpoint_without_its_tokenizer(added, base):
    (added / "tokenizer.json").unlink()
    assert expect("tokenizer_loads", added, base)["surviving_rows"].status == "skip"


def test_a_stale_vocab_size(added, base):
    shutil.copy(base / "config.json", added)
    expect("checkpoint_loads", added, base)


def test_a_quantized_model(added, base):
    edit_json(added / "config.json", quantization_config={"quant_method": "gptq"})
    expect("plain_weights", added, base)


def test_an_adapter(builds, copy, base):
    folder = copy(builds.tokenizer())
    (folder / "adapter_config.json").write_text("{}")
    expect("plain_weights", folder, base)


def test_a_model_that_was_not_resized(added, base):
    for name in ("config.json", "model.safetensors"):
        shutil.copy(base / name, added)
    expect("rows_cover_tokens new_rows", added, base, pad_to_multiple_of=1)


def test_rows_that_do_not_divide(builds, base):
    folder = builds.checkpoint(base, pad_to_multiple_of=1)
    expect("rows_divisible", folder, base)
    expect("", folder, base, pad_to_multiple_of=1)


def test_a_stale_size_beside_a_right_nested_one(builds, copy):
    base = copy(builds.model("gemma3", spare_rows=5))
    with editing(base / "config.json") as config:
        config["vocab_size"] = config["text_config"]["vocab_size"]
    folder = builds.init(base, builds.tokenizer())
    expect("", folder, base)
    edit_json(folder / "config.json", vocab_size=config["vocab_size"])
    expect("config_sizes", folder, base)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_stale_id_in_a_config(builds, replaced, base, file):
    edit_json(replaced / file, eos_token_id=old_eos(base))
    expect("config_ids", replaced, base)
    expect("config_ids", replaced, builds.base())


def test_a_stale_id_in_a_nested_config(builds, copy):
    base = builds.model("gemma3", spare_rows=5)
    folder = copy(builds.checkpoint(base, "replace"))
    with editing(folder / "config.json") as config:
        config["text_config"]["eos_token_id"] = old_eos(base)
    assert "text_config.eos_token_id" in expect("config_ids", folder, base)["config_ids"].detail


@pytest.mark.parametrize("fault", ["stale", "shortened", "file lost"])
def test_a_list_of_stop_ids(builds, copy, base, fault):
    base = copy(base)
    edit_json(base / "generation_config.json", eos_token_id=[old_eos(base), old_eos(base) - 2])
    folder = builds.init(base, builds.tokenizer("replace"))
    expect("", folder, base)
    with editing(folder / "generation_config.json") as config:
        config["eos_token_id"][1:] = [old_eos(base) - 2] if fault == "stale" else []
    if fault == "file lost":
        (folder / "generation_config.json").unlink()
    expect("config_ids", folder, base)


def test_a_base_with_reserved_ids(added, base, copy):
    base = copy(base)
    for folder in (base, added):
        edit_json(folder / "config.json", vocab_offset=300)
    expect("reserved_ids", added, base)


def test_tied_matrices_that_drifted(builds, copy):
    base = builds.model(tied=True)
    folder = copy(builds.checkpoint(base))
    with editing_weights(folder) as tensors:
        tensors[HEAD] = tensors[INPUT].clone()
    expect("", folder, base)
    with editing_weights(folder) as tensors:
        tensors[HEAD][new_ids(folder)] *= 2
    expect("tied_embeddings", folder, base)


def test_a_head_lost_to_tying(added, base):
    edit_json(added / "config.json", tie_word_embeddings=True)
    with editing_weights(added) as tensors:
        del tensors[HEAD]
    expect("tied_embeddings", added, base)


@pytest.mark.parametrize("fault", ["not resized", "gone", "not moved"])
def test_another_tensor_that_token_ids_index(builds, copy, base, fault):
    base, name = copy(base), "mtp.head.weight"
    with editing_weights(base) as before:
        before[name] = before[HEAD] * 2
    folder = builds.init(base, builds.tokenizer("replace"))
    expect("", folder, base)
    with editing_weights(folder) as tensors:
        if fault == "gone":
            del tensors[name]
        elif fault == "not resized":
            tensors[name] = before[name]
        else:
            tensors[name][: len(before[name])] = before[name]
    expect("surviving_rows" if fault == "not moved" else "vocabulary_tensors", folder, base)


@pytest.mark.parametrize(("name", "dtype"), [(INPUT, "auto"), (HEAD, "bfloat16"), (MLP, "auto"), (MLP, "bfloat16")])
def test_one_changed_bit(builds, copy, base, monkeypatch, name, dtype):
    monkeypatch.setattr(model_pair, "_BLOCK_VALUES", 500)  # so that the bit is not in the first block
    folder = copy(builds.checkpoint(base, dtype=dtype))
    with editing_weights(folder) as tensors:
        tensors[name].view(torch.uint8)[30, 0] ^= 1
    expect("other_tensors" if name == MLP else "surviving_rows", folder, base)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensors: tensors.pop(MLP),
        lambda tensors: tensors.update({MLP: tensors[MLP].T.contiguous()}),
        lambda tensors: tensors.update(stray=torch.ones(3)),
    ],
    ids=["gone", "reshaped", "extra"],
)
def test_a_wrong_set_of_tensors(added, base, spoil):
    with editing_weights(added) as tensors:
        spoil(tensors)
    expect("other_tensors", added, base)


def test_a_cast_that_overflowed(added, base, copy):
    base = copy(base)
    with editing_weights(base) as before, editing_weights(added) as tensors:
        before[MLP][0, 0] = 1e6
        tensors[MLP] = before[MLP].half()
    expect("other_tensors", added, base)


@pytest.mark.parametrize(("name", "value"), [(INPUT, 0.0), (HEAD, float("nan"))])
def test_a_new_row_that_is_not_initialized(builds, added, base, name, value):
    with editing_weights(added) as tensors:
        tensors[name][new_ids(added).stop - 1] = value
    expect("new_rows", added, base)
    expect("new_rows", added, builds.base())


def test_transformers_leaves_new_tokens_on_spare_rows(base, tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    tokenizer.add_tokens(["हिन्दी", "भारत"])
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=128)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert "spare rows" in expect("new_rows", tmp_path, base)["new_rows"].detail


def test_new_tokens_left_on_the_rows_of_removed_ones(replaced, base, copy):
    ids = slice(new_ids(replaced).start, old_eos(base) + 1)
    with editing_weights(replaced) as tensors, editing_weights(copy(base)) as before:
        tensors[INPUT][ids] = before[INPUT][ids]
    expect("new_rows", replaced, base)


@pytest.mark.parametrize("value", [0.0, float("inf")])
def test_padding_that_can_take_probability(builds, copy, base, value):
    base = copy(base)
    with editing_weights(base) as tensors:  # like GPT-2's, these logits can all lie far below zero
        tensors[HEAD] += 1
    folder = builds.init(base, builds.tokenizer())
    expect("", folder, base)
    with editing_weights(folder) as tensors:
        tensors[HEAD][-1] = value
    expect("padding_rows", folder, base)


def test_a_bias_can_mask_padding_or_expose_it(builds, copy):
    base = builds.model("phi", spare_rows=5)
    folder = copy(builds.checkpoint(base, "replace"))
    with editing_weights(folder) as tensors:
        tensors[HEAD][-1] = 1
    expect("", folder, base)
    with editing_weights(folder) as tensors:
        tensors["lm_head.bias"][-2] = 20
    expect("padding_rows", folder, base)

"""What the checkpoint's folder holds, for each way in which a base is stored."""

import shutil

import pytest
import torch
from transformers import GenerationConfig

from tests.init_embeddings.helpers import (
    EMBED,
    HEAD,
    assert_same_logits,
    edit_tensors,
    extend_base,
    is_tied,
    load_model,
    load_tokenizer,
    read_json,
    same_bits,
    tensors_of,
)
from tests.tiny_models import edit_json
from tokext import InitEmbeddingsConfig, TokextError, init_embeddings
from tokext.artifacts import IdRemap
from tokext.formats import write_json


def test_summary(model, init):
    checkpoint = init(model(spare_rows=3), "replace", method="baseline")
    survivors = len(read_json(checkpoint.path / "id_remap.json"))
    assert checkpoint.summary == {
        "remove_script": "devanagari",
        "format_version": 1,
        "arm": "replace",
        "method": "baseline",
        "options": {"mode": "mean_target", "norm_correction": True, "seed": 0},
        "language": "hindi",
        "base_vocab_size": 497,
        "vocab_size": survivors + 40,
        "padded_vocab_size": 512,
        "new_rows": [survivors, survivors + 40],
        "new_row_ranges": [[survivors, survivors + 40]],
        "earlier_row_ranges": [],
        "tied": False,
        "dtype": "float32",
        "vocabulary_tensors": [HEAD, EMBED],
        "new_tokens": 40,
        "untrained_rows": 3,
        "target_rows": 497 - survivors,
        "tokens_without_trained_piece": 0,
    }


def test_the_same_inputs_give_the_same_bytes_wherever_they_are(tmp_path, model, init, tokenizers):
    base = model(max_shard_size="60KB")
    first = init(base).path
    moved = shutil.copytree(base, tmp_path / "moved" / base.name)  # the model card states the base's name
    second = init(
        moved, shutil.copytree(tokenizers("add"), tmp_path / "moved-tokenizer"), output_dir=tmp_path / "again"
    ).path
    assert {path.name: path.read_bytes() for path in first.iterdir()} == {
        path.name: path.read_bytes() for path in second.iterdir()
    }


@pytest.mark.parametrize("tied", [False, True])
def test_shards_and_their_index(model, init, tied):
    base = model("llama", tied, max_shard_size="40KB")
    folder = init(base, "replace", untie=True).path
    index, tensors = read_json(folder / "model.safetensors.index.json"), tensors_of(folder)

    resized = assert_same_logits(base, folder)
    assert index["weight_map"].keys() == tensors.keys()
    assert set(index["weight_map"].values()) == {path.name for path in base.glob("*.safetensors")}
    assert index["metadata"] == {
        "total_size": sum(tensor.nbytes for tensor in tensors.values()),
        "total_parameters": resized.num_parameters(),
    }


@pytest.mark.parametrize(("shards", "zipped", "tied"), [(1, True, True), (1, False, False), (3, True, False)])
def test_pickled_weights_become_safetensors(model, init, shards, zipped, tied):
    base = model("llama", tied)
    state = {name: tensor.clone() for name, tensor in tensors_of(base).items()}
    state.setdefault(HEAD, state[EMBED])
    strided = "model.layers.0.mlp.up_proj.weight"
    state[strided] = state[strided].T.contiguous().T
    (base / "model.safetensors").unlink()
    files = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-{shard}.bin" for shard in range(shards)]
    weight_map = {name: files[number % shards] for number, name in enumerate(state)}
    for file in files:
        part = {name: state[name] for name in state if weight_map[name] == file}
        torch.save(part, base / file, _use_new_zipfile_serialization=zipped)
    if shards > 1:
        write_json(base / "pytorch_model.bin.index.json", {"metadata": {}, "weight_map": weight_map})
    folder = init(base, "replace").path

    assert is_tied(assert_same_logits(base, folder)) == tied
    assert len(list(folder.glob("*.safetensors"))) == shards
    assert not list(folder.glob("pytorch_model*"))
    assert same_bits(tensors_of(folder)[strided], state[strided])


def test_code_and_licence_come_along_and_stale_files_do_not(model, init):
    base = model("remote_code")
    stale = "vocab.json merges.txt tokenizer.model consolidated.safetensors pytorch_model.bin params.json model.gguf"
    for name in ["LICENSE", "README.md", *stale.split()]:
        (base / name).write_text("{}")
    folder = init(base).path

    assert {path.name for path in folder.iterdir()} == {
        *("LICENSE", "README.md", "modeling_tiny.py", "config.json", "generation_config.json", "model.safetensors"),
        *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "init_summary.json", "tokext.json"),
        "README.base.md",
    }
    assert load_tokenizer(folder).apply_chat_template([{"role": "a", "content": "b"}], tokenize=False) == "a: b</s>"


def test_a_checkpoint_can_be_extended_again(tmp_path, model, init):
    first = init(model(), "replace", output_dir=tmp_path / "first").path
    second = init(first, extend_base(first, "add", tmp_path / "extended"))

    assert not (second.path / "id_remap.json").exists()
    assert second.summary["arm"] == "add"
    assert_same_logits(first, second.path)


def test_a_folder_from_another_tool(tmp_path, model, init):
    base = model()
    tokenizer = load_tokenizer(base)
    tokenizer.add_tokens(["भारत", "सरकार"])
    tokenizer.save_pretrained(tmp_path / "foreign")
    checkpoint = init(base, tmp_path / "foreign", language="hi", pad_to_multiple_of=1)

    assert assert_same_logits(base, checkpoint.path).config.vocab_size == 499
    assert checkpoint.summary["new_rows"] == [497, 499]


def test_devanagari_is_not_assumed_for_new_tokens_in_another_script(tmp_path, model, init, refused):
    base = model()
    for name, tokens in {"thai": ["ภาษา", "ไทย"], "hindi": ["भारत"], "english": ["riverbank"]}.items():
        tokenizer = load_tokenizer(base)
        tokenizer.add_tokens(tokens)
        tokenizer.save_pretrained(tmp_path / name)
    assert "`language` is unset" in refused("missing_key", base, tmp_path / "thai")
    assert init(base, tmp_path / "thai", language="thai").summary["language"] == "thai"
    assert init(base, tmp_path / "hindi").summary["target_rows"] > 0
    assert init(base, tmp_path / "english").summary["target_rows"] == 0


def test_a_language_without_a_profile_is_read_with_its_script(tmp_path, model, init):
    base = model()
    overrides = {"language": "Made-Up", "script_normalizer": "nfc", "remove_script": "devanagari"}
    extended = extend_base(base, "add", tmp_path / "extended", **overrides)
    for keys in ({}, {"language": "made-up"}):
        summary = init(base, extended, **keys).summary
        assert summary["language"] == "made-up"
        assert summary["target_rows"] > 0


def test_ids_in_configs_name_the_same_tokens(model, init):
    base = model("gemma3")
    old = load_tokenizer(base)
    ids = [old.eos_token_id, old.bos_token_id]
    edit_json(
        base / "generation_config.json",
        drop=["_from_model_config"],
        eos_token_id=ids,
        suppress_tokens=ids,
        bad_words_ids=[ids],
        sequence_bias=[[ids, -5.0]],
        max_length=496,
    )
    folder = init(base, "replace").path
    new, config, generation = (
        load_tokenizer(folder),
        load_model(folder).config,
        GenerationConfig.from_pretrained(folder),
    )

    moved = [new.eos_token_id, new.bos_token_id]
    assert moved != ids
    assert [config.text_config.eos_token_id, config.text_config.bos_token_id] == moved
    assert (config.image_token_index, config.text_config.vocab_size) == (new.unk_token_id, 512)
    assert generation.eos_token_id == generation.suppress_tokens == moved
    assert (generation.bad_words_ids, generation.sequence_bias) == ([moved], [[moved, -5.0]])
    assert generation.max_length == 496


def test_an_id_left_to_the_class_default_is_written_out_when_it_moves(tmp_path, model, init):
    base = model()
    edit_json(base / "config.json", drop=["bos_token_id"])
    spec = read_json(base / "tokenizer.json")
    vocab = spec["model"]["vocab"]
    first, second = (next(token for token, id_ in vocab.items() if id_ == wanted) for wanted in (0, 1))
    vocab[first], vocab[second] = 1, 0
    foreign = shutil.copytree(base, tmp_path / "foreign")
    write_json(foreign / "tokenizer.json", spec)
    tokenizer = load_tokenizer(foreign)
    tokenizer.add_tokens(["भारत"])
    tokenizer.save_pretrained(foreign)
    write_json(foreign / "id_remap.json", {id_: id_ for id_ in range(497)} | {0: 1, 1: 0})

    folder = init(base, foreign).path
    assert load_model(base).config.bos_token_id == 1
    assert assert_same_logits(base, folder).config.bos_token_id == 0


def test_dtype_converts_the_weights_but_not_what_the_base_keeps_in_another(model, init):
    norm = "model.norm.weight"
    base = model(dtype=torch.bfloat16)
    edit_tensors(base, lambda tensors: tensors.update({norm: torch.rand(32)}))
    checkpoint = init(base, dtype="fp16")
    before, after = tensors_of(base), tensors_of(checkpoint.path)

    assert same_bits(after.pop(norm), before[norm])
    assert all(same_bits(tensor[: len(before[name])], before[name].half()) for name, tensor in after.items())
    assert load_model(checkpoint.path).dtype == torch.float16
    assert checkpoint.summary["dtype"] == "float16"


def test_a_language_code_keeps_the_tokenizers_script_override(tmp_path, model, init):
    base = model()
    tokenizer = extend_base(base, "add", tmp_path / "extended", remove_script="tamil", allow_text=["other_script"])
    assert init(base, tokenizer, language="hi").summary["target_rows"] == 0
    assert init(base, tokenizer, language="marathi").summary["target_rows"] > 0


def test_a_given_id_remap_takes_the_place_of_the_folders(model, init, tokenizers, tmp_path):
    base, folder = model(), tokenizers("replace")
    new_ids = {int(old): new for old, new in read_json(folder / "id_remap.json").items()}
    config = InitEmbeddingsConfig.parse(
        {"base_model": base, "extended_tokenizer": folder, "output_dir": tmp_path / "o"}
    )
    given = tensors_of(init_embeddings(config, id_remap=IdRemap(new_ids)).path)
    read = tensors_of(init(base, "replace").path)
    assert same_bits(given[EMBED], read[EMBED])
    with pytest.raises(TokextError, match="row_count_mismatch"):
        init_embeddings(config, id_remap=IdRemap(new_ids | {0: 1, 1: 0}))

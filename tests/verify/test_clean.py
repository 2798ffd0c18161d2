"""What is right must pass."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.tiny_models import ARCHITECTURES
from tests.tiny_tokenizers import STYLES, TRAINING_TEXT, write_tokenizer
from tests.verify.helpers import HEAD, INPUT, as_another_tool, editing, editing_weights, expect

METHODS = ("add", "replace", "expand")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("style", STYLES)
def test_our_tokenizers_pass_with_or_without_our_records(builds, copy, style, method):
    folder = builds.tokenizer(method, style)
    found = expect("", folder, builds.base(style))
    assert ("a replace" in found["base_ids"].detail) == (method == "replace")
    assert found["checkpoint_loads"].status == "skip"
    expect("", as_another_tool(copy(folder)), builds.base(style))


def test_a_replace_that_learned_every_removed_token_again(builds, tmp_path):
    base = write_tokenizer(tmp_path, "metaspace", texts=[*TRAINING_TEXT[:4], "क"], vocab_size=330)
    folder = builds.extend(base, "replace", extension_size=200)
    assert set(AutoTokenizer.from_pretrained(base).vocab) < set(AutoTokenizer.from_pretrained(folder).vocab)
    assert "a replace" in expect("", as_another_tool(folder), base)["base_ids"].detail


def test_the_pattern_is_described(builds):
    repaired = expect("", builds.tokenizer(), builds.base())["split_pattern"].detail
    kept = expect("", builds.tokenizer(pretokenizer="keep"), builds.base())["split_pattern"].detail
    assert repaired.startswith("changed") and "still cuts" not in repaired
    assert kept.startswith("the same") and "still cuts" in kept


def test_a_repair_is_allowed_when_no_new_token_is_in_its_script(builds, tmp_path):
    (tmp_path / "text.txt").write_text("zebra zebras puzzle puzzles\n" * 20 + "हिन्दी\n")
    corpus = {"path": tmp_path / "text.txt"}
    folder = builds.extend(builds.base(), "add", corpus=corpus, extension_size=3, pretokenizer="repair")
    assert expect("", folder, builds.base())["split_pattern"].detail.startswith("changed")


def test_changed_retention_lines_are_counted_and_are_no_fault(builds, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(builds.base())
    tokenizer.add_tokens(["1921"])
    tokenizer.save_pretrained(tmp_path)
    assert expect("", tmp_path, builds.base())["retention_ids"].detail.startswith("1 of 2 lines")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_our_checkpoints_of_each_architecture_pass(builds, architecture):
    model = builds.model(architecture, spare_rows=5)
    found = expect("", builds.checkpoint(model, "replace"), model)
    assert all(found[name].status == "pass" for name in ("surviving_rows", "other_tensors", "new_rows", "padding_rows"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("style", STYLES)
def test_our_checkpoints_of_each_style_pass_without_our_records(builds, copy, style, method):
    model = builds.model(style=style, tied=True)
    expect("", as_another_tool(copy(builds.init(model, builds.tokenizer(method, style)))), model)


@pytest.mark.parametrize(
    "keys",
    [
        {"untie": True},
        {"dtype": "bfloat16"},
        {"subword": {"input_averaging": "max_char", "output_averaging": "max_char"}},
        *({"method": "baseline", "baseline": {"mode": mode}} for mode in ("hf_default", "mean_all", "mean_target")),
    ],
    ids=str,
)
def test_our_checkpoints_pass_under_each_option(builds, keys):
    model = builds.model(tied=True, spare_rows=5, max_shard_size="40KB")
    expect("", builds.init(model, builds.tokenizer("replace"), **keys), model)


def test_new_rows_may_equal_padding_that_is_the_mean_row(builds):
    first = builds.checkpoint(builds.model())
    second = builds.init(first, builds.extend(first, "add", extension_size=10))
    with editing_weights(second) as tensors, editing_weights(first) as before:
        ids = slice(len(AutoTokenizer.from_pretrained(first)), len(AutoTokenizer.from_pretrained(second)))
        for name in (INPUT, HEAD):
            tensors[name][ids] = before[name][ids]
    expect("", second, first)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gemma3", "phi"])
def test_a_base_passes_against_itself_bar_padding(builds, architecture):
    model = builds.model(architecture, spare_rows=5)
    expect("rows_divisible", model, model)


@pytest.mark.parametrize(("architecture", "tied"), [("llama", False), ("gpt2", True), ("phi", False)])
def test_plain_transformers_passes(builds, tmp_path, architecture, tied):
    base = builds.model(architecture, tied=tied)
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    tokenizer.add_tokens(["हिन्दी", "भारत"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    model.config.pad_token_id = tokenizer.pad_token_id
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=128)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expect("", tmp_path, base)


def test_an_old_pickled_base_matches_what_transformers_saves(builds, copy):
    model = builds.model("gpt2", tied=True)
    old = copy(model)
    with editing_weights(old) as tensors:
        state = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    torch.save(state | {"h.0.attn.masked_bias": torch.tensor(-1e4)}, old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    assert expect("", builds.checkpoint(model), old)["other_tensors"].status == "pass"
    expect("", builds.checkpoint(old), old)


def test_steering_lists_follow_their_tokens(builds, copy):
    model = copy(builds.model())
    end = AutoTokenizer.from_pretrained(model).encode("</s>", add_special_tokens=False)
    with editing(model / "generation_config.json") as config:
        config |= {"suppress_tokens": [*end, 40], "bad_words_ids": [[41, *end], [42]]}
    expect("", builds.init(model, builds.tokenizer("replace")), model)


def test_a_tokenizer_only_base_skips_the_comparisons(builds):
    found = expect("", builds.checkpoint(builds.model(), "replace"), builds.base())
    for name in ("surviving_rows", "other_tensors", "vocabulary_tensors"):
        assert found[name].status == "skip" and "only a tokenizer" in found[name].detail
    assert found["new_rows"].status == found["padding_rows"].status == found["config_ids"].status == "pass"

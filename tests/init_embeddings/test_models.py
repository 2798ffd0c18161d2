"""The resized model is the base, for every token that both have."""

import pytest
import torch

from tests.init_embeddings.helpers import (
    EMBED,
    HEAD,
    METHODS,
    assert_same_logits,
    edit_tensors,
    extend_base,
    is_tied,
    load_model,
    load_tokenizer,
    read_json,
    same_bits,
    surviving_ids,
    tensors_of,
)
from tests.tiny_models import edit_json, write_model


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox", "phi", "gemma3", "gemma4_text"])
def test_survivors_keep_their_logits_and_bits(model, init, architecture, method, tied):
    base = model(architecture, tied, spare_rows=5)
    checkpoint = init(base, method)

    assert is_tied(assert_same_logits(base, checkpoint.path)) == checkpoint.summary["tied"] == tied
    before, after = tensors_of(base), tensors_of(checkpoint.path)
    old, new = surviving_ids(base, checkpoint.path)
    assert before.keys() == after.keys()
    for name in before:
        if name in checkpoint.summary["vocabulary_tensors"]:
            assert len(after[name]) == (512 if method == "replace" else 640)
            assert same_bits(after[name][new], before[name][old])
        else:
            assert same_bits(after[name], before[name])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("style", ["specials_first", "gpt2", "metaspace"])
def test_other_tokenizer_families(tmp_path, tokenizers, init, style, method):
    base = write_model(tmp_path / "base", tokenizers(None, style))
    assert_same_logits(base, init(base, tokenizers(method, style)).path)


@pytest.fixture(scope="module")
def nemotron(tmp_path_factory, real_base):
    return write_model(tmp_path_factory.mktemp("nemotron"), real_base("tekken"), "nemotron_h")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_nemotron_h_with_tekken(tmp_path, nemotron, init, method, monkeypatch):
    monkeypatch.setattr("tokext.stages.extend.extender.check_break_even", lambda *_: None)  # the budget is a toy
    checkpoint = init(nemotron, extend_base(nemotron, method, tmp_path / "extended"))

    assert_same_logits(nemotron, checkpoint.path)
    assert checkpoint.summary["vocabulary_tensors"] == ["backbone.embeddings.weight", HEAD]
    assert checkpoint.summary["target_rows"] == 1569
    first = 131072 - 1569 if method == "replace" else 131072
    assert checkpoint.summary["new_rows"] == [first, first + 40]


@pytest.mark.parametrize("method", METHODS)
def test_qwen2_keeps_a_repaired_pattern(tmp_path, model, init, method):
    base = model("qwen2", True, spare_rows=20)
    extended = extend_base(base, method, tmp_path / "extended", pretokenizer="repair")
    folder = init(base, extended).path

    assert_same_logits(base, folder)
    text = "हिन्दी विकिपीडिया"
    assert len(load_tokenizer(base).backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)) > 2
    assert len(load_tokenizer(folder).backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)) == 2
    assert load_tokenizer(folder)(text).input_ids == load_tokenizer(extended)(text).input_ids


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_remote_code_comes_through_and_is_not_run(tmp_path, model, init, method, tied):
    base = model("remote_code", tied)
    mark = tmp_path / "ran"
    with (base / "modeling_tiny.py").open("a") as code:
        code.write(f"\nopen({str(mark)!r}, 'w').close()\n")
    folder = init(base, method).path

    assert not mark.exists()
    assert is_tied(assert_same_logits(base, folder, trust_remote_code=True)) == tied
    assert mark.exists()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox", "phi", "gemma3", "remote_code"])
def test_untie(model, init, architecture):
    base = model(architecture, True)
    checkpoint = init(base, "replace", untie="true", trust_remote_code=True)

    assert not is_tied(assert_same_logits(base, checkpoint.path, trust_remote_code=True))
    assert read_json(checkpoint.path / "config.json")["tie_word_embeddings"] is checkpoint.summary["tied"] is False


def test_untie_needs_the_code_of_a_remote_model(model, refused):
    assert "trust_remote_code" in refused("cannot_untie", model("remote_code", True), untie=True)


@pytest.mark.parametrize(("architecture", "default"), [("gpt2", True), ("llama", False)])
def test_the_class_decides_when_the_config_does_not_say(model, init, architecture, default):
    base = model(architecture, default)
    edit_json(base / "config.json", drop=["tie_word_embeddings"])
    if not default:
        edit_tensors(base, lambda tensors: tensors[HEAD].copy_(tensors[EMBED]))
    assert is_tied(assert_same_logits(base, init(base).path)) == default


@pytest.mark.parametrize("architecture", ["llama", "remote_code"])
def test_a_tied_base_that_stores_both_matrices(model, init, architecture):
    base = model(architecture, True)
    edit_tensors(base, lambda tensors: tensors.update({HEAD: tensors[EMBED].clone()}))
    folder = init(base).path

    assert same_bits(tensors_of(folder)[EMBED], tensors_of(folder)[HEAD])
    assert is_tied(load_model(folder, trust_remote_code=True))


@pytest.mark.parametrize("untie", [False, True])
def test_a_tied_base_that_stores_only_the_head(model, init, untie):
    base = model("llama", True)
    edit_tensors(base, lambda tensors: tensors.update({HEAD: tensors.pop(EMBED)}))
    assert is_tied(assert_same_logits(base, init(base, untie=untie).path)) != untie


def test_two_different_matrices_stay_apart_whatever_the_config_says(model, init, caplog):
    base = model()
    edit_json(base / "config.json", tie_word_embeddings=True)
    folder = init(base).path

    assert not is_tied(assert_same_logits(base, folder))
    assert read_json(folder / "config.json")["tie_word_embeddings"] is False
    assert "stay separate" in caplog.text


@pytest.mark.parametrize("untie", [False, True])
def test_gpt2_as_published_has_no_prefix_on_its_names(model, init, untie):
    def strip_prefix(tensors):
        tensors.update({name.removeprefix("transformer."): tensors.pop(name) for name in list(tensors)})

    base = model("gpt2", True)
    edit_tensors(base, strip_prefix)
    assert is_tied(assert_same_logits(base, init(base, untie=untie).path)) != untie


@pytest.mark.parametrize("architecture", ["llama", "remote_code"])
def test_extra_heads_follow_the_plan(model, init, architecture):
    def add_heads(tensors):
        tensors["model.layers.2.embed_tokens.weight"] = tensors[EMBED].clone()
        tensors["model.layers.2.shared_head.head.weight"] = tensors[HEAD].clone()
        tensors["mtp.transposed"] = tensors[HEAD].T.contiguous()

    base = model(architecture)
    edit_tensors(base, add_heads)
    after = tensors_of(init(base, "replace").path)

    assert same_bits(after["model.layers.2.embed_tokens.weight"], after[EMBED])
    assert same_bits(after["model.layers.2.shared_head.head.weight"], after[HEAD])
    assert same_bits(after["mtp.transposed"], after[HEAD].T)


def test_padding_cannot_outbid_real_tokens_when_all_logits_are_negative(model, init):
    def shift_logits(tensors):
        # As in GPT-2: a direction that all rows share, and that every hidden state points away from.
        tensors[HEAD][:, 0] += 5
        tensors["transformer.ln_f.bias"][0] = -20
        tensors["transformer.ln_f.weight"][1:] = 50

    base = model("gpt2")
    edit_tensors(base, shift_logits)
    checkpoint = init(base)
    logits = load_model(checkpoint.path)(torch.arange(100)[None]).logits[0]
    size = checkpoint.summary["vocab_size"]

    assert logits.max() < -20
    assert logits.softmax(-1)[:, size:].sum(-1).max() < 1e-4


def test_a_head_bias_shuts_padding_out(model, init):
    checkpoint = init(model("phi"), pad_to_multiple_of="64")
    probabilities = load_model(checkpoint.path)(torch.arange(10)[None]).logits.softmax(-1)

    assert probabilities.shape[-1] == 576
    assert probabilities[..., checkpoint.summary["vocab_size"] :].sum() == 0

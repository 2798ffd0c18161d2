import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.init_embeddings.helpers import EMBED, HEAD, edit_tensors, is_tied
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.artifacts import ModelRef
from tokext.checkpoint.model import open_model
from tokext.checkpoint.size import model_size
from tokext.errors import TokextError


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_last")


def found(folder):
    return {name: (tensor.axis, tensor.side) for name, tensor in open_model(folder).layout.tensors.items()}


@pytest.mark.parametrize("code_is_known", [True, False])
@pytest.mark.parametrize(
    ("architecture", "settings", "names"),
    [
        ("llama", {"intermediate_size": 512}, (EMBED, HEAD)),
        ("llama", {"hidden_size": 512}, (EMBED, HEAD)),
        ("gpt2", {"n_positions": 512}, ("transformer.wte.weight", HEAD)),
        ("gpt2", {"n_embd": 128}, ("transformer.wte.weight", HEAD)),
        ("gpt_neox", {"intermediate_size": 512}, ("gpt_neox.embed_in.weight", "embed_out.weight")),
        ("nemotron_h", {"moe_intermediate_size": 512}, ("backbone.embeddings.weight", HEAD)),
        ("gemma3", {"intermediate_size": 512}, (f"language_model.{EMBED}", f"language_model.{HEAD}")),
    ],
)
def test_a_size_shared_by_coincidence(tmp_path, tokenizer, architecture, settings, names, code_is_known):
    write_model(tmp_path, tokenizer, architecture, vocab_size=512, **settings)
    if not code_is_known:
        edit_json(tmp_path / "config.json", model_type="unheard_of")
    assert (open_model(tmp_path).skeleton is not None) == code_is_known
    assert found(tmp_path) == {names[0]: (0, "input"), names[1]: (0, "output")}


def test_an_unknown_tensor_follows_only_if_nothing_else_has_its_size(tmp_path, tokenizer):
    write_model(tmp_path, tokenizer, "remote_code", vocab_size=512, max_position_embeddings=100)
    edit_tensors(tmp_path, lambda tensors: tensors.update(lookup=torch.ones(3, 512)))
    assert found(tmp_path)["lookup"] == (1, "output")

    edit_json(tmp_path / "config.json", max_position_embeddings=512)
    with pytest.raises(TokextError, match="ambiguous_vocabulary_tensor: lookup"):
        open_model(tmp_path)


def test_a_head_under_an_unknown_name_is_not_taken_for_tying(tmp_path, tokenizer):
    write_model(tmp_path, tokenizer, "remote_code")
    edit_json(tmp_path / "config.json", drop=["tie_word_embeddings"])
    edit_tensors(tmp_path, lambda tensors: tensors.update({"readout.weight": tensors.pop(HEAD)}))
    layout = open_model(tmp_path).layout
    assert (layout.output, layout.tied) == ("readout.weight", False)


@pytest.mark.parametrize(
    ("architecture", "head", "says_tied"),
    [
        ("gpt2", None, True),
        ("gpt2", "equal", True),
        ("gpt2", "other", True),
        ("llama", "equal", False),
        ("llama", "other", False),
        ("remote_code", "other", False),
    ],
)
def test_with_no_flag_a_model_is_tied_as_transformers_loads_it(tmp_path, tokenizer, architecture, head, says_tied):
    write_model(tmp_path, tokenizer, architecture, tied=True)
    edit_json(tmp_path / "config.json", drop=["tie_word_embeddings"])
    embed = "transformer.wte.weight" if architecture == "gpt2" else EMBED
    if head:
        edit_tensors(tmp_path, lambda tensors: tensors.update({HEAD: tensors[embed] + (head == "other")}))
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, trust_remote_code=True)
    assert loaded.config.tie_word_embeddings == says_tied
    for trust in (False, True):
        layout = open_model(tmp_path, trust).layout
        assert (layout.tied, layout.says_tied) == (is_tied(loaded), says_tied)
    assert model_size(ModelRef(str(tmp_path), None, True)).tied == says_tied

"""Oracles that use only the Hugging Face libraries."""

import json

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext import ExtendConfig, extend

METHODS = ("add", "replace", "expand")
ENGLISH = "The river runs south through small towns, and the people there still call it new."
EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def extend_base(base, method, output, **keys):
    keys = {"extension_size": 40, "language": "hindi", "corpus": {"path": "sample:hindi", "samples": 20}, **keys}
    return extend(ExtendConfig.parse({"model_id": base, "method": method, "output_dir": output, **keys})).path


def read_json(path):
    return json.loads(path.read_text())


def tensors_of(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def edit_tensors(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in tensors_of(folder).items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def same_bits(first, second):
    as_bytes = [tensor.contiguous().reshape(-1).view(torch.uint8) for tensor in (first, second)]
    return first.dtype == second.dtype and first.shape == second.shape and torch.equal(*as_bytes)


def load_model(folder, **options):
    model, info = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(info.values()), info
    return model.eval()


def load_tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _backend(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def surviving_ids(base, folder):
    """The survivors' ids in the base, and in the checkpoint."""
    if (folder / "id_remap.json").exists():
        remap = read_json(folder / "id_remap.json")
        return [int(old) for old in remap], list(remap.values())
    ids = list(range(_backend(base).get_vocab_size()))
    return ids, ids


def assert_same_logits(base, folder, **options):
    before, after = load_model(base, **options), load_model(folder, **options)
    old, new = surviving_ids(base, folder)
    with torch.no_grad():
        expected = before(torch.tensor([_backend(base).encode(ENGLISH).ids]), use_cache=False).logits
        actual = after(torch.tensor([_backend(folder).encode(ENGLISH).ids]), use_cache=False).logits
    torch.testing.assert_close(actual[..., new], expected[..., old], rtol=0, atol=1e-6)
    return after


def is_tied(model):
    return model.get_input_embeddings().weight is model.get_output_embeddings().weight

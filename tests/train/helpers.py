"""Miniature extended checkpoints, and the plain ways to read what training made of them."""

import torch
from safetensors.torch import load_file

import tokext
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer

HINDI = {"path": "sample:hindi", "samples": 60}
QUICK = {"tokens": 512, "sequence_length": 32, "batch_size": 3, "learning_rate": 1e-2, "new_rows_learning_rate": 1e-2}
"""Eight steps, of two target sequences and a replayed one."""


def write_extended(folder, architecture="llama", tied=False, method="add", style="specials_last", **settings):
    """`folder/base`, and the checkpoint `folder/checkpoint` that has 60 Hindi tokens more."""
    tokenizer = write_tokenizer(folder / "tokenizer", style)
    base = write_model(folder / "base", tokenizer, architecture, tied, **{"initializer_range": 0.2, **settings})
    trust = {"trust_remote_code": architecture == "remote_code"}
    keys = {"model_id": base, "language": "hindi", "corpus": HINDI, "output_dir": folder, "method": method}
    extended = tokext.extend(tokext.ExtendConfig.parse(keys | trust | {"extension_size": 60}))
    keys = {"base_model": base, "extended_tokenizer": extended.path, "output_dir": folder / "checkpoint"}
    return tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | trust)).path


def train(model, output, **keys):
    text = {} if keys.keys() & {"token_files", "languages"} else {"corpus": HINDI}
    return tokext.train(tokext.TrainConfig.parse({"model": model, "output_dir": output, **text, **QUICK, **keys}))


def weights(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def changed(before, after):
    """The names of the tensors that differ in any bit."""
    old, new = weights(before), weights(after)
    assert {name: (each.shape, each.dtype) for name, each in old.items()} == {
        name: (each.shape, each.dtype) for name, each in new.items()
    }
    return {name for name in old if not torch.equal(old[name], new[name])}


def largest_difference(one, other):
    theirs = weights(other)
    return max(float((tensor - theirs[name]).abs().max()) for name, tensor in weights(one).items())

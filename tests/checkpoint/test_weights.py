import errno
import os
import threading
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.init_embeddings.helpers import same_bits
from tokext.checkpoint.weights import Weights
from tokext.checkpoint.writer import OutputTensor, writing_weights
from tokext.errors import TokextError
from tokext.formats import write_json

TENSORS = {
    "mask": torch.tensor([True, False, True]),
    "half": torch.arange(15.0).reshape(3, 5).bfloat16(),
    "scalar": torch.tensor(-1e9),
    "empty": torch.zeros(0, 4),
    "scales": torch.arange(6, dtype=torch.uint8).view(torch.float8_e8m0fnu),
    "packed": torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2),
    "odd": torch.tensor([float("nan"), -0.0, float("inf")], dtype=torch.float64),
}


def refuse_across_file_systems(*arguments):
    raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))


@pytest.mark.parametrize("source", ["safetensors", "another file system", "pickle"])
def test_tensors_are_read_and_copied_bit_for_bit(tmp_path, monkeypatch, source):
    if source == "pickle":
        torch.save(TENSORS, tmp_path / "pytorch_model.bin")
    else:
        save_file(TENSORS, tmp_path / "model.safetensors")
    if source == "another file system":
        monkeypatch.setattr(os, "copy_file_range", refuse_across_file_systems, raising=False)
    weights = Weights(tmp_path)
    (tmp_path / "out").mkdir()
    tensors = [OutputTensor(name, stored.dtype, stored.shape, stored) for name, stored in weights.tensors.items()]
    with writing_weights(tmp_path / "out", weights, tensors):
        pass

    written = load_file(tmp_path / "out/model.safetensors")
    for name, tensor in TENSORS.items():
        assert same_bits(weights.read(name), tensor)
        assert same_bits(weights.view(name), tensor)
        assert same_bits(written[name], tensor)


def test_a_refusal_stops_the_copy(tmp_path, monkeypatch):
    save_file({"long": torch.zeros(10_000)}, tmp_path / "model.safetensors")
    weights, steps, begun = Weights(tmp_path), [], threading.Event()

    def a_byte_at_a_time(*arguments):
        steps.append(threading.current_thread())
        begun.set()
        time.sleep(0.001)
        return 1

    monkeypatch.setattr(os, "copy_file_range", a_byte_at_a_time, raising=False)
    stored = weights.tensors["long"]
    (tmp_path / "out").mkdir()
    writing = writing_weights(tmp_path / "out", weights, [OutputTensor("long", stored.dtype, stored.shape, stored)])
    with pytest.raises(TokextError, match=r"^refused"), writing:
        assert begun.wait(30)
        raise TokextError("refused", "the inputs disagree", "Mend them.")
    assert len(steps) < stored.nbytes
    assert not steps[0].is_alive()


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: b"version https://git-lfs"])
def test_a_damaged_file(tmp_path, damage):
    file = tmp_path / "model.safetensors"
    save_file(TENSORS, file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(TokextError, match="unreadable_weights"):
        Weights(tmp_path)


@pytest.mark.parametrize("weight_map", [{"half": "absent.safetensors"}, {"absent": "shard.safetensors"}])
def test_an_index_that_lists_what_is_not_there(tmp_path, weight_map):
    save_file(TENSORS, tmp_path / "shard.safetensors")
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": weight_map})
    with pytest.raises(TokextError, match=r"unreadable_weights: .*absent"):
        Weights(tmp_path)


def test_a_pickle_of_anything_but_tensors_is_not_loaded(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "pytorch_model.bin")
    with pytest.raises(TokextError, match="unreadable_weights"):
        Weights(tmp_path)

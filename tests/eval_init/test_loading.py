"""Which code a model runs, and where. tests/gpu has the same on real hardware."""

import json
import os
import shutil

import kernels
import pytest
import torch
from transformers import PreTrainedModel
from transformers.integrations import hub_kernels
from transformers.utils.import_utils import is_flash_attn_kernel_fallback_available

from tests.tiny_models import edit_json, write_model
from tokext import TokextError
from tokext.checkpoint.pretrained import kernel_downloads
from tokext.inference.placement import Placement

PROBE = {"probe_steps": 1, "probe_corpus": {"path": "sample:english"}}


@pytest.fixture(scope="module")
def nemotron(tmp_path_factory, tokenizer):
    return write_model(tmp_path_factory.mktemp("nemotron"), tokenizer, "nemotron_h")


@pytest.fixture
def fetched(monkeypatch):
    """What transformers asks of a Hub that can't be reached, when it picks kernels as it does for a GPU."""
    names = []

    def unreachable(name, *_, **__):
        names.append(name if isinstance(name, str) else "layers")
        raise ConnectionError("no route to the Hub")

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(kernels, "get_kernel", unreachable)
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", unreachable)
    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", unreachable)
    return names


def test_no_kernel_is_fetched_by_default(model, score, fetched):
    score(model)
    assert not fetched
    assert "USE_HUB_KERNELS" not in os.environ


def test_kernels_are_fetched_on_request_but_never_for_gradients(model, score, fetched):
    assert score(model, download_kernels=True, **PROBE).probe_curve
    assert not fetched
    with pytest.raises(TokextError, match=r"^kernels_unavailable.*no route"):
        score(model, download_kernels=True)


@pytest.mark.parametrize(
    "keys",
    [
        {"attn_implementation": "flash_attention_2"},
        {"attn_implementation": "kernels-community/flash-attn3"},
        {"experts_implementation": "sonicmoe"},
    ],
)
def test_a_config_cannot_ask_for_kernels(nemotron, score, fetched, tmp_path, keys):
    folder = shutil.copytree(nemotron, tmp_path / "model")
    edit_json(folder / "config.json", **keys)
    assert score(folder, max_docs=1) == score(nemotron, max_docs=1)
    assert not fetched


def test_a_layer_that_asks_for_a_kernel_as_it_runs_is_refused(model, score, fetched, monkeypatch):
    monkeypatch.setattr(
        PreTrainedModel, "get_output_embeddings", lambda _: hub_kernels.get_kernel("org/fp8", version=1)
    )
    with pytest.raises(TokextError, match=r"^kernels_required.*org/fp8"):
        score(model)
    assert not fetched


def test_asking_whether_a_kernel_exists_does_not_fetch_it(fetched):
    """GPT-Neo's module asks as it is imported."""
    with kernel_downloads(False):
        assert not is_flash_attn_kernel_fallback_available(2)
    assert not fetched
    is_flash_attn_kernel_fallback_available(2)
    assert fetched


def test_trusted_code_gives_way_to_transformers_own(nemotron, score, tmp_path):
    """The folder is laid out like Nemotron 3's, with its old spelling of the layers."""
    folder = shutil.copytree(nemotron, tmp_path / "model")
    (folder / "configuration_h.py").write_text(
        "from transformers import NemotronHConfig\nclass C(NemotronHConfig): ..."
    )
    (folder / "modeling_h.py").write_text("import mamba_ssm")
    auto_map = {"AutoConfig": "configuration_h.C", "AutoModelForCausalLM": "modeling_h.Model"}
    edit_json(folder / "config.json", ["layers_block_type"], hybrid_override_pattern="ME*", auto_map=auto_map)
    assert score(folder, trust_remote_code=True, max_docs=1) == score(nemotron, max_docs=1)
    assert json.loads((folder / "config.json").read_text())["auto_map"] == auto_map


@pytest.mark.parametrize(
    ("cuda", "error", "reason"),
    [
        (None, AssertionError("Torch not compiled with CUDA enabled"), "built for the CPU"),
        ("13.0", RuntimeError("The NVIDIA driver on your system is too old"), "CUDA 13.0.*driver.*too old"),
    ],
)
def test_a_step_that_was_given_a_gpu_must_use_it(model, run, monkeypatch, cuda, error, reason):
    def fail():
        raise error

    if torch.cuda.is_available():
        pytest.skip("CUDA works here")
    monkeypatch.setenv("TOKEXT_REQUIRE_GPU", "1")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)
    with pytest.raises(TokextError, match=f"^device_unavailable.*{reason}"):
        run(model, device="auto")
    assert run(model, device="cpu").device == "cpu"


@pytest.mark.parametrize("share", [0.01, 0.8])
def test_offloading_is_refused(model, nemotron, run, monkeypatch, share):
    """A CPU with little memory stands in for the GPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for folder in (model, nemotron):
        free = int(share * (folder / "model.safetensors").stat().st_size)
        monkeypatch.setattr(Placement, "free_gpu_memory", lambda _, free=free: {"cpu": free})
        with pytest.raises(TokextError, match=r"^offload_refused"):
            run(folder, device="cuda", dtype="float32")

"""Every stage that runs a model, on CUDA and with no network."""

import json
import logging
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.tiny_models import write_encoder, write_model
from tests.train.helpers import train
from tokext import EvalInitConfig, InitEmbeddingsConfig, TokextError, eval_init, init_embeddings
from tokext.stages.init_embeddings.calibrated import memory
from tokext.stages.train import run
from tokext.training.memory import TrainingPlan

TEXT = {"path": "sample:hindi", "skip_docs": 110, "samples": 8}
PROBE = {"probe_steps": 3, "probe_passage_bytes": 100, "probe_corpus": {"path": "sample:hindi"}}
CALIBRATION = {
    "corpus": {"path": "sample:hindi", "samples": 100},
    "retention_corpus": {"path": "sample:english"},
    "tokens": 2000,
}


def report(model, **keys):
    return eval_init(EvalInitConfig.parse({"models": [model], "corpus": TEXT, "max_length": 64, "stride": 32, **keys}))


def score(model, **keys):
    return report(model, **keys).results[model.name]


def init(model, extended, folder, **keys):
    keys = {"base_model": model, "extended_tokenizer": extended, "output_dir": folder, **keys}
    return init_embeddings(InitEmbeddingsConfig.parse(keys)).path


@pytest.mark.parametrize(
    ("keys", "placement", "tolerance"),
    [({}, ("cuda", "bfloat16"), 0.01), ({"device": "cuda:0", "dtype": "float32"}, ("cuda:0", "float32"), 1e-4)],
)
def test_scores_are_the_cpus(model, devices, keys, placement, tolerance):
    on_gpu = report(model, **keys)
    assert ((on_gpu.device, on_gpu.dtype), devices) == (placement, {"cuda"})
    assert on_gpu.results[model.name].bpb == pytest.approx(score(model, device="cpu").bpb, rel=tolerance)


def test_the_probe_learns_what_it_does_on_the_cpu(model, devices):
    """Only the backbone learns, so a layer that gradients can't pass would show."""
    keys = {**PROBE, "probe_embedding_lr": 0, "probe_backbone_lr": 1e-3}
    on_gpu = score(model, download_kernels=True, **keys)
    assert devices == {"cuda"}
    gains = [each.bpb - each.probe_curve[-1].bpb for each in (on_gpu, score(model, device="cpu", **keys))]
    assert gains[0] == pytest.approx(gains[1], rel=0.02)
    assert gains[0] > 0.01


def test_calibrated_gains_what_it_does_on_the_cpu(model, extended, tmp_path, devices):
    on_gpu = init(model, extended, tmp_path / "gpu", method="calibrated", calibrated=CALIBRATION)
    assert devices == {"cuda"}
    on_cpu = init(model, extended, tmp_path / "cpu", method="calibrated", calibrated={**CALIBRATION, "device": "cpu"})
    start = score(init(model, extended, tmp_path / "subword"), dtype="float32").bpb
    gains = [start - score(folder, dtype="float32").bpb for folder in (on_gpu, on_cpu)]
    assert gains[0] == pytest.approx(gains[1], rel=0.1)
    assert gains[0] > 0.01


def test_large_steps_with_recomputed_activations_gain_as_much(model, extended, tmp_path, monkeypatch, caplog):
    keys = {"method": "calibrated", "calibrated": {**CALIBRATION, "tokens": 32_000}}
    with caplog.at_level(logging.INFO):
        kept = init(model, extended, tmp_path / "kept", **keys)
    assert "of activations, in steps of 1,024 tokens" in caplog.text
    monkeypatch.setattr(memory, "plan_memory", lambda *_: memory.MemoryPlan(1024, recompute=True))
    recomputed = init(model, extended, tmp_path / "recomputed", **keys)
    start = score(init(model, extended, tmp_path / "subword"), dtype="float32").bpb
    gains = [start - score(folder, dtype="float32").bpb for folder in (kept, recomputed)]
    assert gains[0] == pytest.approx(gains[1], rel=0.05)
    assert gains[0] > 0.01


@pytest.mark.parametrize("averaging", ["bert_weighted", "gemma_weighted"])
def test_an_auxiliary_model_gives_the_cpus_rows(tokenizer, extended, tmp_path, devices, averaging):
    base, encoder = write_model(tmp_path / "base", tokenizer), write_encoder(tmp_path / "encoder", tokenizer)
    keys = {"input_averaging": averaging, "bert_model": encoder, "gemma_model": base}
    on_gpu = init(base, extended, tmp_path / "gpu", subword=keys)
    assert devices == ({"cuda"} if averaging == "bert_weighted" else set())
    on_cpu = init(base, extended, tmp_path / "cpu", subword={**keys, "device": "cpu"})
    torch.testing.assert_close(*(load_file(each / "model.safetensors") for each in (on_gpu, on_cpu)), rtol=0, atol=1e-5)


def test_kernels_are_fetched_on_request(model, no_network):
    with pytest.raises(TokextError, match=r"^kernels_unavailable"):
        score(model, download_kernels=True)
    assert no_network
    no_network.clear()


@pytest.mark.parametrize("share", [0.01, 0.8])
def test_offloading_is_refused(model, monkeypatch, share):
    free = int(share * (model / "model.safetensors").stat().st_size)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (free, 2**36))
    with pytest.raises(TokextError, match=r"^offload_refused"):
        score(model, dtype="float32")


def command(folder, keys, **environment):
    (folder / "keys.yaml").write_text(json.dumps(keys, default=str))
    arguments = [sys.executable, "-m", "tokext", "eval_init", "-c", folder / "keys.yaml"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"} | environment
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)


def test_no_c_compiler_is_needed(tokenizer, tmp_path):
    """As in the image. Triton, which would call a compiler, leaves its cache empty."""
    models = [write_model(tmp_path / name, tokenizer, name) for name in ("llama", "nemotron_h")]
    keys = {"models": models, "corpus": TEXT, "output_json": tmp_path / "bpb.json", **PROBE}
    bare = {"PATH": "", "CC": str(tmp_path / "no-cc"), "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    done = command(tmp_path, keys, TORCH_DISABLE_NATIVE_JIT="1", **bare)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "bpb.json").read_text())["device"] == "cuda"
    assert not list(tmp_path.glob("triton/*"))


def test_a_hidden_gpu_is_an_error(tokenizer, tmp_path):
    keys = {"models": [write_model(tmp_path / "model", tokenizer)], "corpus": TEXT}
    done = command(tmp_path, keys, CUDA_VISIBLE_DEVICES="")
    assert done.returncode != 0
    assert "device_unavailable" in done.stderr
    assert "built for CUDA" in done.stderr
    assert "Traceback" not in done.stderr


def test_training_gains_what_it_does_on_the_cpu(model, extended, tmp_path):
    checkpoint = init(model, extended, tmp_path / "checkpoint")
    results = [train(checkpoint, tmp_path / device, device=device).path for device in ("cuda", "cpu")]
    gains = [score(checkpoint, dtype="float32").bpb - score(folder, dtype="float32").bpb for folder in results]
    assert gains[0] == pytest.approx(gains[1], rel=0.2)
    assert gains[0] > 0.01


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("shard", [False, True])
def test_two_gpus_learn_what_one_does(model, extended, tmp_path, monkeypatch, shard):
    checkpoint = init(model, extended, tmp_path / "checkpoint")
    one = train(checkpoint, tmp_path / "one").training
    monkeypatch.setattr(run, "first_that_fits", lambda *_: TrainingPlan(1, recompute=shard, shard=shard, need=0))
    two = train(checkpoint, tmp_path / "two", gpus=2).training
    assert [point.loss for point in two.curve[1:]] == pytest.approx([point.loss for point in one.curve[1:]], rel=0.02)

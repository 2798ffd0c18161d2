"""The fit and the scoring on simulated GPUs, where transformers and accelerate place the model as on CUDA."""

import pytest
import torch

from tests.simulated_gpus import SimulatedGpus
from tokext import EvalInitConfig, eval_init
from tokext.stages.init_embeddings.calibrated import memory, retention

FIT = {
    "corpus": {"path": "sample:hindi", "samples": 30},
    "retention_corpus": {"path": "sample:english"},
    "tokens": 1024,
}
PROBE = {"probe_steps": 2, "probe_passage_bytes": 100, "probe_corpus": {"path": "sample:hindi"}}
PLENTY = 2**36


def score(folder, **keys):
    text = {"path": "sample:hindi", "skip_docs": 110, "samples": 4}
    return eval_init(EvalInitConfig.parse({"models": [folder], "corpus": text, **keys})).results[folder.name]


def test_the_simulation_refuses_what_cuda_refuses(monkeypatch):
    with SimulatedGpus(monkeypatch, PLENTY, PLENTY):
        first = torch.ones(2, device="cuda")
        assert (first * torch.tensor(2))[torch.tensor([0])].device == torch.device("cuda:0")
        for other in (torch.ones(2), first.to("cuda:1"), first.cpu()):
            with pytest.raises(RuntimeError, match="same device"):
                first + other


@pytest.mark.parametrize(
    ("architecture", "tied", "share_on_first"), [("nemotron_h", False, None), ("llama", True, 0), ("llama", False, 0.9)]
)
def test_the_fit_runs_on_the_gpu_that_holds_its_room(model, init, monkeypatch, architecture, tied, share_on_first):
    """`share_on_first` is how much of the weights the first GPU has room for, if not all. A correction is forced."""
    base = model(architecture, tied, initializer_range=0.3)
    monkeypatch.setattr(retention, "_CHECK_STEPS", (1, 1))
    monkeypatch.setattr(retention, "_MOST_LEAK", -1)
    expected = score(init(base, method="calibrated", calibrated=FIT | {"device": "cpu"}).path).bpb
    free = [PLENTY]
    if share_on_first is not None:
        plan = memory.MemoryPlan(recompute=not share_on_first, weights=(base / "model.safetensors").stat().st_size / 2)
        monkeypatch.setattr(memory, "plan_memory", lambda *_: plan)
        free = [plan.room + int(share_on_first * plan.weights), PLENTY]
    with monkeypatch.context() as patches, SimulatedGpus(patches, *free) as gpus:
        fitted = init(base, method="calibrated", calibrated=FIT).path
    assert gpus.used["_fused_adam_"] == gpus.used["logsumexp"] == {0}
    assert gpus.used["embedding"] == ({0, 1} if share_on_first == 0 else {0})  # the fit's own rows, and the model's
    assert gpus.used["linear"] == set(range(len(free)))
    assert score(fitted).bpb == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("gpus", [1, 2])
def test_scoring_and_the_probe_give_the_cpus_figures(model, monkeypatch, gpus):
    base = model(initializer_range=0.3, num_hidden_layers=6)
    expected = [point.bpb for point in score(base, **PROBE).probe_curve]
    with SimulatedGpus(monkeypatch, *[PLENTY] * gpus) as simulated:
        assert score(base).bpb == pytest.approx(expected[0], rel=0.01)
        assert [point.bpb for point in score(base, **PROBE).probe_curve] == pytest.approx(expected, rel=1e-5)
    assert simulated.used["_fused_adamw_"] == set(range(gpus))

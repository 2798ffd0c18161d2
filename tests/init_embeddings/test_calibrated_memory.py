"""The parts of the fit that serve a GPU, as far as a CPU can run them."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig

from tests.init_embeddings.helpers import load_model
from tokext import TokextError
from tokext.artifacts import ModelRef
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.config.engines import CalibratedOptions
from tokext.config.init_embeddings import InitOptions
from tokext.inference.footprint import empty_model, trace_activations
from tokext.inference.placement import Placement, tensor_cores
from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel
from tokext.stages.init_embeddings.calibrated.memory import FitSize, fit_memory, place_fit, plan_memory

SIZE = FitSize(old_rows=500, new_rows=40, width=32, tied=False, window=64, step_tokens=2048)


def backward(frozen, new_id):
    """The gradient of a new input row, and the bytes that were kept for it, with those of the weights."""
    rows, kept = torch.ones(1, 32, requires_grad=True), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        states = frozen.states(torch.tensor([[new_id, *range(40, 103)]] * 16), rows)
    return torch.autograd.grad(states[:, 0].sum(), rows)[0], sum(kept.values())


@pytest.mark.parametrize("architecture", ["llama", "nemotron_h"])
def test_activations_are_foreseen_and_can_be_recomputed(model, architecture):
    base = model(architecture)
    loaded = load_model(base)
    stored = loaded.get_input_embeddings().weight, loaded.get_output_embeddings().weight
    frozen = FrozenModel(loaded, RowPlan([*range(len(stored[0])), NEW], 0, 0), torch.arange(40, 48), stored, 0.0)
    gradient, kept = backward(frozen, len(stored[0]))
    traced = trace_activations(empty_model(ModelRef(str(base)), "bfloat16"), 64)
    loaded.bfloat16()
    # A trace also keeps an attention mask, which weighs on so narrow a model.
    assert 0.95 < traced.total * 16 * 64 / backward(frozen, len(stored[0]))[1] < 1.3

    loaded.load_state_dict(load_model(base).state_dict(), assign=True)
    frozen.recompute_activations()
    again, less = backward(frozen, len(stored[0]))
    torch.testing.assert_close(again, gradient, rtol=0.02, atol=1e-3)
    assert less < kept / 4


def test_the_plan_gives_up_speed_before_it_refuses(model):
    source, free, plans = ModelRef(str(model())), 2**40, []
    with pytest.raises(TokextError, match=r"^oom_during_init: .*GiB of weights.*512 tokens.*have 0\.5 GiB free"):
        while True:
            plans.append(plan := plan_memory(source, "bfloat16", SIZE, [free]))
            free = plan.weights + plan.room - 1
    assert [(plan.step_tokens, plan.recompute) for plan in plans] == [
        (tokens, recompute) for tokens in (2048, 1024, 512) for recompute in (False, True)
    ]


def test_sharding_leaves_the_fit_its_room(model, monkeypatch):
    source = ModelRef(str(model()))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**40, 2**40))
    plan, placement = place_fit(source, Placement("cuda", "bfloat16"), SIZE)
    assert placement.device == "cuda:0"
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (2**40 if gpu else plan.room + 100, 2**40))
    left = place_fit(source, Placement("cuda", "bfloat16"), SIZE)[1].free_gpu_memory()
    assert left[0] == 100 and left[1] < 2**40 - plan.activations


def test_a_larger_step_never_leaves_fewer_updates_than_a_cpu_makes():
    assert CalibratedOptions().budget(4000) == (40_000, 1)
    assert CalibratedOptions().budget(4000, on_cuda=True) == (160_000, 4)
    assert [CalibratedOptions(tokens=tokens).budget(4000, True)[1] for tokens in (4000, 90_000, 10**7)] == [1, 2, 4]


def test_the_check_of_many_retention_corpora_is_planned_for(model):
    source = ModelRef(str(model()))
    few, many = (plan_memory(source, "bfloat16", replace(SIZE, retention_corpora=n), [2**40]) for n in (10, 11))
    assert many.fit - few.fit == 48 * 2048 * 32 * 4  # one more corpus's steps of float32 states


@pytest.mark.parametrize(("asked", "dtype"), [("auto", "bfloat16"), ("float32", "float32")])
def test_the_need_from_a_config_alone_is_where_the_plan_gives_up(model, asked, dtype):
    base = model()
    (base / "model.safetensors").unlink()
    keys = {"corpus": {"path": "sample:hindi"}, "retention_corpus": {"path": "sample:english"}, "dtype": asked}
    need = fit_memory(ModelRef(str(base)), InitOptions.parse({"method": "calibrated", "calibrated": keys}), 40)
    size = replace(SIZE, old_rows=AutoConfig.from_pretrained(base).vocab_size, window=256)
    fastest, smallest = (plan_memory(ModelRef(str(base)), dtype, size, [free]) for free in (need.fastest, need.least))
    assert (fastest.step_tokens, fastest.recompute, smallest.step_tokens, smallest.recompute) == (
        2048,
        False,
        512,
        True,
    )
    with pytest.raises(TokextError, match=r"^oom_during_init"):
        plan_memory(ModelRef(str(base)), dtype, size, [need.least - 1])


def test_tf32_is_switched_on_whichever_way_the_process_had_set_it():
    matmul = torch.backends.cuda.matmul
    for before in ("tf32", "none"):  # the last is the default
        matmul.fp32_precision = before
        with tensor_cores():
            assert matmul.fp32_precision == "tf32"
        assert matmul.fp32_precision == before

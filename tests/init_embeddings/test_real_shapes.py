"""The memory plans for real shapes, with no weights, against the example configs and transformers' own sharding."""

from pathlib import Path

import pytest
import torch
from transformers.integrations.accelerate import _get_device_map

from benchmarks.gpu import H100_FREE, SHAPES
from tokext.artifacts import ModelRef
from tokext.config.cluster import size_in_bytes
from tokext.config.eval_init import ScoringOptions
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.inference.footprint import empty_model, gib, trace_activations, weight_bytes
from tokext.inference.placement import Placement
from tokext.stages.eval_init.memory import scoring_memory
from tokext.stages.init_embeddings.calibrated import memory

EXAMPLES = sorted((Path(__file__).parents[2] / "pipelines/configs").glob("nemotron3_nano_*.yaml"))
NANO_FIT = memory.FitSize(131_072, 30_000, 2688, tied=False, window=256, step_tokens=2048)


def shape(name, folder):
    SHAPES[name][0].save_pretrained(folder)
    return ModelRef(str(folder))


@pytest.fixture(scope="module")
def nano(tmp_path_factory):
    """Its reference and its empty model. It is built and traced once, which takes seconds."""
    source = shape("nano", tmp_path_factory.mktemp("nano"))
    model = empty_model(source, "bfloat16")
    traced = trace_activations(model, NANO_FIT.window)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(memory, "empty_model", lambda *_: model)
        patches.setattr(memory, "trace_activations", lambda *_: traced)
        yield source, model


def test_the_example_configs_ask_for_what_the_plan_needs(nano):
    source, model = nano
    plan = memory.plan_memory(source, "bfloat16", NANO_FIT, [H100_FREE])
    assert plan.step_tokens == 2048
    assert len(EXAMPLES) == 3
    for path in EXAMPLES:
        config = PipelineConfig.parse(read_pipeline_file(str(path))[0])
        need = memory.fit_memory(source, config.init_embeddings, config.extend.extension_size)
        assert need.least < config.cluster.gpu.gpus * H100_FREE
        assert weight_bytes(model) < size_in_bytes(config.cluster.checkpoint_size)
        assert f"{gib(plan.peak)}, of which {gib(plan.weights)}" in path.read_text()


@pytest.mark.parametrize(("gpus", "each_gib"), [(2, 39.0), (2, 44.0), (4, 21.5), (4, 23.0), (5, 21.5), (8, 15.2)])
def test_a_plan_over_several_gpus_is_one_that_transformers_can_place(nano, monkeypatch, gpus, each_gib):
    source, model = nano
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (int(each_gib * 2**30),) * 2)
    placement = memory.place_fit(source, Placement("cuda", "bfloat16"), NANO_FIT)[1]
    places = _get_device_map(model, placement.device_map, placement.free_gpu_memory(), None)
    assert set(places.values()) <= set(range(gpus))


@pytest.mark.parametrize(("name", "measured_gib"), [("llama3-8b", 18.2), ("quarter-nano", 21.2)])
def test_the_plan_for_scoring_is_near_what_an_h100_took(tmp_path, name, measured_gib):
    """The measurements are the peaks that `nvidia-smi` showed, with full windows and random weights."""
    need = scoring_memory(shape(name, tmp_path), ScoringOptions(), 30_000)
    assert need.least < measured_gib * 2**30 == pytest.approx(need.fastest, rel=0.15)


def test_the_probe_of_a_large_model_needs_more_than_one_gpu(tmp_path):
    need = scoring_memory(shape("llama3-8b", tmp_path), ScoringOptions(probe_steps=1))
    assert 16 * 8.03e9 < need.least < 1.15 * 16 * 8.03e9

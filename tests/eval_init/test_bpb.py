"""Bits per byte against three independent oracles."""

import math

import pytest
import torch
from transformers import AutoTokenizer, LlamaForCausalLM

from tests import tiny_models
from tests.eval_init.oracles import NUM_BYTES, TEXTS, edit_weights, loop_bpb
from tests.tiny_models import write_model
from tokext import TokextError
from tokext.inference import logits

# Each changes the logits after the head.
SCALED = {
    "gemma2": {"final_logit_softcapping": 2.0},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 4.0},
}


@pytest.fixture(scope="module")
def uniform(tmp_path_factory, tokenizer):
    folder = write_model(tmp_path_factory.mktemp("uniform"), tokenizer)
    return edit_weights(folder, lambda tensors: tensors["lm_head.weight"].zero_())


@pytest.mark.parametrize(("length", "stride"), [(2048, 512), (16, 16), (16, 5), (7, 1), (1, 1), (8, 512)])
def test_uniform_logits_match_a_hand_calculation(uniform, score, length, stride):
    tokenizer = AutoTokenizer.from_pretrained(uniform)
    tokens = sum(len(tokenizer.encode(text, add_special_tokens=False)) for text in TEXTS)
    result = score(uniform, max_length=length, stride=stride)
    assert (result.num_tokens, result.num_bytes, result.num_docs) == (tokens, NUM_BYTES, len(TEXTS))
    assert result.bpb == pytest.approx(tokens * math.log2(len(tokenizer)) / NUM_BYTES, rel=1e-6)
    assert result.loss == pytest.approx(math.log(len(tokenizer)), rel=1e-6)
    assert result.perplexity == pytest.approx(len(tokenizer), rel=1e-5)


@pytest.mark.parametrize(
    "architecture", ["llama", "gpt2", "gpt_neox", "phi", "gemma3", "nemotron_h", "remote_code", *SCALED]
)
def test_architectures_match_a_loop(architecture, tokenizer, score, tmp_path, monkeypatch, caplog):
    if architecture in SCALED:
        monkeypatch.setitem(tiny_models.ARCHITECTURES, architecture, tiny_models.ARCHITECTURES["llama"])
    monkeypatch.setattr(logits, "_CPU_SLICE_LOGITS", 30_000)
    monkeypatch.setattr(logits, "_TILE", 100)
    folder = write_model(tmp_path, tokenizer, architecture, initializer_range=0.3, **SCALED.get(architecture, {}))
    result = score(folder, max_length=40, stride=16, trust_remote_code="true")
    assert result.bpb == pytest.approx(loop_bpb(folder, 40, 16), rel=1e-5)
    assert "one window at a time" not in caplog.text


@pytest.mark.parametrize(("length", "stride", "batch_size"), [(12, 12, None), (12, 5, 1), (30, 7, 3)])
def test_windows_and_batches_match_a_loop(model, score, length, stride, batch_size):
    result = score(model, max_length=length, stride=stride, batch_size=batch_size)
    assert result.bpb == pytest.approx(loop_bpb(model, length, stride), rel=1e-5)


def test_matches_lm_evaluation_harness(model, score):
    harness = pytest.importorskip("lm_eval.models.huggingface")
    from lm_eval.api.instance import Instance

    requests = [Instance("loglikelihood_rolling", {}, (text,), index) for index, text in enumerate(TEXTS)]
    nats = -sum(harness.HFLM(str(model), device="cpu").loglikelihood_rolling(requests, disable_tqdm=True))
    assert score(model).bpb == pytest.approx(nats / NUM_BYTES / math.log(2), rel=1e-5)


def test_bfloat16_is_close(model, run, score):
    report = run(model, dtype="bf16")
    assert report.dtype == "bfloat16"
    assert report.results[model.name].bpb == pytest.approx(score(model).bpb, rel=0.01)


def test_the_head_sees_only_scored_positions_a_slice_at_a_time(model, score, monkeypatch):
    rows = []
    cross_entropy = logits.cross_entropy

    def spy(values, *arguments, **options):
        rows.append(len(values))
        return cross_entropy(values, *arguments, **options)

    monkeypatch.setattr(logits, "cross_entropy", spy)
    monkeypatch.setattr(logits, "_is_plain_cpu_linear", lambda _: False)
    monkeypatch.setattr(logits, "_CPU_SLICE_LOGITS", 10 * len(AutoTokenizer.from_pretrained(model)))
    result = score(model, max_length=16, stride=2)
    assert (max(rows), sum(rows)) == (10, result.num_tokens)


def test_a_linear_head_makes_each_logit_once_a_tile_at_a_time(model, score, monkeypatch):
    tiles = []

    def spy(*arguments):
        tiles.append(torch.nn.functional.linear(*arguments))
        return tiles[-1]

    monkeypatch.setattr(logits, "linear", spy)
    monkeypatch.setattr(logits, "_TILE", 50)
    result = score(model, max_length=16, stride=2)
    assert max(max(tile.shape) for tile in tiles) == 50
    assert sum(tile.numel() for tile in tiles) == result.num_tokens * len(AutoTokenizer.from_pretrained(model))


def test_a_bias_that_masks_a_whole_tile(tokenizer, score, tmp_path, monkeypatch):
    monkeypatch.setattr(logits, "_TILE", 64)
    folder = write_model(tmp_path, tokenizer, "phi", spare_rows=128)
    edit_weights(folder, lambda tensors: tensors["lm_head.bias"][-128:].fill_(-math.inf))
    assert score(folder, max_length=40, stride=16).bpb == pytest.approx(loop_bpb(folder, 40, 16), rel=1e-5)


@pytest.mark.parametrize("head", [None, torch.nn.Identity()], ids=["no head", "head never called"])
def test_a_model_without_a_separable_head_says_so(model, score, monkeypatch, caplog, head):
    monkeypatch.setattr(LlamaForCausalLM, "get_output_embeddings", lambda _: head)
    assert score(model, max_length=30, stride=7).bpb == pytest.approx(loop_bpb(model, 30, 7), rel=1e-5)
    assert "one window at a time" in caplog.text


def test_batches_shrink_when_memory_runs_out(model, score, monkeypatch):
    expected = score(model, max_length=16, stride=4).bpb
    forward, room = LlamaForCausalLM.forward, 35

    def cramped(self, input_ids, **options):
        if input_ids.numel() > room:
            raise torch.OutOfMemoryError
        return forward(self, input_ids, **options)

    monkeypatch.setattr(LlamaForCausalLM, "forward", cramped)
    assert score(model, max_length=16, stride=4).bpb == pytest.approx(expected, rel=1e-6)
    with pytest.raises(TokextError, match=r"^oom_during_scoring"):
        score(model, max_length=room + 1)

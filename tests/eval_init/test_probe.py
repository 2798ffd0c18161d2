"""The probe against a plain training loop, and the text that it is given."""

import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM

from tests.eval_init.oracles import TEXTS, loop_bpb
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import TokextError
from tokext.corpus.passages import cut_passages
from tokext.stages.eval_init import probe, probe_text
from tokext.storage.digests import folder_digest

PROBE = {"probe_steps": 3, "probe_batch_size": 2, "probe_passage_bytes": 60, "probe_corpus": {"path": "sample:english"}}


@pytest.fixture
def batches(monkeypatch):
    """The passages of each step, of one model after another."""
    seen, encode = [], probe.encode_text
    monkeypatch.setattr(probe, "encode_text", lambda *arguments: seen.append(arguments[1]) or encode(*arguments))
    return seen


def loop_curve(folder, batches, scratch):
    """One passage at a time, with the model's own loss."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    by_token = ("embed_tokens", "wte", "embeddings.", "lm_head")
    groups = [
        {"params": [parameter], "lr": 1e-4 if any(part in name for part in by_token) else 1e-5}
        for name, parameter in model.named_parameters()
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.95))
    tokenizer.save_pretrained(scratch)
    curve = [loop_bpb(folder, 256, 256)]
    for batch in batches:
        rows = [[tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)] for text in batch]
        for row in rows:
            loss = model(torch.tensor([row]), labels=torch.tensor([row]), use_cache=False).loss
            (loss * (len(row) - 1) / sum(len(other) - 1 for other in rows)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        model.save_pretrained(scratch)
        curve.append(loop_bpb(scratch, 256, 256))
    return curve


@pytest.mark.parametrize(
    ("architecture", "tied", "tokens_per_pass"),
    [("phi", False, 2048), ("gpt2", True, 1), ("gemma4_text", True, 2048), ("nemotron_h", False, 2048)],
)
def test_the_curve_is_that_of_a_plain_loop(
    architecture, tied, tokens_per_pass, tokenizer, score, batches, tmp_path, monkeypatch
):
    monkeypatch.setattr(probe_text, "_TOKENS_PER_PASS", tokens_per_pass)
    folder = write_model(tmp_path / "model", tokenizer, architecture, tied, initializer_range=0.3)
    before = folder_digest(folder)
    result = score(folder, probe_eval_every=2, **PROBE)
    start, _, second, third = loop_curve(folder, batches, tmp_path / "trained")

    assert [point.step for point in result.probe_curve] == [0, 2, 3]
    assert result.probe_curve[0].bpb == result.bpb == pytest.approx(start, rel=1e-5)
    gains = [result.bpb - point.bpb for point in result.probe_curve[1:]]
    assert gains == pytest.approx([start - second, start - third], rel=0.01)
    assert min(map(abs, gains)) > 1e-4
    assert folder_digest(folder) == before


def test_every_tokenizer_gets_the_same_bytes_and_the_seed_chooses_them(model, run, batches, tmp_path):
    other = write_model(tmp_path / "other", write_tokenizer(tmp_path / "t", "metaspace"), "gpt2", n_positions=16)
    report = run(model, other, output_json=tmp_path / "report.json", **PROBE)
    assert batches[:3] == batches[3:]
    trained = len("".join(text for batch in batches[:3] for text in batch).encode())
    written = json.loads((tmp_path / "report.json").read_text())
    assert [result["probe_curve"][-1]["trained_bytes"] for result in written["results"].values()] == [trained] * 2
    assert written["probe"].items() >= PROBE.items()
    assert run(model, other, **PROBE).results == report.results
    run(model, probe_seed=1, **PROBE)
    assert batches[-3:] != batches[:3]


def test_scored_text_is_never_trained_on(model, run, batches, tmp_path):
    (tmp_path / "mixed.txt").write_text("\n".join([*TEXTS, "one more", "and another"]))
    keys = {"probe_corpus": {"path": tmp_path / "mixed.txt"}, "probe_batch_size": 2}
    run(model, probe_steps=1, **keys)
    assert sorted(*batches) == ["and another", "one more"]
    with pytest.raises(TokextError, match=r"^probe_corpus_too_small.*needs 4.*has 2"):
        run(model, probe_steps=2, **keys)


@given(st.text("ab \nहि😀"), st.integers(4, 20))
def test_passages_fit_and_lose_only_whitespace(text, max_bytes):
    passages = list(cut_passages(text, max_bytes))
    assert all(0 < len(passage.encode()) <= max_bytes for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_passages_end_between_words():
    assert list(cut_passages("one two three four", 10)) == ["one two", "three", "four"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("corpus_source_unset", {"probe_corpus": None}),
        ("missing_data_file", {"probe_corpus": {"path": "gone.txt"}}),
        ("invalid_value", {"dtype": "bf16"}),
        ("non_finite_loss", {"probe_backbone_lr": 1e30}),
    ],
)
def test_bad_keys(model, run, name, keys):
    with pytest.raises(TokextError, match=f"^{name}"):
        run(model, **PROBE | keys)


def test_a_probe_that_cannot_fit_is_refused_from_the_config_alone(model, run, tmp_path):
    huge = shutil.copytree(model, tmp_path / "huge", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((huge / "config.json").read_text())
    (huge / "config.json").write_text(json.dumps(config | {"intermediate_size": 2**34}))
    with pytest.raises(TokextError, match=r"^oom_during_probe: .* the probe needs [\d,.]+ GiB"):
        run(huge, **PROBE)


def test_running_out_of_memory_is_named(model, run, monkeypatch):
    forward = LlamaForCausalLM.forward

    def cramped(self, **inputs):
        if torch.is_grad_enabled():
            raise torch.OutOfMemoryError
        return forward(self, **inputs)

    monkeypatch.setattr(LlamaForCausalLM, "forward", cramped)
    with pytest.raises(TokextError, match=r"^oom_during_probe"):
        run(model, **PROBE)

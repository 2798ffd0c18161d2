import logging
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.init_embeddings.helpers import (
    EMBED,
    HEAD,
    assert_same_logits,
    is_tied,
    load_model,
    load_tokenizer,
    read_json,
    same_bits,
    surviving_ids,
    tensors_of,
)
from tests.tiny_models import write_model
from tokext import CorpusConfig, EvalInitConfig, InitEmbeddingsConfig, TokextError, eval_init
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.config.pipeline import PipelineConfig
from tokext.corpus.reader import Corpus
from tokext.stages.init_embeddings.calibrated import engine, fit, retention
from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel
from tokext.stages.init_embeddings.calibrated.memory import MemoryPlan
from tokext.stages.init_embeddings.calibrated.text import Continuations, Labels, TokenStream

TEXT = {
    "corpus": {"path": "sample:hindi", "samples": 100},
    "retention_corpus": {"path": "sample:english", "samples": 30},
}
UNSEEN = {"path": "sample:hindi", "skip_docs": 120}
UNSEEN_ENGLISH = {"path": "sample:english", "skip_docs": 30}


def calibrated(**keys):
    return {"method": "calibrated", "calibrated": {**TEXT, "tokens": 1000, **keys}}


def bpb(folder, corpus):
    return eval_init(EvalInitConfig.parse({"models": [str(folder)], "corpus": corpus})).results[folder.name].bpb


@pytest.fixture(scope="module")
def trained_base(tmp_path_factory, tokenizers):
    """Random weights know nothing that new rows could keep or lose."""
    folder = write_model(tmp_path_factory.mktemp("trained"), tokenizers(), "llama", True)
    model, tokenizer = load_model(folder), load_tokenizer(folder)
    lines = [line for block in TEXT.values() for line in Corpus(CorpusConfig.parse(block))]
    ids = torch.tensor([id_ for line in lines for id_ in [tokenizer.bos_token_id, *tokenizer.encode(line)]])
    windows, optimizer = ids.unfold(0, 64, 1), torch.optim.Adam(model.parameters(), lr=1e-2)
    for picks in torch.randint(len(windows), (100, 8), generator=torch.Generator().manual_seed(0)):
        optimizer.zero_grad()
        model(windows[picks], labels=windows[picks]).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("architecture", "tied", "extension", "settings"),
    [
        ("llama", True, "replace", {"spare_rows": 5}),
        ("phi", False, "add", {}),
        ("nemotron_h", False, "expand", {}),
        ("gemma4_text", True, "add", {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 3.0}),
    ],
)
def test_the_fit_sees_the_loss_that_the_checkpoint_has(
    model, init, monkeypatch, architecture, tied, extension, settings
):
    monkeypatch.setattr("tokext.stages.init_embeddings.calibrated.frozen._CPU_TILE", 77)
    base = model(architecture, tied, **settings)
    folder = init(base, extension, pad_to_multiple_of=1, **calibrated()).path
    resized, original = assert_same_logits(base, folder), load_model(base)
    assert is_tied(resized) == tied
    sources = dict(zip(*reversed(surviving_ids(base, folder)), strict=True))
    rows = resized.get_input_embeddings().weight, resized.get_output_embeddings().weight
    plan = RowPlan([sources.get(id_, NEW) for id_ in range(len(rows[0]))], 0, 0)
    probe, bias = torch.arange(40, 48), resized.get_output_embeddings().bias
    stored = original.get_input_embeddings().weight, original.get_output_embeddings().weight
    ids = load_tokenizer(folder)("नदी के किनारे एक small town है और लोग वहाँ रहते हैं", return_tensors="pt").input_ids
    assert {*ids[0].tolist()} & {*plan.new_ids}

    frozen = FrozenModel(original, plan, probe, stored, 0.0 if bias is None else bias[plan.new_ids[0]].item())
    states, labels = frozen.states(ids[:, :-1], rows[0][plan.new_ids]), Labels(ids[0, 1:, None], torch.ones(1, 1))
    losses = frozen.losses(labels, frozen.new_logits(states, rows[1][plan.new_ids]), *frozen.old_logits(states, labels))
    expected = cross_entropy(resized(ids, use_cache=False).logits[0, :-1], ids[0, 1:], reduction="none")
    ours, theirs = (torch.autograd.grad(each.sum(), rows[0])[0][plan.new_ids] for each in (losses, expected))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
    torch.testing.assert_close(losses, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("untie", [False, True])
def test_it_beats_subword_on_unseen_text_and_moves_no_old_row(trained_base, init, tmp_path, untie):
    base = trained_base
    subword = init(base, untie=untie, output_dir=tmp_path / "subword").path
    fitted = init(base, untie=untie, **calibrated(tokens=6000)).path
    before, after = tensors_of(base), tensors_of(fitted)
    for name in (EMBED, HEAD) if untie else (EMBED,):
        assert same_bits(after[name][: len(before[EMBED])], before[EMBED])
    assert all(same_bits(after[name], tensor) for name, tensor in before.items() if name != EMBED)
    assert bpb(fitted, UNSEEN) < bpb(subword, UNSEEN)
    assert bpb(fitted, UNSEEN_ENGLISH) < 1.01 * bpb(base, UNSEEN_ENGLISH)


def test_every_retention_corpus_is_held_even_if_the_steps_neglect_it(trained_base, init, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_RETENTION_WEIGHT", 0)
    monkeypatch.setattr(fit, "_RETENTION_ODDS", 0)
    (tmp_path / "sums.txt").write_text("\n".join(f"{n} + {n * 7} = {n * 8}; " * 5 for n in range(200)))
    sums = {"path": tmp_path / "sums.txt"}
    keys = calibrated(other_retention_corpora={"sums": {**sums, "samples": 180}}) | {"untie": True}
    held = init(trained_base, **keys).path
    monkeypatch.setattr(retention, "_CHECK_STEPS", retention._CHECK_STEPS[:1])
    leaky = init(trained_base, output_dir=tmp_path / "leaky", **keys).path
    for unseen in (UNSEEN_ENGLISH, {**sums, "skip_docs": 180}):
        assert bpb(held, unseen) < 1.01 * bpb(trained_base, unseen) < bpb(leaky, unseen)


def test_a_gpus_steps_and_budget_do_no_worse(trained_base, init, tmp_path, monkeypatch):
    small = init(trained_base, untie=True, **calibrated(tokens=4096)).path
    monkeypatch.setattr(engine, "place_fit", lambda _, placement, __: (MemoryPlan(2048, recompute=True), placement))
    large = init(trained_base, untie=True, output_dir=tmp_path / "large", **calibrated(tokens=4 * 4096)).path
    assert bpb(large, UNSEEN) < bpb(small, UNSEEN)


def test_the_seed_decides_the_rows_on_both_sides(model, init, tmp_path):
    base = model()
    first, again, other = (
        tensors_of(init(base, output_dir=tmp_path / f"run{index}", **calibrated(seed=seed)).path)
        for index, seed in enumerate((1, 1, 2))
    )
    for name in (EMBED, HEAD):
        assert same_bits(first[name], again[name]) and not same_bits(first[name], other[name])
    assert read_json(tmp_path / "run2" / "init_summary.json")["options"]["seed"] == 2


def test_it_stops_once_its_own_held_out_text_gets_worse(model, init, tmp_path, caplog):
    # Whichever of the two is held out, learning the other by heart harms it.
    (tmp_path / "two.txt").write_text("के के के के में में में में\nहै और है और है और है और\n")
    with caplog.at_level(logging.INFO):
        init(model(), **calibrated(corpus={"path": tmp_path / "two.txt"}, tokens=10_000))
    assert "Stopping early" in caplog.text
    assert caplog.text.count("Held-out loss after") < 5


def test_borrowed_labels_follow_the_longest_context_that_is_common():
    random = np.random.default_rng(0)
    stream = TokenStream(
        [[[1, 2, 3, 7]] * 3000 + [[1, 2, 3, 8]] * 1000 + [[5, 6, 3, 9]] * 4000 + [[4, 3, 9]]], 0, 8, random
    )
    continuations = Continuations(stream, 0.75, random)

    def shares(before):
        position = np.flatnonzero((stream.ids == 3) & (np.roll(stream.ids, 1) == before))[0]
        labels = continuations.labels(np.full(300, position))
        assert (labels.ids[:, 0] == stream.ids[position + 1]).all()
        assert labels.weights[0, 0] == 0.25 and labels.weights[0].sum() == pytest.approx(1)
        counts = Counter(labels.ids[:, 1:].flatten().tolist())
        return [counts[id_] / counts.total() for id_ in (7, 8, 9)]

    assert shares(2) == pytest.approx([0.75, 0.25, 0], abs=0.02)
    # Seen once, so the last token alone decides.
    assert shares(4) == pytest.approx([0.375, 0.125, 0.5], abs=0.02)


def test_a_large_corpus_gets_no_more_of_the_budget_than_a_small_one():
    stream = TokenStream([[[1, 1, 1]] * 900, [[2, 2, 2]] * 10], 0, 4, np.random.default_rng(0))
    assert np.bincount(stream.ids[stream.draw(400)].ravel()).tolist() == [100, 150, 150]
    assert stream.counts(3) / len(stream.ids) == pytest.approx([0.25, 0.375, 0.375])


def test_a_half_precision_model_keeps_the_differences_between_large_logits(model):
    original = load_model(model(), dtype=torch.bfloat16)
    stored = original.get_input_embeddings().weight, original.get_output_embeddings().weight.add(64).detach()
    original.get_output_embeddings().weight.data = stored[1]
    frozen = FrozenModel(original, RowPlan([*range(len(stored[1])), NEW], 0, 0), torch.arange(40, 48), stored, 0.0)
    states = frozen.states(torch.arange(50, 60)[None], torch.zeros(1, 32))
    expected = states.double() @ stored[1].double().T
    assert expected.abs().max() > 256
    totals, logits = frozen.old_logits(states, Labels(torch.arange(len(stored[1])).expand(10, -1), torch.ones(1, 1)))
    torch.testing.assert_close((totals.double(), logits.double()), (expected.logsumexp(1), expected), rtol=0, atol=1e-2)


def test_a_corpus_of_one_long_document_is_cut_up(model, init, tmp_path):
    (tmp_path / "book.txt").write_text(" ".join(Corpus(CorpusConfig.parse(TEXT["corpus"]))) * 10)
    assert init(model(), **calibrated(corpus={"path": tmp_path / "book.txt"}, tokens=100)).summary["new_tokens"] == 40


def test_refusals(model, refused, tmp_path):
    (tmp_path / "one.txt").write_text("एक ही पंक्ति है\n")
    base = model()
    assert "calibrated.corpus" in refused("no_new_tokens", base, **calibrated(corpus={"path": "sample:english"}))
    others = {"other_corpora": {"welsh": {"path": "sample:english"}}}
    assert "calibrated.other_corpora.welsh" in refused("no_new_tokens", base, **calibrated(**others))
    refused("empty_holdout", base, **calibrated(corpus={"path": tmp_path / "one.txt"}))
    refused("missing_data_file", base, **calibrated(retention_corpus={"path": tmp_path / "none.txt"}))


def test_a_second_input_table_is_refused(model, refused):
    assert "per_layer" in refused("cannot_calibrate", model("gemma4_text", True), **calibrated())


def test_the_pipeline_lends_its_corpus_but_not_the_text_that_it_scores_retention_on():
    block = {"method": "calibrated", "calibrated": {"retention_corpus": {"path": "english.txt"}}}
    config = PipelineConfig.parse({"corpus": {"path": "hindi.txt"}, "init_embeddings": block})
    assert config.init_embeddings.calibrated.corpus == config.corpus and config.init_embeddings.needs_gpu
    with pytest.raises(TokextError, match=r"corpus_source_unset.*calibrated\.retention_corpus"):
        PipelineConfig.parse({"corpus": {"path": "hindi.txt"}, "init_embeddings": {"method": "calibrated"}})
    with pytest.raises(TokextError, match=r"corpus_source_unset.*calibrated\.corpus"):
        InitEmbeddingsConfig.parse({"base_model": "a", "extended_tokenizer": "b", "output_dir": "c", **block})


def test_the_model_runs_in_the_dtype_that_is_asked_for(model, init, tmp_path):
    base = model()
    auto, full, half = (
        tensors_of(init(base, output_dir=tmp_path / dtype, **calibrated(dtype=dtype)).path)[EMBED]
        for dtype in ("auto", "float32", "bfloat16")
    )
    assert same_bits(auto, full) and not same_bits(full, half)

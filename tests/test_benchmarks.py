"""The peers do the job that they are timed on. Nothing here judges speed."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from benchmarks.checkpoints import write_checkpoint
from benchmarks.jobs import encoding_peers, model_ours, model_peers, tokenizer_peers
from benchmarks.measure import BenchmarkError, measure
from benchmarks.process import run_python
from benchmarks.texts import read_texts, write_larger
from tests.extend.helpers import run_extend
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer

HINDI = Path(tokext.__file__).parent / "samples/hindi.txt"
BUDGET = 60


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "train.jsonl.gz"
    path.write_bytes(gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in read_texts(HINDI)).encode()))
    return str(path)


@pytest.fixture(scope="module", params=["specials_first", "specials_last"])
def base(request, tmp_path_factory):
    return str(write_tokenizer(tmp_path_factory.mktemp("base"), request.param))


@pytest.mark.parametrize("peer", [tokenizer_peers.train_then_splice, tokenizer_peers.bpe_continue])
def test_a_peer_delivers_the_budget_and_keeps_the_base(peer, base, corpus, tmp_path):
    peer(base, corpus, BUDGET, str(tmp_path))()
    before, after = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(tmp_path)
    text = HINDI.read_text("utf-8")
    ids = after.encode(text, add_special_tokens=False)

    assert len(after) == len(before) + BUDGET
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert tokext.find_rank_dead_tokens(after, len(before)) == []
    assert after.decode(ids) == text
    assert len(ids) < 0.8 * len(before.encode(text))


def test_train_then_splice_takes_our_pattern(base, corpus, tmp_path):
    ours = run_extend(base, tmp_path / "ours", extension_size=BUDGET).path
    pattern = json.loads(Path(ours, "tokenizer.json").read_bytes())["pre_tokenizer"]
    tokenizer_peers.train_then_splice(base, corpus, BUDGET, str(tmp_path / "peer"), pattern)()
    assert json.loads((tmp_path / "peer/tokenizer.json").read_bytes())["pre_tokenizer"] == pattern


def test_the_peers_of_evaluate_and_tokenize_give_our_totals_and_ids(base, corpus, tmp_path):
    report = tokext.evaluate(tokext.EvaluateConfig.parse({"tokenizer": base, "corpus": {"path": corpus}}))
    totals = report.totals.model_dump() | {"unique_tokens_used": report.metrics.unique_tokens_used}
    assert encoding_peers.totals(base, corpus)() == totals
    encoding_peers.write_ids(base, corpus, str(tmp_path / "ids"))()
    ids = AutoTokenizer.from_pretrained(base)(list(read_texts(corpus)), add_special_tokens=False)["input_ids"]
    assert np.fromfile(tmp_path / "ids", np.int32).tolist() == [id_ for each in ids for id_ in each]


def test_the_loop_gives_our_bpb(base, tmp_path):
    model = str(write_model(tmp_path / "model", base, initializer_range=0.3))
    (tmp_path / "news.txt").write_text("\n".join(["A river.", *list(read_texts(HINDI))[:2]]), "utf-8")
    ours, peer = (side.bpb(model, str(tmp_path / "news.txt"), 32, 12)() for side in (model_ours, model_peers))
    assert ours == pytest.approx(peer, rel=1e-5)


@pytest.mark.parametrize("shards", [1, 3])
def test_both_sides_resize_the_synthetic_checkpoint(base, tmp_path, shards):
    write_checkpoint(tmp_path / "model", Path(base), layers=2, shards=shards, width=128)
    tokenizer = str(run_extend(base, tmp_path / "tokenizer", extension_size=BUDGET).path)
    before, report = AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(report.values())
    for side in (model_ours, model_peers):
        side.resize(str(tmp_path / "model"), tokenizer, str(tmp_path / side.__name__))()
        after = AutoModelForCausalLM.from_pretrained(tmp_path / side.__name__).state_dict()
        assert len(after["lm_head.weight"]) == 640
        assert all(torch.equal(after[name][: len(tensor)], tensor) for name, tensor in before.state_dict().items())


def test_the_larger_corpus_keeps_to_heaps_law(corpus, tmp_path):
    before, after, exponent = write_larger(Path(corpus), tmp_path / "larger.jsonl.gz", copies=10)
    small, large = (" ".join(read_texts(path)).split(" ") for path in (corpus, tmp_path / "larger.jsonl.gz"))

    assert 0.5 < exponent < 1
    assert len(large) == 10 * len(small)
    assert (len(set(small)), len(set(large))) == (before, after)
    assert after == pytest.approx(before * 10**exponent, rel=0.01)


def test_a_job_runs_in_a_process_of_its_own(base, tmp_path):
    run = measure("files.copy", model=base, tokenizer=base, output=tmp_path / "copy")
    assert (tmp_path / "copy/tokenizer.json").exists()
    assert run.wall_sec > 0
    assert 0 < run.peak_gb < 0.1  # this process, with torch loaded, is far larger
    with pytest.raises(BenchmarkError, match="FileNotFoundError"):
        measure("files.copy", model=tmp_path / "missing", tokenizer=base, output=tmp_path / "copy")


def test_the_peak_adds_up_the_workers_and_counts_shared_pages_once(tmp_path, monkeypatch):
    program = "import os, time; shared = b'a' * 10**8; child = os.fork(); own = b'b' * 10**8; time.sleep(3)"
    (tmp_path / "two_sleepers.py").write_text(program)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert 0.3 < run_python("two_sleepers").peak_gb < 0.35

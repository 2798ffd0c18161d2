"""The peers do the job that they are timed on. Nothing here judges speed."""

import gzip
import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from benchmarks.checkpoints import write_checkpoint
from benchmarks.jobs import model_ours, model_peers, tokenizer_ours, tokenizer_peers
from benchmarks.measure import BenchmarkError, measure
from benchmarks.texts import read_texts, write_larger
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
    ours = tokenizer_ours.extend(base, corpus, BUDGET, str(tmp_path / "ours"), "hindi")()
    pattern = json.loads(Path(ours, "tokenizer.json").read_bytes())["pre_tokenizer"]
    tokenizer_peers.train_then_splice(base, corpus, BUDGET, str(tmp_path / "peer"), pattern)()
    assert json.loads((tmp_path / "peer/tokenizer.json").read_bytes())["pre_tokenizer"] == pattern


def test_all_sides_count_the_same_totals(base, corpus):
    jobs = tokenizer_ours.evaluate, tokenizer_ours.count, tokenizer_peers.evaluate, tokenizer_peers.count
    first, *others = (job(base, corpus)() for job in jobs)
    assert others == [first] * 3


def test_the_loop_gives_our_bpb(base, tmp_path):
    model = str(write_model(tmp_path / "model", base, initializer_range=0.3))
    (tmp_path / "news.txt").write_text("\n".join(["A river.", *list(read_texts(HINDI))[:2]]), "utf-8")
    ours, peer = (side.bpb(model, str(tmp_path / "news.txt"), 32, 12)() for side in (model_ours, model_peers))
    assert ours == pytest.approx(peer, rel=1e-5)


@pytest.mark.parametrize("shards", [1, 3])
def test_both_sides_resize_the_synthetic_checkpoint(base, corpus, tmp_path, shards):
    write_checkpoint(tmp_path / "model", Path(base), layers=2, shards=shards, width=128)
    tokenizer = tokenizer_ours.extend(base, corpus, BUDGET, str(tmp_path / "tokenizer"), "hindi")()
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
    assert 0 < run.wall_sec < run.process_sec
    assert 0 < run.peak_gb < 0.1  # this process, with torch loaded, is far larger
    with pytest.raises(BenchmarkError, match="FileNotFoundError"):
        measure("files.copy", model=tmp_path / "missing", tokenizer=base, output=tmp_path / "copy")

"""Token files under megatron-core."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.extend.helpers import run_extend
from tests.pipeline.conftest import make_project
from tests.pretraining.handoffs import HINDI
from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize.helpers import allow_small_shards, expected_ids, run, write_corpus
from tokext.config.handoff import HandoffConfig
from tokext.pipelines.runtime.launch import run_report
from tokext.registry.handoff import handoff

READER = Path(__file__).with_name("read_in_megatron.py")
SAMPLER = Path(__file__).with_name("sample_in_megatron.py")


def write_extended_tokenizer(folder, filler_tokens):
    base = write_tokenizer(folder / "base", "specials_last")
    spec = json.loads((base / "tokenizer.json").read_text())
    vocab = spec["model"]["vocab"]
    vocab |= {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocab |= {f"x{id_}": id_ for id_ in range(len(vocab), len(vocab) + filler_tokens)}
    (base / "tokenizer.json").write_text(json.dumps(spec))
    return run_extend(base, folder).path


def holds(ids, run_of_ids):
    return any(ids[start : start + len(run_of_ids)] == run_of_ids for start in range(len(ids)))


@pytest.mark.parametrize(("filler_tokens", "dtype"), [(0, "uint16"), (66_000, "int32")])
def test_megatron_reads_blends_and_would_write_the_same_files(peer, tmp_path, filler_tokens, dtype, monkeypatch):
    allow_small_shards(monkeypatch)
    folder = write_extended_tokenizer(tmp_path, filler_tokens)
    texts = [line for line in HINDI.read_text().splitlines() if line.strip()][:40]
    files = run(folder, write_corpus(tmp_path / "corpus", [texts[:10], texts[10:]]), tmp_path / "tokens")
    expected = expected_ids(AutoTokenizer.from_pretrained(folder), texts)
    assert files.dtype == dtype
    assert max(map(max, expected)) > filler_tokens

    (scratch := tmp_path / "scratch").mkdir()
    result = json.loads(peer("megatron").run(READER, files.path, folder, scratch).splitlines()[-1])
    assert result["documents"] == expected
    assert result["written_alike"] == [True, True]
    assert result["end_of_document"] == files.eos_id
    assert len(result["samples"]) == 20
    for sample in result["samples"]:  # Megatron shuffles documents, so only a sample's first one can be looked up
        start = sample[: sample.index(files.eos_id) + 1] if files.eos_id in sample else sample
        assert any(holds(ids, start) for ids in expected)


@pytest.mark.parametrize(("file_count", "is_instruct"), [(1, False), (300, True)])
def test_megatron_samples_from_a_hand_off_under_its_usual_split_and_per_split(peer, tmp_path, file_count, is_instruct):
    project = make_project(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(project.base)
    marks = [tokenizer.bos_token_id], [tokenizer.eos_token_id]
    if is_instruct:  # as in Qwen, the end of text is the pad token, which Megatron blanks out unless it is also EOS
        roles = {"eos_token": "<unk>", "pad_token": "</s>"}
        AutoTokenizer.from_pretrained(project.base, **roles).save_pretrained(project.base)
    words = HINDI.read_text().split()
    texts = [f"{' '.join(words[number : number + 12])} <s>{number}</s>" for number in range(3600)]
    corpus = write_corpus(tmp_path / "corpus", [texts[index::file_count] for index in range(file_count)])
    keys = {"corpus": {"path": str(corpus)}, "tokenize": {"output_dir": f"{tmp_path}/tokens"}}
    report = run_report(project.run(**keys, gates={"max_retention_bpb_ratio": "off", "max_target_bpb_ratio": "off"}))
    handoff(HandoffConfig(model=f"models:/{report.model_name}@ready", output_dir=f"{tmp_path}/job"))

    printed = peer("megatron").run(SAMPLER, tmp_path / "job/handoff.json", 128, timeout=180)
    result = json.loads(printed.splitlines()[-1])
    assert (result["first_ids"], result["last_ids"]) == marks
    assert sum(result["documents"]) == len(texts)
    for way, samples in {"split": [200, 20, 20], "bridge": [200, 20, 0], "blend.json": [200, 20, 0]}.items():
        assert [each["samples"] for each in result[way]] == samples
        assert all(each["ends"] >= each["samples"] for each in result[way])

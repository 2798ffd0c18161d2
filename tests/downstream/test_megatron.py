"""Token files under megatron-core."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.extend.helpers import run_extend
from tests.pretraining.handoffs import HINDI
from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize.helpers import expected_ids, run, write_corpus

READER = Path(__file__).with_name("read_in_megatron.py")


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
def test_megatron_reads_blends_and_would_write_the_same_files(peer, tmp_path, filler_tokens, dtype):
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

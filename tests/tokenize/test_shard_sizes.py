"""Shards that are large enough for Megatron's usual split, which hangs on a shard that leaves one of its sets empty."""

import pytest

from tests.tokenize.helpers import configure, expected_ids, read_documents, run, write_corpus
from tokext.artifacts import Documents
from tokext.stages.tokenize import TokenizeJob, plan


@pytest.fixture(autouse=True)
def small_shards():
    """In place of the fixture of this name, which lowers the least size of a shard."""


def splits(documents):
    """How many documents megatron-core gives to training, validation and test under `9999,8,2`."""
    first, second = round(9999 / 10009 * documents), round(10007 / 10009 * documents)
    return first, second - first, documents - second


def numbered(count, files):
    texts = [f"river {number}" for number in range(count)]
    return texts, [texts[start : start + count // files] for start in range(0, count, count // files)]


def test_many_small_files_make_one_shard(base, tokenizer, out, tmp_path):
    texts, files = numbered(9000, 300)
    assert len(run(base, write_corpus(tmp_path / "corpus", files), out).shards) == 1
    assert sorted(read_documents(out)) == sorted(expected_ids(tokenizer, texts))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_shard_has_documents_for_every_set_once_the_scored_are_out(base, out, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(plan, "_FEWEST_CHARS", 1)
    texts, files = numbered(9000, 300)
    config = configure(base, write_corpus(tmp_path / "corpus", files), out, workers=workers)
    shards = TokenizeJob(config, [Documents(texts[::10], {})]).finish().shards
    assert len(shards) == 3
    assert sum(shard.documents for shard in shards) == 8100
    assert all(min(splits(shard.documents)) > 0 for shard in shards)


@pytest.mark.parametrize("count", [2502, 2503])
def test_a_corpus_that_is_too_small_for_the_usual_split_is_pointed_to_blend_json(base, out, tmp_path, caplog, count):
    run(base, write_corpus(tmp_path / "corpus", numbered(count, 1)[1]), out)
    assert ("blend.json" in caplog.text) == (min(splits(count)) == 0)

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pipeline.previews import assert_readable_previews
from tokext import CorpusConfig, TokextError
from tokext.corpus import fingerprint
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Holdout, Overlap
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.pipelines.runtime.launch import run_report
from tokext.steps.inputs import count_shard
from tokext.steps.support.pinning import fingerprint_corpus

# Few enough that copies of a document land in several files, some differing only in whitespace.
DOCUMENTS = st.sampled_from([f"word{n}{gap}and {n % 3}" for n in range(12) for gap in (" ", "  ")] + ["", "x" * 2500])


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for index, lines in enumerate(files):
        (folder / f"{index}.txt").write_text("".join(f"{line}\n" for line in lines))
    return folder


def count(config, shards, new_split, max_distinct=10**6):
    def counting():
        return Counting(new_split(), str, max_distinct, 1000)

    last = counting()
    try:
        if shards == 1:
            return last.whole(ParallelCorpus(config)), last.split.texts
        parts = [counting().part(SplitCorpus(config, 0, shards), index) for index in range(shards)]
        return last.merge(SplitCorpus(config, 0, shards), parts), last.split.texts
    except TokextError as error:
        return error.name


@settings(max_examples=150)
@given(
    files=st.lists(st.lists(DOCUMENTS, max_size=15), min_size=1, max_size=6),
    keys=st.fixed_dictionaries(
        {"samples": st.integers(0, 30)},
        optional={"skip_docs": st.integers(0, 3), "diversify": st.booleans(), "max_doc_chars": st.just(11)},
    ),
    shards=st.integers(2, 4),
    max_docs=st.integers(1, 6),
    eval_texts=st.lists(DOCUMENTS, max_size=4),
)
def test_shards_give_what_one_step_gives(files, keys, shards, max_docs, eval_texts):
    with tempfile.TemporaryDirectory() as folder:
        config = CorpusConfig.parse({"path": write_files(Path(folder), files), **keys})
        for new_split in (lambda: Holdout(0.5, max_docs), lambda: Overlap(eval_texts)):
            assert count(config, shards, new_split) == count(config, 1, new_split)


def test_a_cap_that_only_the_merge_hits_is_reported(tmp_path):
    config = CorpusConfig.parse({"path": write_files(tmp_path, [["a b c d"], ["e f g h"]])})
    counts, _ = count(config, 2, lambda: Overlap([]), max_distinct=6)
    assert (len(counts.counts), counts.stats["words_dropped_by_cap"]) == (3, 5)


def test_a_shard_reads_and_checks_only_its_own_files(tmp_path, monkeypatch):
    source = fingerprint_corpus(CorpusConfig.parse({"path": write_files(tmp_path, [["a"], ["b"], ["c"], ["d"]])}))
    hashed, read = [], []
    checksum, documents = fingerprint._checksum, ParallelCorpus.read_slice
    monkeypatch.setattr(fingerprint, "_checksum", lambda file: hashed.append(Path(file.path).stem) or checksum(file))
    monkeypatch.setattr(ParallelCorpus, "read_slice", lambda *args: read.append(args[1].shard) or documents(*args))
    monkeypatch.setenv("TOKEXT_WORKERS", "1")
    count_shard.entrypoint(source, {"language": "hindi", "extend": {}, "holdout": {}}, 1, 2)
    assert (read, hashed) == ([1, 3], ["1", "3"])
    (tmp_path / "3.txt").write_text("e\n")
    with pytest.raises(TokextError, match="corpus_changed"):
        count_shard.entrypoint(source, {"language": "hindi", "extend": {}, "holdout": {}}, 1, 2)


@pytest.mark.parametrize("own_eval_corpus", [False, True])
def test_the_pipeline_builds_the_same_version_from_shards(project, tmp_path, own_eval_corpus):
    lines = project.corpus.read_text().splitlines()
    folder = write_files(tmp_path / "shards", [lines[:90], lines[90:100], lines[100:]])
    keys = {"corpus": {"path": str(folder), "samples": 100}, "holdout": {"max_docs": 4}}
    if own_eval_corpus:
        keys["eval_corpus"] = {"path": str(folder / "1.txt")}
    one, two = project.run(**keys), project.run(**keys, count_shards=2)
    assert set(two.steps) - set(one.steps) == {"count_shard_0", "count_shard_1"}
    assert (two.steps["count_words"].status, two.steps["extend_tokenizer"].status) == ("completed", "cached")
    for name, artifact in one.steps["count_words"].regular_outputs.items():
        assert two.steps["count_words"].regular_outputs[name].load() == artifact.load()
    assert run_report(two).metrics["eval_docs_in_training"] == 0
    assert any("10 of 10 evaluation" in warning for warning in run_report(two).warnings) == own_eval_corpus
    assert not run_report(two).new_version
    assert_readable_previews(two)

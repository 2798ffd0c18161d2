"""Workers against the plain reader, on files that are cut into spans of a few lines."""

import gzip
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tokext.config.corpus import CorpusConfig
from tokext.corpus import spans
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Holdout, sample_corpus, sample_training_text
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError

TEXTS = [f"नदी {number} river {number % 7} {number % 3}" for number in range(60)]
RECORDS = [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
ODD_LINES = ["", " ", "{}", '{"text": null}', '{"text": " "}', '\ufeff{"text": "marked"}', '{"text": "\\ud83d x"}']
LINES = st.sampled_from(RECORDS) | st.sampled_from(RECORDS + ODD_LINES * 8 + ["{broken", '{"text": {"a": 1}}'])
SELECTIONS = st.fixed_dictionaries(
    {"samples": st.integers(0, 30)},
    optional={"skip_docs": st.integers(0, 9), "diversify": st.booleans(), "max_doc_chars": st.just(8)},
)


@pytest.fixture(autouse=True, scope="module")
def _small_spans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "SPAN_BYTES", 100)
        yield


def outcome(corpus, read):
    try:
        return Counter(read(corpus)), corpus.stats
    except TokextError as error:
        return str(error)


def scanned(config, workers):
    return outcome(ParallelCorpus(config), lambda corpus: corpus.scan(lambda texts: texts, workers))


def write_files(folder, files, ending="\n"):
    for index, lines in enumerate(files):
        (Path(folder) / f"{index}.jsonl").write_bytes(ending.join(lines).encode())


@settings(max_examples=200)
@given(st.lists(st.lists(LINES, max_size=25), min_size=1, max_size=3), SELECTIONS, st.sampled_from(["\n", "\r\n"]))
@example([[*RECORDS[:20], "{broken"]], {"samples": 20}, "\n")
@example([[*RECORDS[:20], "", "", *RECORDS]], {"samples": 20}, "\n")
@example([RECORDS, RECORDS[:2], RECORDS[:30]], {"samples": 70, "skip_docs": 9}, "\n")
def test_workers_give_the_documents_statistics_and_errors_of_one_reader(files, keys, ending):
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder, files, ending)
        config = CorpusConfig.parse({"path": folder, **keys})
        expected = outcome(Corpus(config), iter)
        for workers in (1, 3) if sum(map(len, files)) > 20 else (1,):
            found = scanned(config, workers)
            # Of faults in several files, either may come first.
            assert found == expected or (len(files) > 1 and type(found) is type(expected) is str)


def parquet(path):
    pq.write_table(pa.table({"text": TEXTS}), path, row_group_size=7)


JSONL = "\n".join(RECORDS)


@pytest.mark.parametrize(
    ("name", "content", "is_cut"),
    [
        ("a.jsonl", JSONL.encode("utf-8-sig"), True),
        ("a.txt", "\n".join(TEXTS).encode(), True),
        ("a.parquet", parquet, True),
        ("a.jsonl", JSONL.encode("utf-16"), False),
        ("a.jsonl", JSONL.replace("\n", "\r").encode(), False),
        ("a.jsonl", gzip.compress(JSONL.encode(), compresslevel=0), False),
        ("a.json", json.dumps([{"text": text} for text in TEXTS], indent=1).encode(), False),
        ("a.csv", "\n".join(["text", *TEXTS]).encode(), False),
    ],
    ids=["jsonl", "text", "parquet", "utf-16", "old mac", "misnamed gzip", "indented", "csv"],
)
def test_a_large_file_is_cut_where_its_format_allows(tmp_path, name, content, is_cut):
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    corpus = ParallelCorpus(CorpusConfig.parse({"path": tmp_path / name}))
    assert (len(corpus.plan(1)) > 1) == is_cut
    read = list(corpus.scan(lambda texts: ((os.getpid(), text) for text in texts), 2))
    assert [text for _, text in read] == TEXTS
    assert {pid != os.getpid() for pid, _ in read} == {is_cut}


@pytest.mark.parametrize("max_distinct", [10**6, 20])
def test_counts_and_held_out_text_do_not_depend_on_the_workers(tmp_path, max_distinct):
    write_files(tmp_path, [RECORDS, RECORDS[10:40]])
    config = CorpusConfig.parse({"path": tmp_path})

    def count(workers):
        counting = Counting(Holdout(0.3, 4), str, max_distinct, 1000, workers)
        return counting.whole(ParallelCorpus(config)), counting.split.texts

    words, held_out = count(1)
    assert count(2) == count(5) == (words, held_out)
    assert bool(words.stats["words_dropped_by_cap"]) == (max_distinct == 20)
    plain = Holdout(0.3, 4)
    training = " ".join(plain.training_documents(Corpus(config))).split()
    assert (held_out, words.stats["words"] + words.stats["words_dropped_by_cap"]) == (plain.texts, len(training))


@pytest.mark.parametrize(("parts", "samples"), [(2, 0), (2, 70), (3, 0), (3, 70)])
def test_pods_with_different_workers_add_up_to_the_whole(tmp_path, parts, samples):
    write_files(tmp_path, [RECORDS, RECORDS[:20]])
    config = CorpusConfig.parse({"path": tmp_path, "samples": samples})

    def counting(workers):
        return Counting(Holdout(0.3, 4), str, 10**6, 1000, workers)

    counted = [counting(part + 1).part(SplitCorpus(config, 0, parts), part) for part in range(parts)]
    assert counting(2).merge(SplitCorpus(config, 0, parts), counted) == counting(1).whole(ParallelCorpus(config))


def test_workers_sample_the_running_text_that_one_reader_does(tmp_path):
    write_files(tmp_path, [RECORDS, RECORDS[:20]])
    corpus = ParallelCorpus(CorpusConfig.parse({"path": tmp_path}))
    assert sample_corpus(corpus, TEXTS[:9], 40, 2) == sample_training_text(TEXTS, TEXTS[:9], 40) != []


def test_workers_read_files_on_a_server_and_the_shards_of_a_dataset(server, write):
    for part in range(3):
        folder = write(f"set/train-{part}.jsonl", "\n".join(RECORDS[part::3])).parent
        server.pages[f"/{part}.jsonl"] = ((folder / f"train-{part}.jsonl").read_bytes(), {})
    server.pages["/"] = (
        "".join(f'<a href="{part}.jsonl">' for part in range(3)).encode(),
        {"Content-Type": "text/html"},
    )
    for keys in ({"path": f"{server.url}/*.jsonl"}, {"hf_dataset": folder}):
        corpus = ParallelCorpus(CorpusConfig.parse(keys))
        assert sorted(corpus) == sorted(TEXTS)  # this process has now used the store's client
        slices = list(corpus.scan(lambda texts: [(os.getpid(), list(texts))], 2))
        assert [texts for pid, texts in slices if pid != os.getpid()] == [TEXTS[part::3] for part in range(3)]

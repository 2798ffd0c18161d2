"""A corpus beyond the default cap is sampled from end to end."""

from collections import Counter

import pytest

from tokext.config.corpus import CorpusConfig
from tokext.corpus import reader, spans
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Holdout, Overlap, sample_corpus
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus

CAP = 400
TOPICS = {"a": ["art", "biology", "cricket"], "b": ["dance"], "c": ["economy"]}


@pytest.fixture
def config(write, tmp_path, monkeypatch):
    """Five topics of 500 documents each, in sorted files of uneven size."""
    monkeypatch.setattr(reader, "TRAINING_DOC_CAP", CAP)
    monkeypatch.setattr(spans, "SPAN_BYTES", 4000)
    for name, topics in TOPICS.items():
        write(f"{name}.txt", "".join(f"{topic} {number}\n" for topic in topics for number in range(500)))
    return lambda **keys: CorpusConfig.parse({"path": tmp_path, **keys})


def assert_even(texts):
    topics = Counter(text.split()[0] for text in texts)
    assert (len(set(texts)), len(topics)) == (CAP, 5)
    assert all(55 < count < 105 for count in topics.values()), topics


@pytest.mark.parametrize("skip_docs", [0, 30])
def test_every_reader_takes_the_same_even_sample(config, skip_docs):
    block = config(skip_docs=skip_docs)
    corpus = Corpus(block, CAP)
    texts = list(corpus)
    assert_even(texts)
    assert list(corpus) == texts
    assert set(texts) <= set(Corpus(block))
    assert sorted(sample_corpus(ParallelCorpus(block, CAP), (), 10**6, 2)) == sorted(texts)
    words = Counting(None, str, 10**6, 100).whole(ParallelCorpus(block, CAP))
    assert {word.strip(): count for word, count in words.counts.items()} == Counter(" ".join(texts).split())
    assert corpus.stats.items() <= words.stats.items()
    assert (words.stats["docs"], words.stats["default_cap_reached"]) == (CAP, 1)


@pytest.mark.parametrize("new_split", [lambda: Holdout(0.2, 30), lambda: Overlap([f"art {n}" for n in range(50)])])
def test_workers_and_parts_count_the_same_sample(config, new_split):
    def counting(workers=1):
        return Counting(new_split(), str, 10**6, 100, workers)

    one = counting()
    words = one.whole(ParallelCorpus(config(), CAP))
    sample, plain = list(Corpus(config(), CAP)), new_split()
    assert words.stats["training_docs"] == len(list(plain.training_documents(sample)))
    assert (words.counts["cricket"] > 50, one.split.texts, one.split.overlap) == (True, plain.texts, plain.overlap)
    assert counting(3).whole(ParallelCorpus(config(), CAP)) == words
    for parts in (2, 4):
        counted = [counting().part(SplitCorpus(config(), CAP, parts), part) for part in range(parts)]
        assert counting(2).merge(SplitCorpus(config(), CAP, parts), counted) == words


@pytest.mark.parametrize("keys", [{"samples": CAP}, {"diversify": False}])
def test_the_first_documents_can_still_be_asked_for(config, keys):
    words = Counting(None, str, 10**6, 100).whole(ParallelCorpus(config(**keys), CAP))
    assert words.stats["docs"] == CAP
    assert "biology" not in words.counts

from itertools import chain, islice, zip_longest

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext.config.corpus import TRAINING_DOC_CAP, CorpusConfig
from tokext.corpus.reader import Corpus
from tokext.corpus.sampling import select


@pytest.fixture
def shards(write, tmp_path):
    """Uneven, with a blank line before each document."""
    for name, size in {"a": 10, "b": 1, "c": 10}.items():
        write(f"{name}.txt", "".join(f"\n{name}{index}\n" for index in range(size)))
    return tmp_path


@settings(max_examples=300)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=7), st.integers(0, 30), st.integers(0, 30), st.booleans())
def test_a_selection_is_a_range_of_one_order(sizes, skip, cap, diversify):
    shards = [[f"{shard}.{index}" for index in range(size)] for shard, size in enumerate(sizes)]
    order = list(filter(None, chain(*(zip_longest(*shards) if diversify else shards))))
    selected = list(select(lambda index: (text for text in shards[index]), len(shards), skip, cap, diversify))
    assert selected.count(None) == len(order[:skip])
    assert sorted(filter(None, selected)) == sorted(order[skip:][: cap or None])


def test_thousands_of_shards_are_opened_once_and_one_at_a_time():
    opened, still_open = [], set()

    def open_shard(index):
        assert not still_open
        opened.append(index)
        still_open.add(index)
        try:
            yield from [str(index)] * 10
        finally:
            still_open.remove(index)

    assert len(list(select(open_shard, 5000, 0, 12_345, True))) == 12_345
    assert opened == list(range(5000))


def test_a_sample_is_spread_and_its_records_are_counted_once(shards, corpus):
    source = corpus(shards, samples=7)
    assert sorted(source) == ["a0", "a1", "a2", "b0", "c0", "c1", "c2"]
    assert (source.stats["docs"], source.stats["blank"]) == (7, 7)
    assert list(corpus(shards, samples=3, diversify=False)) == ["a0", "a1", "a2"]


@pytest.mark.parametrize("diversify", [True, False])
def test_skipping_gives_what_sampling_left(shards, corpus, diversify):
    rest = corpus(shards, skip_docs=7, diversify=diversify)
    assert sorted([*corpus(shards, samples=7, diversify=diversify), *rest]) == list(corpus(shards))
    assert (rest.stats["skipped"], rest.stats["docs"]) == (7, 14)


def test_skipping_everything_is_an_error(shards, refusal):
    assert refusal(shards, skip_docs=21).endswith("skip_docs: 21). Lower `skip_docs`.")


@pytest.mark.parametrize(("keys", "count"), [({}, 4), ({"samples": 0}, 21), ({"num_docs": 6}, 6)])
def test_the_default_cap_applies_only_when_none_is_set(shards, keys, count):
    assert len(list(Corpus(CorpusConfig(path=str(shards), **keys), default_cap=4))) == count


def test_stats_follow_the_latest_iteration_even_if_it_stops_early(shards, corpus, caplog):
    source = corpus(shards, max_doc_chars=1)
    assert list(islice(source, 2)) == ["a", "a"]
    assert [source.stats[key] for key in ("docs", "truncated", "blank", "files", "files_read")] == [2, 2, 2, 3, 1]
    assert "documents cut to max_doc_chars: 2" in caplog.text
    assert len(list(source)) == source.stats["docs"] == source.stats["truncated"] == 21


@pytest.mark.parametrize("diversify", [True, False])
@pytest.mark.parametrize("skip_docs", [0, 4])
def test_every_prefix_of_a_spread_reading_is_the_sample_of_that_size(shards, corpus, diversify, skip_docs):
    keys = {"diversify": diversify, "skip_docs": skip_docs}
    spread, streamed = corpus(shards, samples=15, **keys), corpus(shards, samples=15, **keys)
    texts = spread.read_spread()
    assert (sorted(texts), spread.stats) == (sorted(streamed), streamed.stats)
    for size in range(1, 15):
        assert sorted(texts[:size]) == sorted(corpus(shards, samples=size, **keys))


def test_reaching_the_default_cap_is_reported(write, caplog):
    path = str(write("a.txt", "a\n" * (TRAINING_DOC_CAP + 1)))
    capped = Corpus(CorpusConfig(path=path), TRAINING_DOC_CAP)
    assert sum(1 for _ in capped) == 1_000_000
    assert capped.stats["default_cap_reached"] == 1
    [warning] = caplog.messages
    assert "default cap of 1,000,000 documents" in warning


@pytest.mark.parametrize(("keys", "cap"), [({"samples": 4}, 4), ({"samples": 0}, 21), ({}, 22)])
def test_a_cap_that_is_chosen_or_not_reached_is_not_reported(shards, monkeypatch, keys, cap):
    monkeypatch.setattr("tokext.corpus.reader.TRAINING_DOC_CAP", cap)
    source = Corpus(CorpusConfig(path=str(shards), **keys), cap)
    assert list(source) and source.stats["default_cap_reached"] == 0

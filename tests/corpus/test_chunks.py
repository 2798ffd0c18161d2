import re
import sys
from collections import Counter
from itertools import pairwise
from operator import add

from hypothesis import given
from hypothesis import strategies as st

from tokext.corpus.chunk_table import ChunkTable
from tokext.corpus.chunks import Chunks, weighted_batches
from tokext.corpus.holdout import sample_training_text

TEXTS = st.lists(st.text("aab   \n\u00a0\u3000\x1f\0ह🙂", max_size=30), max_size=6)


def by_regex(texts):
    return Counter(chunk for text in texts if text for chunk in re.split(r"(?<=\S)(?= \S)", text))


@given(st.lists(TEXTS, max_size=5))
def test_the_table_counts_what_a_regular_expression_does(batches):
    table = ChunkTable()
    for batch in batches:
        table.add(batch)
    assert table.drain().as_dict() == by_regex(text for batch in batches for text in batch)
    assert table.drain().as_dict() == {}


@given(TEXTS)
def test_joined_chunks_come_apart_into_the_same_counts(texts):
    table = ChunkTable()
    table.add(texts)
    joined = list(table.drain().joined())
    assert joined == list(weighted_batches(by_regex(texts), join=True))
    repeated = [text for batch in joined for text, times in zip(*batch, strict=True) for _ in range(times)]
    assert by_regex(repeated) == by_regex(texts)


@given(TEXTS, TEXTS)
def test_indices_spell_each_text_again(earlier, texts):
    table = ChunkTable()
    table.add(earlier)
    known = len(table)
    indices, bounds = table.add(texts)
    chunks = table.chunks().texts()
    assert ["".join(chunks[i] for i in indices[start:end]) for start, end in pairwise(bounds)] == texts
    assert table.chunks(known).texts() == chunks[known:]


SHARED_STARTS = st.builds(add, st.sampled_from(["", "abababab", "ababababab" * 3]), st.text("ab\0", max_size=4))


@given(st.lists(SHARED_STARTS, unique=True), st.lists(SHARED_STARTS))
def test_finding_a_text_gives_its_index_and_adds_nothing(known, asked):
    table, questions = ChunkTable(), Chunks.once(asked)
    table.merge(Chunks.once(known))
    found = table.find(questions.points, questions.bounds)
    assert found.tolist() == [known.index(text) if text in known else -1 for text in asked]
    assert table.chunks().as_dict() == dict.fromkeys(known, 1)


@given(st.sets(st.text("ab\0ह\U0010ffff", max_size=9), max_size=40))
def test_chunks_sort_as_strings_do(texts):
    counts = {text: count for count, text in enumerate(texts)}
    assert list(Chunks.of(counts).sorted().as_dict().items()) == sorted(counts.items())


def test_every_whitespace_character_and_a_growing_table():
    texts = [
        f"a{chr(point)} b {chr(point)}" for point in range(sys.maxunicode) if point < 20_000 or chr(point).isspace()
    ]
    table = ChunkTable()
    for start in range(0, len(texts), 100):
        table.add(texts[start : start + 100])
    assert table.drain().as_dict() == by_regex(texts)


def test_running_text_is_sampled_whatever_the_order_and_without_evaluation_text():
    texts = [f"document {number:03}" for number in range(200)]
    sample = sample_training_text(texts * 2, texts[:100], 120)
    assert len(sample) == 10
    assert set(sample) <= set(texts[100:])
    assert sample_training_text(texts[::-1], texts[:100], 120) == sample

import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tests.extend.helpers import METHODS, assert_round_trips, backend, dead_by_the_library, run_extend, write_jsonl
from tests.tiny_tokenizers import STYLES, TRAINING_TEXT, write_tokenizer
from tokext.artifacts import ModelRef, WordCounts
from tokext.stages.extend import extender
from tokext.stages.extend.train import train
from tokext.tokenizer.continued_bpe import splice
from tokext.tokenizer.load import load_tokenizer

TEXTS = st.lists(
    st.text("aab  \n.1áạहिन्दी\u200dกั🙂", min_size=1, max_size=40).filter(str.strip), min_size=1, max_size=8
)


@given(st.dictionaries(st.text("abqहन", min_size=1, max_size=12).map(" ".__add__), st.integers(1, 9), min_size=1))
def test_each_merge_is_a_most_frequent_pair_of_the_librarys_encoding(bases, counts):
    base = load_tokenizer(ModelRef(str(bases["gpt2"]))).bpe
    candidates = list(train(base, WordCounts(counts, {}), None, 0).candidates)
    for done in [*range(min(len(candidates), 12)), len(candidates)]:
        tokenizer = splice(base, candidates[:done], done).backend
        pairs = Counter()
        for word, count in counts.items():
            for left, right in pairwise(tokenizer.encode(word).tokens):
                pairs[left + right] += count
        assert pairs[candidates[done]] == max(pairs.values()) if done < len(candidates) else not pairs


def test_a_count_beyond_32_bits_ranks_first(bases):
    base = load_tokenizer(ModelRef(str(bases["gpt2"]))).bpe
    assert list(train(base, WordCounts({"qq": 1000, "zz": 2**32 + 1}, {}), None, 0).candidates) == ["zz", "qq"]


def test_min_frequency_stops_training(bases):
    base = load_tokenizer(ModelRef(str(bases["gpt2"]))).bpe
    assert list(train(base, WordCounts({"qq": 3, "zz": 2}, {}), None, 3).candidates) == ["qq"]


@given(TEXTS, TEXTS, TEXTS, st.sampled_from(STYLES), st.sampled_from(METHODS), st.integers(1, 30))
def test_invariants_hold_for_random_bases_and_corpora(base_texts, corpus, unseen, style, method, budget):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        base = write_tokenizer(root / "base", style, [*base_texts, TRAINING_TEXT[0]], vocab_size=330)
        keys = {"method": method, "corpus": write_jsonl(root / "c.jsonl", [*corpus, "किताब"])}
        keys["allow_text"] = ["other_script", "nfd"]
        with patch.object(extender, "check_break_even"):  # a few random words never make up for what `replace` removes
            supply = run_extend(base, root / "all", extension_size=10_000, **keys).summary["tokens_spliced"]
            result = run_extend(base, root / "some", extension_size=budget, **keys)
        old, new = backend(base), backend(result.path)
        kept = [
            old.id_to_token(i)
            for i in range(old.get_vocab_size())
            if method != "replace" or not any("\u0900" <= c <= "\u097f" for c in old.decode([i]))
        ]
        assert [new.id_to_token(i) for i in range(len(kept))] == kept
        assert sorted(new.get_vocab().values()) == list(range(len(kept) + min(budget, supply)))
        assert dead_by_the_library(result) == []
        assert_round_trips(old, new, [*corpus, *unseen, "किताब"])

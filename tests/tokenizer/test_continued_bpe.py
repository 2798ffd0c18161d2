from tokenizers import Tokenizer, models, pre_tokenizers

from tokext import find_rank_dead_tokens
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import splice


def tokenizer(merges):
    tokens = [*"abcd", *(left + right for left, right in merges)]
    result = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges, ignore_merges=True))
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return result


def test_naively_appended_merges_leave_a_rank_dead_token_that_the_check_catches():
    naive = tokenizer([("b", "c"), ("a", "b"), ("ab", "c")])
    assert naive.encode("abcd").tokens == ["a", "bc", "d"]
    assert naive.encode("abc").tokens == ["abc"]  # the whole-word lookup hides the fault
    assert find_rank_dead_tokens(naive) == ["abc"]


def test_the_splice_adds_the_rule_that_fires():
    spliced = splice(Bpe.from_backend(tokenizer([("b", "c")])), ["ab", "abc"], 2)
    assert spliced.merges == [("b", "c"), ("a", "b"), ("a", "bc")]
    assert spliced.backend.encode("abcd").tokens == ["abc", "d"]
    assert find_rank_dead_tokens(spliced.backend) == []


def test_intermediates_count_against_the_budget():
    base = Bpe.from_backend(tokenizer([("b", "c")]))
    assert splice(base, ["abcdd", "dd"], 3).tokens[len(base) :] == ["abc", "abcd", "abcdd"]
    assert splice(base, ["abcdd", "dd"], 2).tokens[len(base) :] == ["abc", "abcd"]

from collections import Counter

from tokext.corpus.holdout import Holdout, Overlap

TEXTS = [f"document {number}" for number in range(1000)]


def split(texts, fraction, max_docs):
    holdout = Holdout(fraction, max_docs)
    return list(holdout.training_documents(texts)), holdout.texts


def test_a_share_is_held_out_whatever_the_order_or_the_other_documents():
    training, held = split(TEXTS, 0.1, 1000)
    assert 70 < len(held) < 130
    assert sorted(training + held) == sorted(TEXTS)
    assert split(TEXTS[::-1], 0.1, 1000)[1] == held
    assert set(split(TEXTS[:500], 0.1, 1000)[1]) == set(held) & set(TEXTS[:500])


def test_documents_beyond_the_cap_are_trained_on_with_all_their_copies():
    training, held = split(TEXTS * 2, 0.5, 10)
    assert held == split(TEXTS, 0.5, 1000)[1][:10]
    assert Counter(training) == dict.fromkeys(set(TEXTS) - set(held), 2)


def test_a_respaced_copy_of_a_held_out_document_is_not_trained_on():
    training, held = split(TEXTS + [f" {text}\n" for text in TEXTS], 0.1, 1000)
    assert held
    assert not {text.strip() for text in training} & {text.strip() for text in held}


def test_overlap_counts_each_evaluation_document_once():
    overlap = Overlap(["document 1", "document  2", "another"])
    assert list(overlap.training_documents(TEXTS * 2)) == TEXTS * 2
    assert overlap.overlap == 2

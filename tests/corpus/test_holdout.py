from collections import Counter

import pytest

from tokext import CorpusConfig, TokextError
from tokext.artifacts import Documents
from tokext.corpus.holdout import Holdout, Overlap, unscored_documents
from tokext.corpus.reader import Corpus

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


def test_each_copy_of_an_evaluation_document_is_left_out_and_one_is_counted():
    overlap = Overlap(["document 1", "document  2", "another"])
    assert list(overlap.training_documents(TEXTS * 2)) == [TEXTS[0], *TEXTS[3:]] * 2
    assert overlap.overlap == 2


@pytest.mark.parametrize(("scored_limit", "corpus_limit"), [(0, 0), (9, 0), (0, 9), (9, 12)])
def test_scored_documents_are_left_out_however_each_copy_was_cut(tmp_path, scored_limit, corpus_limit):
    texts = ["the first document", "the second document", "the third document"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    corpus = Corpus(CorpusConfig.parse({"path": tmp_path / "a.txt", "max_doc_chars": corpus_limit}))
    first, second, third = (
        Documents([text[: scored_limit or None]], {"max_doc_chars": scored_limit}) for text in texts
    )
    assert list(unscored_documents(corpus, [first, third])) == [texts[1][: corpus_limit or None]]
    with pytest.raises(TokextError, match=r"^only_scored_text"):
        list(unscored_documents(corpus, [first, second, third]))

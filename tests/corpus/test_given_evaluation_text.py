"""Documents of `eval_corpus` are left out of all that is learned from `corpus`."""

import pytest

import tokext
from tests.tiny_tokenizers import write_tokenizer
from tokext.artifacts import Documents
from tokext.config.corpus import CorpusConfig
from tokext.decision.facts import tokenizer_notes
from tokext.steps.inputs import count_shard, count_words, sample_running_text
from tokext.steps.support.pinning import fingerprint_corpus

SCORED = "परीक्षा का प्रश्नपत्र"
KEYS = {"language": "hindi", "extend": {}, "holdout": {}}


def pinned(path, **keys):
    return fingerprint_corpus(CorpusConfig.parse({"path": path, **keys}))


@pytest.mark.parametrize(("corpus_limit", "eval_limit"), [(0, 0), (9, 0), (0, 9)])
def test_the_steps_leave_them_out_of_the_counts_and_the_running_text(write, corpus_limit, eval_limit):
    write("corpus/a.txt", f"नदी\n{SCORED}\n")
    source = pinned(write("corpus/b.txt", f"{SCORED}\nनदी\n").parent, max_doc_chars=corpus_limit)
    given = Documents([SCORED[: eval_limit or None], "शहर"], {"max_doc_chars": eval_limit})
    counts, _ = count_words.entrypoint(source, KEYS, [], given)
    assert counts.counts == {"नदी": 2}
    parts = [count_shard.entrypoint(source, KEYS, index, 2, given) for index in range(2)]
    assert count_words.entrypoint(source, KEYS, parts, given)[0] == counts
    assert sample_running_text.entrypoint(source, given, 1000).texts == ["नदी"]
    summary = {"pretokenizer": {"runtime_warning": None}, "corpus_stats": counts.stats}
    [warning] = tokenizer_notes(summary)
    assert warning.startswith("1 of 2 evaluation documents") and "left out" in warning


def test_a_corpus_that_is_all_evaluation_text_is_refused(write):
    source = pinned(write("a.txt", SCORED))
    with pytest.raises(tokext.TokextError, match=r"^only_scored_text"):
        count_words.entrypoint(source, KEYS, [], Documents([SCORED], {}))


def test_extend_leaves_out_a_languages_eval_corpus(write, tmp_path):
    blocks = {"corpus": {"path": write("a.txt", f"नदी\n{SCORED}")}, "eval_corpus": {"path": write("b.txt", SCORED)}}
    keys = {"model_id": write_tokenizer(tmp_path / "base", "gpt2"), "output_dir": tmp_path / "out"}
    result = tokext.extend(tokext.ExtendConfig.parse(keys | {"languages": {"hindi": blocks}}))
    assert result.summary["corpus_stats"]["words"] == 1

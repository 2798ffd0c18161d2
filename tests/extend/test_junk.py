import re

import pytest

import tokext
from tests.extend.helpers import METHODS, backend, run_extend, sample, write_jsonl
from tokext.decision.facts import tokenizer_notes

HINDI = sample("hindi")
FOOTER = "\nसंपादक: झुनझुनवाला घनश्यामदास ghanshyam दूरभाष कुंजी: सर्वाधिकार आरक्षित"
OPTIONS = [*({"method": method} for method in METHODS), {"multiword_fraction": 0.3}]


def with_footer(texts):
    return [text + FOOTER * (at % 5 == 0) for at, text in enumerate(texts)]


def extend_on(base, folder, texts, **keys):
    return run_extend(base, folder, corpus=write_jsonl(folder / "c.jsonl", texts), **{"extension_size": 600, **keys})


def new_texts(result):
    tokenizer, end = backend(result.path), result.summary["final_vocab_size"]
    anchor = tokenizer.token_to_id("a")
    return [tokenizer.decode([anchor, id_])[1:] for id_ in range(end - result.summary["tokens_spliced"], end)]


def reasons_of(result):
    return {entry["token"].strip(): entry["reasons"] for entry in result.summary["tokens_to_review"]}


def test_clean_text_has_nothing_to_review(bases, tmp_path):
    summary = extend_on(bases["specials_first"], tmp_path, HINDI).summary
    assert (summary["tokens_to_review"], summary["warnings"]) == ([], [])


@pytest.mark.parametrize("style", ["specials_first", "metaspace"])
@pytest.mark.parametrize("method", ["add", "expand"])
def test_a_footers_names_are_listed_with_one_warning(bases, tmp_path, caplog, style, method):
    result = extend_on(bases[style], tmp_path, with_footer(HINDI), method=method)
    reasons = reasons_of(result)
    assert reasons["झुनझुनवाला"] == ["repeated_text"]
    assert reasons["ghanshyam"] == ["repeated_text", "outside_language"]
    assert all(token.strip("\ufffd") in FOOTER for token in reasons)
    assert caplog.text.count("before you publish") == 1
    assert sum("ghanshyam" in warning for warning in tokenizer_notes(result.summary)) == 1


@pytest.mark.parametrize("keys", [{}, {"max_token_chars": 12, "multiword_fraction": 0.3}], ids=str)
def test_boilerplate_gives_no_token_beyond_the_cap(bases, tmp_path, keys):
    result = extend_on(bases["specials_first"], tmp_path, [f"{text} {'=-' * 600}" for text in HINDI], **keys)
    assert max(map(len, new_texts(result))) <= keys.get("max_token_chars", 64)
    assert result.summary["tokens_spliced"] == 600
    assert keys or reasons_of(result)["=-" * 32] == ["very_long"]


def test_mojibake_is_listed(bases, tmp_path):
    garbled = [text.encode().decode("cp1252", errors="ignore") for text in HINDI[::5]]
    result = extend_on(bases["specials_first"], tmp_path, HINDI + garbled)
    junk = {text.strip() for text in new_texts(result) if len(re.findall("[\xa1-\xff]", text)) > 1}
    assert len(junk) > 10
    assert len(junk - reasons_of(result).keys()) <= 0.1 * len(junk)


@pytest.mark.parametrize("style", ["specials_last", "metaspace"])
@pytest.mark.parametrize("keys", OPTIONS, ids=str)
def test_no_learned_token_matches_forbid(bases, tmp_path, style, keys):
    forbid = ["[A-Za-z]", "झु", "^ के$", "ा है"]
    result = extend_on(bases[style], tmp_path, with_footer(HINDI), forbid=forbid, **keys)
    assert result.summary["tokens_spliced"] == 600
    assert [text for text in new_texts(result) if re.search("|".join(forbid), text)] == []


def test_a_faulty_expression_is_named(bases, tmp_path):
    with pytest.raises(tokext.TokextError, match=r"forbid.*no regular expression"):
        run_extend(bases["gpt2"], tmp_path, forbid=["("])


def test_unstable_boundaries_reach_the_runs_warnings(bases, tmp_path):
    summary = run_extend(bases["gpt2"], tmp_path, extension_size=600, multiword_fraction=0.3).summary
    share = f"{summary['unstable_boundary_share']:.1%}"
    assert any(share in warning for warning in tokenizer_notes(summary))


def test_a_summary_without_the_field_has_no_warnings():
    assert tokenizer_notes({"pretokenizer": {"runtime_warning": None}, "corpus_stats": {}}) == []

import json
import random
import shutil

import pytest
from transformers import AutoTokenizer

import tokext
from tests.extend.helpers import METHODS, backend, dead_by_the_library, ids_of, run_extend, sample, spec
from tests.extend.test_languages import blocks_of, run_languages
from tests.tiny_tokenizers import STYLES
from tokext.config.pipeline import PipelineConfig

TERMS = ["Pay", "COVID-19", "New York", "New York Times", "Yale", "C++", "U.S.", "5G", "Bác", "भारत सरकार", "के"]
SPECIALS = ["<|tool|>", "[DOC]"]
OPTIONS = [*({"method": method} for method in METHODS), {"multiword_fraction": 0.3}]
PLACES = ("q {}", "भारत में {} लिए", "New {}, so", "(see {})", "q  {}.\nb", "q {}।", "q {}-x")


def assert_one_token_each(encode, decode, terms, places=PLACES):
    for term in terms:
        for text in (place.format(term) for place in places):
            ids = encode(text)
            assert f"q {term}" in [decode([*encode("q"), id_]) for id_ in ids], text
            assert decode(ids) == text


def assert_delivered(folder, terms, specials=(), places=PLACES):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert_one_token_each(
        lambda text: tokenizer.encode(text, add_special_tokens=False), tokenizer.decode, terms, places
    )
    for token in specials:
        assert token in tokenizer.tokenize(f"a{token}b")
        assert token in tokenizer.all_special_tokens
    return tokenizer


def assert_none_longer(base, folder, texts):
    both = zip(texts, ids_of(backend(base), texts), ids_of(backend(folder), texts), strict=True)
    assert [text for text, old, new in both if len(new) > len(old)] == []


def statuses(folder, base):
    return {check.name: check.status for check in tokext.verify(tokext.VerifyConfig(path=folder, base=base)).checks}


@pytest.mark.parametrize(
    "style",
    [style if style in ("gpt2", "metaspace") else pytest.param(style, marks=pytest.mark.slow) for style in STYLES],
)
@pytest.mark.parametrize("keys", OPTIONS, ids=str)
def test_terms_and_special_tokens_are_delivered_within_the_budget(bases, tmp_path, style, keys):
    base = bases[style]
    result = run_extend(base, tmp_path, terms=TERMS, special_tokens=SPECIALS, extension_size=400, **keys)
    assert result.summary["tokens_spliced"] == 400
    assert dead_by_the_library(result) == []
    assert_delivered(result.path, TERMS, SPECIALS).save_pretrained(tmp_path / "saved")
    assert_delivered(tmp_path / "saved", TERMS, SPECIALS)
    if keys.get("method") != "replace":
        assert backend(base).get_vocab().items() <= backend(result.path).get_vocab().items()
    if keys.get("method") != "expand":
        assert_none_longer(base, result.path, [*sample("english"), "a Payment in New Yorkshire, COVID-190 or 5GB"])
    found = statuses(result.path, base)
    assert found["required_tokens"] == "pass"
    assert "fail" not in found.values(), found


def test_terms_work_with_several_languages_and_outlive_a_second_extension(bases, tmp_path):
    first = run_languages(bases["gpt2"], tmp_path / "a", blocks_of(tmp_path), terms=TERMS, extension_size=300)
    assert_delivered(first.path, TERMS)
    keys = {"method": "replace", "multiword_fraction": 0.3, "extension_size": 450}
    second = run_extend(first.path, tmp_path / "b", terms=["New"], **keys)
    assert_delivered(second.path, [*TERMS, "New"], places=PLACES[:2])


def test_plain_terms_leave_the_pattern_alone(bases, tmp_path):
    result = run_extend(bases["specials_first"], tmp_path, terms=["Pay", "Yale"])
    assert spec(result.path)["pre_tokenizer"] == spec(bases["specials_first"])["pre_tokenizer"]


@pytest.mark.parametrize(
    ("keys", "name", "named"),
    [
        ({"terms": ["Pay", "COVID-19"], "pretokenizer": "keep"}, "undeliverable_token", "'COVID-19' can't"),
        ({"terms": ["a</s>b"]}, "undeliverable_token", "a</s>b"),
        ({"terms": ["->"]}, "undeliverable_token", "->"),
        ({"terms": TERMS, "extension_size": 5}, "budget_too_small", "from 5"),
        ({"terms": "Pay"}, "unreadable_file", "Pay"),
        ({"special_tokens": ["he"]}, "undeliverable_token", "'he'"),
        ({"special_tokens": ["«x»"]}, "undeliverable_token", "«x»"),
        ({"special_tokens": ["a <"]}, "undeliverable_token", "'a <'"),
    ],
)
def test_what_cannot_be_delivered_is_refused_by_name(bases, tmp_path, keys, name, named):
    with pytest.raises(tokext.TokextError) as caught:
        run_extend(bases["specials_first"], tmp_path, **keys)
    assert (caught.value.name, named in caught.value.cause + caught.value.remedy) == (name, True)
    assert not (tmp_path / "add").exists()


def test_the_config_carries_the_terms_of_a_file(tmp_path):
    (tmp_path / "terms.txt").write_bytes("\ufeffPay \r\n\r\nNew York\r\n".encode())
    keys = PipelineConfig.parse({"extend": {"terms": tmp_path / "terms.txt"}}).as_configured()
    assert keys["extend"]["terms"] == ["Pay", "New York"]


def test_verify_fails_when_a_term_is_cut_again(bases, tmp_path):
    base = bases["specials_first"]
    folder = shutil.copytree(run_extend(base, tmp_path, terms=["COVID-19"]).path, tmp_path / "lost")
    (folder / "tokenizer.json").write_text(json.dumps(spec(folder) | {"pre_tokenizer": spec(base)["pre_tokenizer"]}))
    assert statuses(folder, base)["required_tokens"] == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3", "tekken", "mistral7b", "smollm2"])
def test_200_terms_on_real_bases(real_base, corpora, tmp_path, name):
    lines = (corpora / "english" / "news.txt").read_text(encoding="utf-8").splitlines()
    words = sorted({word for line in lines for word in line.split() if word.isalpha() and word.istitle()})
    words = random.Random(0).sample(words, 185)
    forms = ("{}", "{}-19", "{} 2000", "{} Pay", "i{}")
    terms = [forms[at % 5].format(word) for at, word in enumerate(words)] + TERMS
    terms += ["Việt Nam", "year-old", "10,000", "Mr."]
    result = run_extend(real_base(name), tmp_path, terms=terms, extension_size=1500)
    tokenizer = assert_delivered(result.path, terms, places=("q {}", "(see {}), so", "q {}.\nb"))
    tokenizer.save_pretrained(tmp_path / "saved")
    assert_delivered(tmp_path / "saved", terms, places=("q {} b",))
    base = AutoTokenizer.from_pretrained(real_base(name))
    if name != "smollm2":  # its loader drops the digit splitter that the result restores
        old, new = (side(lines, add_special_tokens=False)["input_ids"] for side in (base, tokenizer))
        assert [line for line, a, b in zip(lines, old, new, strict=True) if len(b) > len(a)] == []
    assert len(result.summary["terms"]) == 200

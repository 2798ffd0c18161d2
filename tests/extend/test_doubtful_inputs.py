"""Inputs that would give a tokenizer which looks sound and is not. The Burmese and Thai text is model-written."""

import re
import unicodedata

import pytest
from transformers import AutoTokenizer

import tokext
from tests.extend.helpers import backend, ids_of, run_extend, sample, write_jsonl
from tokext.config.extend import ExtendOptions
from tokext.decision.facts import tokenizer_notes

HINDI = sample("hindi")
THAI = ["ฝนตกทั้งคืนจนสะพานปิด ผู้คนจึงต้องนั่งเรือข้ามแม่น้ำ", "วันนี้อากาศดี เด็กนักเรียนไปที่โรงเรียน"] * 5
VIETNAMESE = ["Tiếng Việt là ngôn ngữ của người Việt"] * 3
TURKISH = ["Nehir bütün gece yükseldi ve köprü sabah kapandı, çocuklar kâğıt gemiler yaptı"] * 3
BURMESE = ["ကျေးဇူးတင်ပါတယ် နေကောင်းလား", "ကလေးတွေ ကျောင်းသွားနေကြတယ် ရေသောက်မယ်"] * 3
ZAWGYI = ["ေက်းဇူးတင္ပါတယ္ ေနေကာင္းလား", "ကေလးေတြ ေက်ာင္းသြားေနၾကတယ္ ေရေသာက္မယ္"] * 3


def extend_on(base, folder, texts, **keys):
    return run_extend(base, folder, corpus=write_jsonl(folder / "c.jsonl", texts), **keys)


def tokens_in(folder, texts):
    return sum(map(len, ids_of(backend(folder), texts)))


@pytest.mark.parametrize(
    ("language", "texts", "keys", "named"),
    [
        (None, THAI, {"method": "replace"}, "Thai"),
        ("hindi", THAI, {"method": "replace"}, "Thai"),
        ("hindi", sample("english")[:20], {"method": "replace"}, "Latin"),
        ("vietnamese", TURKISH, {"method": "replace"}, "ü"),
        ("hindi", [*THAI, HINDI[0][:30]], {"target_script_only": True}, "Thai"),
        ("hindi", THAI, {"multiword_fraction": 0.3}, "Thai"),
        (None, THAI, {}, "Thai"),  # this pattern cuts Thai at its marks, and would be left so
        ("english", THAI, {}, "Thai"),
    ],
)
def test_a_wrong_language_is_refused_where_it_shapes_the_result(bases, tmp_path, language, texts, keys, named):
    with pytest.raises(tokext.TokextError, match=f"^language_mismatch.*{named}.*`language`"):
        extend_on(bases["gpt2"], tmp_path, texts, language=language, **keys)
    assert [path.name for path in tmp_path.iterdir()] == ["c.jsonl"]


@pytest.mark.parametrize(
    ("texts", "keys"),
    [
        (THAI, {"pretokenizer": "keep"}),
        (THAI, {"method": "replace", "allow_text": ["other_script"]}),
        ([*HINDI[:10], " ".join(["the river rose all night"] * 500)], {"method": "replace"}),
    ],
    ids=["no harm", "insisted", "mixed with English"],
)
def test_another_script_is_otherwise_a_warning_of_the_run(bases, tmp_path, texts, keys):
    summary = extend_on(bases["gpt2"], tmp_path, texts, **keys).summary
    assert sum("Check `language`" in each for each in tokenizer_notes(summary)) == 1


@pytest.fixture(scope="module")
def knows_hindi(bases, tmp_path_factory):
    return run_extend(bases["specials_first"], tmp_path_factory.mktemp("knows"), extension_size=300).path


@pytest.mark.parametrize("keys", [{}, {"multiword_fraction": 0.2}], ids=str)
def test_replace_that_lengthens_the_text_names_a_budget_that_does_not(knows_hindi, tmp_path, keys):
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small.*longer") as caught:
        run_extend(knows_hindi, tmp_path, method="replace", extension_size=100, **keys)
    assert not (tmp_path / "replace").exists()
    needed = int(re.search(r"extension_size=(\d+)", caught.value.remedy)[1])
    assert 300 <= needed <= 1100
    result = run_extend(knows_hindi, tmp_path, method="replace", extension_size=needed, **keys)
    assert tokens_in(result.path, HINDI) < tokens_in(knows_hindi, HINDI)


def test_replace_that_shortens_only_the_text_it_learned_from_is_refused(knows_hindi, tmp_path):
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small.*no budget.*more text"):
        extend_on(knows_hindi, tmp_path, HINDI[:3], method="replace", extension_size=400)


def test_one_languages_gain_does_not_hide_anothers_loss(knows_hindi, tmp_path):
    thai = {"corpus": write_jsonl(tmp_path / "thai.jsonl", THAI)}
    keys = {"languages": {"hindi": {"corpus": {"path": "sample:hindi"}}, "thai": thai}, "language": None}
    config = {"model_id": knows_hindi, "output_dir": tmp_path, "method": "replace", "extension_size": 250, **keys}
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small.*hindi"):
        tokext.extend(tokext.ExtendConfig.parse(config))


def test_replace_says_so_when_no_budget_would_do(knows_hindi, tmp_path):
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small.*no budget"):
        run_extend(knows_hindi, tmp_path, method="replace", corpus={"path": "sample:hindi", "min_frequency": 200})


@pytest.mark.parametrize(
    ("language", "texts", "name", "allowed"),
    [
        ("vietnamese", [unicodedata.normalize("NFD", text) for text in VIETNAMESE], "decomposed_text", "nfd"),
        ("korean", [unicodedata.normalize("NFD", "강물이 밤새 불었다")] * 3, "decomposed_text", "nfd"),
        ("burmese", ZAWGYI, "zawgyi_text", "zawgyi"),
        ("burmese", BURMESE * 3 + ZAWGYI, "zawgyi_text", "zawgyi"),
    ],
)
def test_text_in_a_form_that_nobody_types_is_refused_unless_allowed(bases, tmp_path, language, texts, name, allowed):
    with pytest.raises(tokext.TokextError, match=rf"^{name}.*allow_text=\[{allowed}\]"):
        extend_on(bases["specials_first"], tmp_path, texts, language=language)
    result = extend_on(bases["specials_first"], tmp_path, texts, language=language, allow_text=[allowed])
    assert tokens_in(result.path, texts) < tokens_in(bases["specials_first"], texts) / 2


@pytest.mark.parametrize(("style", "normalizer"), [("specials_first", "nfc"), ("gpt2", None)])
def test_decomposed_text_that_is_normalized_gives_tokens_for_typed_text(bases, tmp_path, style, normalizer):
    texts = [unicodedata.normalize("NFD", text) for text in VIETNAMESE]
    result = extend_on(bases[style], tmp_path, texts, language="vietnamese", script_normalizer=normalizer)
    assert tokens_in(result.path, VIETNAMESE[:1]) == len(VIETNAMESE[0].split())


@pytest.mark.parametrize(
    ("language", "texts"),
    [
        ("vietnamese", VIETNAMESE),
        ("burmese", BURMESE),
        ("burmese", [text.replace("\u1031", "\u200b\u1031") for text in BURMESE]),  # as some keyboards write it
        ("hindi", [text.replace("ज", "\u095b") for text in HINDI[:20]]),
        ("hindi", [text.replace("ज", "ज\u093c") for text in HINDI[:20]]),
        ("hindi", [*HINDI[:40], ZAWGYI[0]]),
    ],
)
def test_ordinary_text_is_taken(bases, tmp_path, language, texts):
    result = extend_on(bases["specials_first"], tmp_path, texts, language=language, extension_size=10)
    assert result.summary["tokens_spliced"] == 10


@pytest.mark.parametrize(
    ("given", "term"),
    [
        ("\ufeffAadhaar", "Aadhaar"),
        ("\u202aPhonePe \u200e", "PhonePe"),
        ("Pay\u00adtm\u200b", "Paytm"),
        ("\u200dPay\u200ctm\u200d", "Paytm"),
        ("New\u00a0York", "New York"),
        ("Vie\u0323\u0302t", "Việt"),
        *((term, term) for term in ("می\u200cروم", "क्\u200dष", "അവന്\u200d", "\u095bरा", "葛\U000e0100城")),
    ],
)
def test_a_term_is_the_word_that_one_sees(given, term):
    assert ExtendOptions.parse({"terms": [given]}).terms == [term]


def test_terms_of_joined_files_are_one_token_each(bases, tmp_path):
    parts = ["Paytm\r\n", "\r\n", "Aadhaar\r\nPhonePe\u200e\r\n"]
    (tmp_path / "terms.txt").write_bytes(b"".join(part.encode("utf-8-sig") for part in parts))
    result = run_extend(bases["gpt2"], tmp_path, terms=tmp_path / "terms.txt")
    assert tokens_in(result.path, [" Paytm", " Aadhaar", " PhonePe"]) == 3


def test_a_special_token_with_an_invisible_character_is_refused():
    with pytest.raises(tokext.TokextError, match=r"^undeliverable_token.*u200e"):
        ExtendOptions.parse({"special_tokens": ["<|tool|>\u200e"]})


@pytest.mark.parametrize("content", ["word\n" * 100_001, "word " * 2**22], ids=["lines", "bytes"])
def test_a_corpus_is_not_taken_for_terms(tmp_path, content):
    (tmp_path / "terms.txt").write_text(content)
    with pytest.raises(tokext.TokextError, match=r"^too_many_terms"):
        ExtendOptions.parse({"terms": tmp_path / "terms.txt"})


def test_more_terms_than_ids_are_refused_before_any_is_built(bases, tmp_path):
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small.*at least 300 ids"):
        run_extend(bases["gpt2"], tmp_path, terms=[f"term{number}" for number in range(300)])


def test_harmony_is_named_before_the_corpus_is_read_and_in_the_runs_warnings(bases, tmp_path, caplog):
    tokenizer = AutoTokenizer.from_pretrained(bases["specials_last"])
    names = ("return", "constrain", "channel", "start", "end", "message", "call")
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    tokenizer.save_pretrained(tmp_path / "base")
    with pytest.raises(tokext.TokextError, match="empty_corpus"):
        extend_on(tmp_path / "base", tmp_path, [""])
    assert caplog.text.count("openai-harmony") == 1
    summary = run_extend(tmp_path / "base", tmp_path).summary
    assert sum("openai-harmony" in each for each in tokenizer_notes(summary)) == 1

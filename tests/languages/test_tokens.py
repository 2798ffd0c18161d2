import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex
from tokenizers.normalizers import Replace

from tokext.artifacts import ModelRef
from tokext.languages import profiles, resolve_language
from tokext.languages.scripts import completions
from tokext.tokenizer.load import load_tokenizer

VIETNAMESE = {*range(0x1EA0, 0x1F00), 0x1A0, 0x1A1, 0x1AF, 0x1B0, 0x31B}
BLOCKS = ["devanagari", "bengali", "gurmukhi", "gujarati", "oriya", "tamil", "telugu", "kannada", "malayalam"]
RANGES = {name: set(range(0x900 + 0x80 * i, 0x980 + 0x80 * i)) for i, name in enumerate(BLOCKS)} | {
    "arabic": set(range(0x600, 0x700)),
    "thai": set(range(0xE00, 0xE80)),
    "vietnamese": VIETNAMESE,
    "vietnamese_broad": VIETNAMESE | {0x102, 0x103, 0x110, 0x111},
}
WORDS = {
    "amharic": "አማርኛ",
    "arabic": "العربية",
    "armenian": "Հայերեն",
    "assamese": "অসমীয়াৰ",
    "burmese": "မြန်မာဘာသာ",
    "chinese": "汉语漢字一龟",
    "georgian": "ქართულიჰ",
    "greek": "Ελληνικάἀῷ",
    "hebrew": "עִבְרִית",
    "japanese": "日本語あんカタカナー",
    "kazakh": "Қазақша",
    "khmer": "ភាសាខ្មែរ",
    "korean": "가한국어힣",
    "lao": "ພາສາລາວເ",
    "persian": "پارسیگ",
    "sinhala": "සිංහල",
    "thai": "ภาษาไทย",
    "tibetan": "བོདསྐད",
    "turkish": "çğıİöşü",
    "ukrainian": "Українськаґ",
}


@pytest.mark.parametrize("script", RANGES)
def test_residual_characters_are_exactly_the_range(script):
    language = resolve_language(None, remove_script=script)
    candidates = [*range(0x2000), *range(0xA8E0, 0xA900), *range(0xFB50, 0xFF00)]
    assert {point for point in candidates if language.is_residual(chr(point).encode())} == RANGES[script]


def test_residual_needs_a_whole_character():
    hindi = resolve_language("hindi")
    assert hindi.is_residual(b"\xbe \xe0\xa4\x95\xe0")
    assert not hindi.is_residual(b"\xe0\xa4")
    assert not hindi.is_residual(b"\xa4\x95")


def test_residual_counts_on_tekken(real_base):
    bpe = load_tokenizer(ModelRef(real_base("tekken"))).bpe
    tokens = [bpe.token_bytes(id_) for id_ in range(len(bpe))]
    expected = {"hindi": 1569, "vietnamese": 761, "malayalam": 406}
    assert {name: sum(map(resolve_language(name).is_residual, tokens)) for name in expected} == expected


def test_ascii_belongs_only_to_plain_latin_languages():
    for language in [*map(resolve_language, profiles()), resolve_language("swahili", "none", "latin")]:
        assert not language.is_residual(bytes(range(128))), language.name
        assert language.owns(bytes(range(128))) == (language.remove_script == "ascii"), language.name


@pytest.mark.parametrize(
    ("name", "owned", "not_owned"),
    [
        ("hindi", ["क", " के।", "ा", "aक"], ["।", "१", " ॥", "\u200d", "ক", "é", ""]),
        ("hindi", [b"\xe0\xa4", b" \xe0\xa5", b"\xbe\xe0\xa4"], [b"\xe0", b"\xe0\xa6", b"\xa4\x95", b"\xe0\xa4 "]),
        ("vietnamese", ["à", " không", "Đ", "ệ", b"\xe1\xbb"], ["ü", "ñ", " nam", b"\xc3", b"\xe1", b"\xe1\xba"]),
        ("yoruba", ["ṣ", "\u0301", "à"], ["ả", b"\xcc"]),
        ("ukrainian", [b"\xd0", b" \xd1"], [b"\xd4", b"\xce", "№"]),
        ("chinese", [b"\xe5", b"\xe4\xb8", b"\xf0\xa0"], ["。", "あ", b"\xe3", b"\xe2\xbc", b"\xf0", b"\xf0\x9f"]),
        ("korean", [b"\xeb", b"\xed"], ["漢", b"\xea", b"\xed\xa0", b"\xff"]),
    ],
)
def test_owns(name, owned, not_owned):
    language = resolve_language(name)
    tokens = [*owned, *not_owned]
    assert [token for token in tokens if language.owns(token.encode() if isinstance(token, str) else token)] == owned


@pytest.mark.parametrize("name", WORDS)
def test_common_letters_can_be_built_from_bytes(name):
    language = resolve_language(name)
    for letter in WORDS[name]:
        steps = [letter.encode()[:end] for end in range(2, len(letter.encode()) + 1)]
        assert all(map(language.owns, steps)), letter


def test_every_vietnamese_vowel_is_owned():
    vowels = [
        unicodedata.normalize("NFC", v + tone) for v in "aăâeêioôơuưy" for tone in "\u0300\u0301\u0303\u0309\u0323"
    ]
    for script in ("vietnamese", "vietnamese_broad"):
        language = resolve_language("vietnamese", remove_script=script)
        assert all(language.owns(v.encode()) and language.owns(v.upper().encode()) for v in [*vowels, *"ăâêôơưđ"])


def test_the_alphabet_follows_an_explicit_script():
    language = resolve_language("hindi", remove_script="thai,vietnamese")
    assert [language.owns(letter.encode()) for letter in "कกô"] == [False, True, True]
    assert not language.uses_spaces


@given(st.characters(min_codepoint=0x80, codec="utf-8"), st.integers(1, 3))
def test_completions_are_the_code_points_with_that_prefix(char, length):
    prefix = char.encode()[:-1][:length]
    points = completions(prefix)
    assert ord(char) in points
    edges = [point for point in (points[0] - 1, points[0], points[-1], points[-1] + 1) if point <= 0x10FFFF]
    for point in edges:
        assert chr(point).encode(errors="surrogatepass").startswith(prefix) == (point in points)


@given(st.binary(max_size=6))
def test_any_bytes_are_judged(token):
    letters = [char for char in token.decode(errors="replace") if unicodedata.category(char)[0] in "LM"]
    expected = any("\u0900" <= char <= "\u097f" for char in letters) or token.endswith((b"\xe0\xa4", b"\xe0\xa5"))
    assert resolve_language("hindi").owns(token) == expected


def test_marks_class_of_hindi_is_the_marks_of_the_block():
    everything = "".join(map(chr, range(0x3000)))
    expected = [chr(point) for point in range(0x900, 0x980) if unicodedata.category(chr(point))[0] == "M"]
    assert re.findall(f"[{resolve_language('hindi').marks_class}]", everything) == expected


def test_marks_classes_mean_the_same_to_python_and_oniguruma():
    everything = "".join(map(chr, range(0x3100)))
    for marks in {resolve_language(name).marks_class for name in profiles()} - {""}:
        assert Replace(Regex(f"[{marks}]"), "").normalize_str(everything) == re.sub(f"[{marks}]", "", everything)
        # Python's own tables are older than those of `regex`, so they call new marks unassigned.
        assert {unicodedata.category(mark) for mark in re.findall(f"[{marks}]", everything)} <= {"Mn", "Mc", "Me", "Cn"}


def test_latin_languages_have_marks_only_where_nfc_leaves_them():
    assert resolve_language("vietnamese").marks_class == resolve_language("turkish").marks_class == ""
    word = unicodedata.normalize("NFC", "e\u0323\u0300ko\u0323\u0301")
    assert re.findall(f"[{resolve_language('yoruba').marks_class}]", word) == ["\u0300", "\u0301"]

from collections import Counter

import pytest

from tokext.languages import lacks_spaces, profiles, resolve_language
from tokext.languages.census import Census, sample_words

ENGLISH = "The river rose all night, and by morning the bridge was closed."
HINDI = "नदी रात भर चढ़ती रही और सुबह पुल बंद हो गया।"
THAI = "ฝนตกทั้งคืนจนสะพานปิด"


def warning(language, counts):
    words = sample_words(Counter(counts.split()) if isinstance(counts, str) else counts)
    return Census(resolve_language(language), words).warning() or ""


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("hindi", f"{HINDI} GPS 2024 1234567890 1234567890 1234567890"),
        ("vietnamese", "Con sông dâng cao trong đêm nay"),
        ("turkish", "Nehir bütün gece yükseldi"),
        ("japanese", "スーパーで水を買った"),
        ("hindi", "123 ..."),
        ("hindi", ""),
    ],
)
def test_native_text_draws_no_warning(language, text):
    assert warning(language, text) == ""


@pytest.mark.parametrize(
    ("language", "text", "script"),
    [
        ("hindi", ENGLISH, "Latin"),
        (None, THAI, "Thai"),
        ("vietnamese", HINDI, "Devanagari"),
        ("korean", "河水涨了一夜", "Han"),
        ("bengali", "ᱥᱟᱱᱛᱟᱲᱤ", "Ol Chiki"),
    ],
)
def test_foreign_text_is_named(language, text, script):
    assert f"100% of its letters are {script}." in warning(language, text)


def test_words_weigh_as_often_as_they_occur():
    rare = {f"word{number}": 1 for number in range(100_000)}
    assert warning("hindi", rare | {"भारत": 150_000}) == ""
    assert "80% of its letters are Latin" in warning("hindi", rare | {"भारत": 25_000})


@pytest.mark.parametrize("name", ["hindi", "malayalam", "marathi", "thai", "ukrainian", "vietnamese"])
def test_real_news(corpora, name):
    text = (corpora / name / "news.txt").read_text(encoding="utf-8")[:30_000]
    assert warning(name, text) == ""
    assert warning("greek", text) != ""
    assert lacks_spaces(text) == (name == "thai")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{THAI} GPS 2024", True),
        ("河水涨了一夜。", True),
        ("བོད་སྐད", True),
        ("강물이 밤새 불었다", False),
        (f"{ENGLISH} 河水", False),
        (HINDI, False),
        ("", False),
    ],
)
def test_lacks_spaces(text, expected):
    assert lacks_spaces(text) == expected


def test_languages_without_spaces():
    unspaced = [name for name in profiles() if not resolve_language(name).uses_spaces]
    assert unspaced == ["burmese", "chinese", "dzongkha", "japanese", "khmer", "lao", "thai", "tibetan"]

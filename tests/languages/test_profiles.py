import pickle
import subprocess
import sys
import unicodedata
from importlib.resources import files

import pytest

from tokext.errors import TokextError
from tokext.languages import profiles, resolve_language

MURIL, XLMR = "google/muril-base-cased", "FacebookAI/xlm-roberta-base"


@pytest.mark.parametrize(
    "expected",
    [
        ("hindi", "devanagari", "devanagari", "hi", MURIL),
        ("marathi", "devanagari", "devanagari", "mr", MURIL),
        ("nepali", "devanagari", "devanagari", "ne", MURIL),
        ("sanskrit", "devanagari", "devanagari", "sa", MURIL),
        ("bengali", "none", "bengali", "bn", MURIL),
        ("punjabi", "none", "gurmukhi", "pa", MURIL),
        ("gujarati", "none", "gujarati", "gu", MURIL),
        ("odia", "none", "oriya", "or", MURIL),
        ("tamil", "none", "tamil", "ta", MURIL),
        ("telugu", "none", "telugu", "te", MURIL),
        ("kannada", "none", "kannada", "kn", MURIL),
        ("malayalam", "none", "malayalam", "ml", MURIL),
        ("urdu", "none", "arabic", "ur", MURIL),
        ("vietnamese", "none", "vietnamese", "vi", XLMR),
        ("lao", "none", "lao", None, XLMR),
    ],
    ids=lambda expected: expected[0],
)
def test_profile_values(expected):
    profile = profiles()[expected[0]]
    assert (profile.name, profile.script_normalizer, profile.remove_script, profile.fasttext, profile.encoder) == (
        expected
    )


def test_every_profile_resolves_by_each_spelling_in_any_case():
    assert len(profiles()) >= 50
    for name, profile in profiles().items():
        assert profile.script_normalizer != "nfkc"
        assert any(len(code) == 3 for code in profile.codes)
        assert {resolve_language(spelling.upper()).name for spelling in profile.spellings} == {name}


@pytest.mark.parametrize(
    ("given", "name"),
    [(" Hindi ", "hindi"), ("MAL", "malayalam"), ("uk", "ukrainian"), ("Central Kurdish", "sorani"), ("Oriya", "odia")],
)
def test_spellings(given, name):
    assert resolve_language(given).name == name


def test_summary_of_a_profile_with_an_override():
    assert resolve_language("HI", remove_script="Devanagari, bengali,devanagari").summary_fields() == {
        "language": "hi",
        "language_source": "config",
        "script_normalizer": "devanagari",
        "remove_script": "devanagari,bengali",
        "target_script": "devanagari,bengali",
        "language_overrides": {"script_normalizer": False, "remove_script": True},
        "language_profile_defaults": {
            "script_normalizer": "devanagari",
            "remove_script": "devanagari",
            "fasttext": "hi",
            "encoder": MURIL,
        },
    }


def test_no_language_means_devanagari():
    language = resolve_language(None)
    assert (language.name, language.profile) == ("devanagari", None)
    assert language.summary_fields() == {
        "language": None,
        "language_source": "legacy-devanagari-default",
        "script_normalizer": "devanagari",
        "remove_script": "devanagari",
        "target_script": "devanagari",
        "language_overrides": {"script_normalizer": False, "remove_script": False},
        "language_profile_defaults": None,
    }


def test_an_unknown_language_runs_with_both_overrides():
    language = resolve_language("Cherokee", "NFC", "cherokee")
    assert (language.name, language.profile, language.script_normalizer) == ("cherokee", None, "nfc")
    assert language.is_residual("ᏣᎳᎩ".encode())


@pytest.mark.parametrize(
    ("arguments", "name", "says"),
    [
        (("hindhi",), "unknown_language", "Did you mean `hindi`?"),
        (("pt-BR",), "unknown_language", "Did you mean `portuguese`?"),
        (("cherokee", "none"), "unknown_language", "set both"),
        (("cherokee", None, "cherokee"), "unknown_language", "set both"),
        (("", "none", "thai"), "unknown_language", "no profile"),
        (("hindi", "nfd"), "unknown_normalizer", "none, nfc, nfkc, devanagari"),
        (("hindi", None, "thai,devnagari"), "unknown_script", "Did you mean `devanagari`?"),
        (("hindi", None, "punjabi"), "unknown_script", "its script is `gurmukhi`"),
        (("hindi", None, "common"), "unknown_script", "`common`"),
        (("hindi", None, "thai}"), "unknown_script", "`thai}`"),
        (("hindi", None, ""), "unknown_script", "not a script"),
    ],
)
def test_refusals(arguments, name, says):
    with pytest.raises(TokextError) as caught:
        resolve_language(*arguments)
    assert caught.value.name == name
    assert says in str(caught.value)


@pytest.mark.parametrize(
    ("normalizer", "text", "expected"),
    [
        ("none", "\ufeffe\u0301 \u0958", "\ufeffe\u0301 \u0958"),
        ("nfc", "\ufeffe\u0301 \u0e33", "\ufeff\u00e9 \u0e33"),
        ("nfkc", "\u0e33 ²", "\u0e4d\u0e32 2"),
        ("devanagari", "\ufeffभा\u00adर\u200bत\u200e \u0958 ²\n", "\0भा\0र\0त\0 \u0958 ²\n"),
        ("devanagari", "क्\u200dष क्\u200cष", "क्\u200dष क्\u200cष"),
    ],
)
def test_normalizers(normalizer, text, expected):
    assert resolve_language("hindi", normalizer).normalize(text) == expected


def test_a_used_language_can_go_to_another_process():
    language = resolve_language("hindi")
    assert language.owns("क".encode())
    copy = pickle.loads(pickle.dumps(language))
    assert {copy} == {language}
    assert copy.owns("क".encode())


def test_importing_loads_nothing_heavy():
    code = "import sys, tokext.languages; sys.exit(bool({'torch', 'transformers', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=files("tokext").parent)


@pytest.mark.parametrize(("name", "at_least"), [("hindi", 120), ("english", 40)])
def test_samples_are_distinct_paragraphs_in_nfc(name, at_least):
    lines = (files("tokext") / "samples" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    assert len(set(lines)) == len(lines) >= at_least
    assert all(unicodedata.is_normalized("NFC", line) and len(line) > 150 for line in lines)

import re
from pathlib import Path

import pytest

from tokext.errors import TokextError
from tokext.languages import profiles, resolve_language


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    path = tmp_path / "my languages.toml"
    monkeypatch.setenv("TOKEXT_LANGUAGES", str(path))
    return path


def test_the_example_in_the_docs(user_file):
    page = (Path(__file__).parents[2] / "docs" / "languages.md").read_text(encoding="utf-8")
    user_file.write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8-sig", newline="\r\n")
    assert resolve_language("CHR").is_residual("Ꮳ".encode())
    wolof = resolve_language("wo")
    assert [(wolof.is_residual(c.encode()), wolof.owns(c.encode())) for c in "ŋëü"] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    bengali = profiles()["bengali"]
    assert (bengali.script_normalizer, bengali.fasttext, bengali.codes) == ("nfc", "bn", ("bn", "ben"))


def test_edits_are_seen_and_leave_the_built_in_profiles_alone(user_file, monkeypatch):
    user_file.write_text('[languages.Hindi]\nfasttext = "mr"')
    assert profiles()["hindi"].fasttext == "mr"
    user_file.write_text('[languages.hindi]\nfasttext = ""')
    assert profiles()["hindi"].fasttext is None
    monkeypatch.delenv("TOKEXT_LANGUAGES")
    assert profiles()["hindi"].fasttext == "hi"


def test_a_unicode_script_can_be_widened(user_file):
    user_file.write_text('[scripts.cyrillic]\nalso = "\\u0301"')
    russian = resolve_language("russian")
    assert russian.is_residual("я".encode())
    assert "\u0301" in russian.marks_class


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"\n[languages.x", "Expected ']'"),
        (b"# \xe9", "not UTF-8"),
        (b'[wolof]\nremove_script = "latin"', "under [languages.NAME]"),
        (b'[languages]\nwolof = "latin"', "`languages.wolof`: Input should be a valid dictionary"),
        (b'[languages.x]\nremove_scrpt = "thai"', "`languages.x.remove_scrpt`: Extra inputs are not permitted"),
        (b'[languages.x]\ncodes = ["xx"]', "no `remove_script`"),
        (b'[languages.x]\nremove_script = "thia"', "[languages.x]: `thia` is not a script"),
        (b'[languages.hindi]\nscript_normalizer = "nfd"', "`nfd` is not a normalizer"),
        (b'[languages.hindi]\ncodes = "hi"', "`languages.hindi.codes`: Input should be"),
        (b"[languages.hindi]\ncodes = [1]", "`languages.hindi.codes.0`: Input should be a valid string"),
        (b'[languages.hindi]\nencoder = ""', "`languages.hindi.encoder`: String should have at least 1"),
        (b'[languages."a/b"]\nremove_script = "thai"', "can't be a name"),
        (b'[languages.x]\nremove_script = "thai"\ncodes = ["TH"]', "`th` names both thai and x"),
        (b'[scripts.x]\nalso = "\\u00E9"', "no `characters`"),
        (b'[scripts.x]\ncharacters = "e\\u0301"', "ASCII character 'e'"),
        (b'[scripts.x]\ncharacters = "\\u0E7F-\\u0E00"', "runs backwards"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(user_file, content, says):
    user_file.write_bytes(content)
    with pytest.raises(TokextError) as caught:
        profiles()
    assert caught.value.name == "invalid_languages_file"
    assert str(user_file) in caught.value.cause
    assert says in str(caught.value)


def test_a_missing_file_is_an_error(user_file):
    with pytest.raises(TokextError, match=r"missing_languages_file.*my languages\.toml"):
        resolve_language("hindi")


def test_an_unknown_users_home_is_a_missing_file(monkeypatch):
    monkeypatch.setenv("TOKEXT_LANGUAGES", "~no-such-user/x.toml")
    with pytest.raises(TokextError, match=r"^missing_languages_file"):
        profiles()

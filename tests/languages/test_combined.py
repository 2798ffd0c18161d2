import pytest

from tokext.errors import TokextError
from tokext.languages import combine, resolve_language

HINDI, THAI, SWAHILI = map(resolve_language, ("hindi", "thai", "swahili"))


def test_one_language_is_itself():
    assert combine([HINDI]) is HINDI


def test_a_union_comes_back_from_its_summary():
    union = combine([HINDI, resolve_language("marathi"), SWAHILI, THAI])
    fields = union.summary_fields()
    assert (fields["language"], fields["remove_script"]) == ("hindi", "devanagari,ascii,thai")
    again = resolve_language(fields["language"], fields["script_normalizer"], fields["remove_script"])
    tokens = [text.encode() for text in ("क", "ก", "na", "я")]
    for language in (union, again):
        assert list(map(language.is_residual, tokens)) == [True, True, False, False]
        assert list(map(language.owns, tokens)) == [True, True, True, False]
    assert union.normalize("ก\u200bก") == "ก\u200bก"


@pytest.mark.parametrize("name", ["english", "swahili", "indonesian", "tagalog", "somali"])
def test_a_plain_latin_language_has_no_residual_tokens_and_refuses_replace(name):
    language = resolve_language(name)
    assert not language.is_residual("habari é".encode())
    language.check_options("add", False)
    with pytest.raises(TokextError, match=f"needs_own_script.*{name}.*`replace`"):
        language.check_options("replace", False)


def test_one_plain_language_of_several_rules_out_target_script_only_but_not_replace():
    combine([HINDI, SWAHILI]).check_options("replace", False)
    combine([HINDI, THAI]).check_options("replace", True)
    with pytest.raises(TokextError, match=r"needs_own_script.*swahili.*`target_script_only`"):
        combine([HINDI, SWAHILI]).check_options("add", True)

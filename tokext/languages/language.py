"""A language as a run sees it: a profile with the config's overrides applied."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import regex

from tokext.errors import TokextError, did_you_mean
from tokext.languages.catalogue import USER_FILE_VARIABLE, Catalogue, Profile, load_catalogue
from tokext.languages.normalizers import NORMALIZERS, normalizer_name
from tokext.languages.scripts import LETTER, Script, as_ranges, completions, lacks_spaces, letters_in, pattern

_LEGACY_DEFAULT = "devanagari"
# The shares of a corpus's letters that show a script to be in use, and that names and quotations don't reach.
_USED_SHARE, _MAIN_SHARE = 0.005, 0.1


@dataclass(frozen=True)
class Language:
    """A language's scripts and normalizer, with tests of which tokens are its own. `resolve_language` builds one."""

    name: str
    profile: Profile | None
    configured_name: str | None
    script_normalizer: str
    scripts: tuple[Script, ...]
    """Those that tokens are learned for."""
    removed_scripts: tuple[Script, ...]
    """Those whose tokens `replace` removes. They are the same until `written_in` has seen the corpus."""
    overrides_normalizer: bool
    overrides_script: bool
    members: tuple["Language", ...] = ()
    """The languages that `combine` made it from."""

    @property
    def has_own_script(self) -> bool:
        """Whether some character tells its text from English. Swahili, written in ASCII letters, has none."""
        return any(script.characters for script in self.scripts)

    @property
    def target_script(self) -> str:
        """The names of `scripts`, joined by commas."""
        return ",".join(script.name for script in self.scripts)

    @property
    def remove_script(self) -> str:
        """The names of `removed_scripts`, joined by commas."""
        return ",".join(script.name for script in self.removed_scripts)

    @property
    def encoder(self) -> str:
        """The Hub id of an encoder model that knows the language."""
        return (self.profile or Profile).encoder

    @cached_property
    def uses_spaces(self) -> bool:
        """Whether spaces separate words, judged by the first script: Korean as `hangul,han` has them."""
        return not lacks_spaces(letters_in(self.scripts[0].alphabet))

    @cached_property
    def marks_class(self) -> str:
        """The language's combining marks, as the body of a character class. Empty if it has none."""
        letters = "".join(letters_in(script.alphabet) for script in self.scripts if script.repair_marks)
        return as_ranges("".join(pattern(r"\p{M}").findall(letters)))

    @cached_property
    def letters_class(self) -> str:
        """The alphabet's letters and marks, as the body of a character class. Only `ascii` has ASCII ones."""
        return as_ranges("".join(self._letter.findall(letters_in(self._alphabet))))

    def normalize(self, text: str) -> str:
        """`text` after the language's normalizer."""
        return NORMALIZERS[self.script_normalizer](text)

    def is_residual(self, token: bytes) -> bool:
        """Whether the token holds a whole character of the target script."""
        return self._residual.search(token.decode(errors="ignore")) is not None

    def is_removed(self, token: bytes) -> bool:
        """Whether `replace` removes the token: it holds a whole character of `remove_script`."""
        return self._removed.search(token.decode(errors="ignore")) is not None

    def written_in(self, characters: Mapping[str, int]) -> "Language":
        """The language of a corpus with these counts of characters.

        `remove_script` may name the corpus's script, or others that are only to make room. So the target is each of
        the profile's scripts that the corpus uses, and each of `remove_script` that much of it is in.
        """
        if not self.overrides_script:
            return self
        usual: tuple[Script, ...] = ()
        if self.profile or self.configured_name is None:
            usual = resolve_language(self.configured_name).scripts

        def letters(alphabet: str) -> int:
            is_letter = pattern(f"[[{alphabet}]&&{LETTER}]").match
            return sum(count for character, count in characters.items() if is_letter(character))

        def used(scripts: Sequence[Script], share: float) -> list[Script]:
            # Any corpus has some ASCII.
            least = {each: share if each.characters else _MAIN_SHARE for each in scripts}
            return [each for each in scripts if letters(each.alphabet) > least[each] * letters(LETTER)]

        targets = used(self.scripts, _MAIN_SHARE) + used(usual, _USED_SHARE) or used(self.scripts, _USED_SHARE)
        return replace(self, scripts=tuple(dict.fromkeys(targets or self.scripts)))

    def owns(self, token: bytes) -> bool:
        """Whether the token holds a letter of `letters_class`, or ends in the certain start of one."""
        text, consumed = codecs.utf_8_decode(token, "ignore", False)
        if self._letter.search(text):
            return True
        return consumed < len(token) and _only_starts(self._alphabet, token[consumed:])

    def check_options(self, method: str, target_script_only: bool) -> None:
        """Raise `needs_own_script` for options of `extend` that tell the language's tokens by their characters."""
        plain = next((each for each in self.members or (self,) if not each.has_own_script), None)
        if plain and method == "replace" and not any(script.characters for script in self.removed_scripts):
            cause, remedy = "`replace` has no tokens of its own to remove", "Use `method=add`."
        elif plain and target_script_only:
            cause = "`target_script_only` can't tell its tokens from English ones"
            remedy = "Leave it off, and watch `retention` in the summary."
        else:
            return
        raise TokextError("needs_own_script", f"{plain.name} is written in ASCII letters, so {cause}", remedy)

    def summary_fields(self) -> dict[str, Any]:
        """The language's fields of `summary.json`."""
        keys = ("script_normalizer", "remove_script", "fasttext", "encoder")
        return {
            "language": self.configured_name,
            "language_source": "legacy-devanagari-default" if self.configured_name is None else "config",
            "script_normalizer": self.script_normalizer,
            "remove_script": self.remove_script,
            "target_script": self.target_script,
            "language_overrides": {
                "script_normalizer": self.overrides_normalizer,
                "remove_script": self.overrides_script,
            },
            "language_profile_defaults": {key: getattr(self.profile, key) for key in keys} if self.profile else None,
        }

    @cached_property
    def _alphabet(self) -> str:
        return "".join(script.alphabet for script in self.scripts)

    @cached_property
    def _letter(self) -> regex.Pattern[str]:
        return pattern(f"[[{self._alphabet}]&&{LETTER}]")

    @cached_property
    def _residual(self) -> regex.Pattern[str]:
        return _any_character(self.scripts)

    @cached_property
    def _removed(self) -> regex.Pattern[str]:
        return _any_character(self.removed_scripts)


def _any_character(scripts: Sequence[Script]) -> regex.Pattern[str]:
    characters = "".join(script.characters for script in scripts)
    return pattern(f"[{characters}]" if characters else "(?!)")


@cache
def _only_starts(alphabet: str, prefix: bytes) -> bool:
    """Whether every assigned character that starts with `prefix` is in the alphabet, and some are letters."""
    characters = "".join(map(chr, completions(prefix)))
    if pattern(rf"[^{alphabet}\p{{Unassigned}}\p{{Surrogate}}]").search(characters):
        return False
    return pattern(LETTER).search(characters) is not None


def resolve_language(
    language: str | None, script_normalizer: str | None = None, remove_script: str | None = None
) -> Language:
    """The language for a name or ISO 639 code. The other two arguments, when set, beat its profile."""
    catalogue = load_catalogue()
    configured = None if language is None else language.strip().lower()
    profile = None if configured is None else catalogue.find_profile(configured)
    if configured is not None and profile is None and (not configured or None in (script_normalizer, remove_script)):
        raise _unknown_language(configured, catalogue)
    defaults = profile or Profile(configured or _LEGACY_DEFAULT, _LEGACY_DEFAULT, script_normalizer=_LEGACY_DEFAULT)
    scripts = catalogue.find_scripts(defaults.remove_script if remove_script is None else remove_script)
    return Language(
        name=defaults.name,
        profile=profile,
        configured_name=configured,
        script_normalizer=normalizer_name(
            defaults.script_normalizer if script_normalizer is None else script_normalizer
        ),
        scripts=scripts,
        removed_scripts=scripts,
        overrides_normalizer=script_normalizer is not None,
        overrides_script=remove_script is not None,
    )


def combine(languages: Sequence[Language]) -> Language:
    """The union of `languages`: all their scripts, with the first one's profile and the normalizer that they share.

    Its summary names the first language and every script, from which `resolve_language` gives the same union.
    """
    first = languages[0]
    if len(languages) == 1:
        return first
    shares_normalizer = all(each.script_normalizer == first.script_normalizer for each in languages)
    return replace(
        first,
        name="-".join(each.name for each in languages),
        script_normalizer=first.script_normalizer if shares_normalizer else "none",
        scripts=tuple(dict.fromkeys(script for each in languages for script in each.scripts)),
        removed_scripts=tuple(dict.fromkeys(script for each in languages for script in each.removed_scripts)),
        members=tuple(languages),
    )


def _unknown_language(name: str, catalogue: Catalogue) -> TokextError:
    # A tag such as pt-BR or hin_Deva starts with a code. Other codes are too short for a near miss to mean much.
    tagged = catalogue.find_profile(regex.split("[-_]", name)[0])
    names = [name for profile in catalogue.profiles.values() for name in (profile.name, *profile.aliases)]
    return TokextError(
        "unknown_language",
        f"there is no profile for `{name}`",
        f"{did_you_mean(tagged.name if tagged else name, names)}Choose one from `tokext languages`, set both "
        f"`script_normalizer` and `remove_script`, or add a profile in a file named by {USER_FILE_VARIABLE}.",
    )

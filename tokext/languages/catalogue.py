"""The profiles and scripts of `languages.toml`, with the user's own file laid over them."""

import os
import re
import tomllib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StrictBool, ValidationError

from tokext.errors import TokextError, did_you_mean
from tokext.languages.normalizers import normalizer_name
from tokext.languages.scripts import ASCII, Script, unicode_script
from tokext.storage.paths import expand_home

USER_FILE_VARIABLE = "TOKEXT_LANGUAGES"
_BUILT_IN = Path(__file__).with_name("languages.toml")


@dataclass(frozen=True)
class Profile:
    """A language's names and its default script, normalizer and auxiliary models."""

    name: str
    remove_script: str
    codes: tuple[str, ...] = ()
    """ISO 639-1, where there is one, then ISO 639-3."""
    aliases: tuple[str, ...] = ()
    script_normalizer: str = "none"
    fasttext: str | None = None
    encoder: str = "FacebookAI/xlm-roberta-base"

    @property
    def spellings(self) -> tuple[str, ...]:
        """Every value of `language` that selects the profile."""
        return (self.name, *self.aliases, *self.codes)


@dataclass(frozen=True)
class Catalogue:
    """The known profiles and scripts, by name."""

    profiles: dict[str, Profile]
    scripts: dict[str, Script]
    """Only those that a file defines. Unicode supplies the rest."""

    def find_profile(self, given: str) -> Profile | None:
        """The profile with this name, alias or code, in any case."""
        return next((profile for profile in self.profiles.values() if _fold(given) in profile.spellings), None)

    def find_scripts(self, comma_list: str) -> tuple[Script, ...]:
        """The scripts that a value of `remove_script` names."""
        names = [_fold(name) for name in comma_list.split(",") if name.strip()] or [comma_list]
        return tuple(map(self._find_script, dict.fromkeys(names)))

    def _find_script(self, name: str) -> Script:
        script = self.scripts.get(name) or unicode_script(name)
        if script:
            return script
        profile = self.find_profile(name)
        if profile:
            hint = f"That is a language; its script is `{profile.remove_script}`. "
        else:
            in_use = {script for profile in self.profiles.values() for script in profile.remove_script.split(",")}
            hint = did_you_mean(name, {*self.scripts, *in_use, "latin"})
        raise TokextError(
            "unknown_script",
            f"`{name}` is not a script",
            f"{hint}Set `remove_script` to the names of Unicode scripts, or of scripts that `tokext languages` lists.",
        )


def profiles() -> dict[str, Profile]:
    """Every profile, by name."""
    return dict(sorted(load_catalogue().profiles.items()))


def load_catalogue() -> Catalogue:
    """The built-in catalogue, with the entries of the file that `TOKEXT_LANGUAGES` names."""
    path = os.environ.get(USER_FILE_VARIABLE)
    try:
        return _catalogue(path, expand_home(path).read_text(encoding="utf-8-sig")) if path else _catalogue(None, "")
    except UnicodeDecodeError:
        raise _invalid(f"{path}: not UTF-8", "Save it as UTF-8.") from None
    except OSError as error:
        remedy = f"Point {USER_FILE_VARIABLE} at a TOML file, or unset it."
        raise TokextError("missing_languages_file", f"can't read {path}: {error.strerror}", remedy) from None


@lru_cache(maxsize=8)
def _catalogue(path: str | None, text: str) -> Catalogue:
    """Cached by the file's text, so that a long-lived process sees edits."""
    if path is None:
        return _lay_over(Catalogue({}, {ASCII.name: ASCII}), str(_BUILT_IN), _BUILT_IN.read_text(encoding="utf-8"))
    return _lay_over(_catalogue(None, ""), path, text)


def _class_body(given: str) -> str:
    items = re.findall(r"([^ ])(?:-([^ ]))?", given)
    for first, last in items:
        ascii_ = [char for char in first + last if char.isascii()]
        if ascii_:
            raise ValueError(
                f"the ASCII character {ascii_[0]!r} belongs to every language; give accented letters in composed form"
            )
        if last and last < first:
            raise ValueError(f"the range {first}-{last} runs backwards")
    return "".join(f"{first}-{last}" if last else first for first, last in items)


def _name(given: str) -> str:
    # Names end up in comma lists, folder names and registered models' names.
    if not re.fullmatch(r"\w+", _fold(given)):
        raise ValueError(f"`{given}` can't be a name; use letters, digits and underscores")
    return _fold(given)


_Name = Annotated[str, AfterValidator(_name)]
_ClassBody = Annotated[str, AfterValidator(_class_body)]


class _ScriptEntry(BaseModel, extra="forbid"):
    characters: _ClassBody = ""
    also: _ClassBody = ""
    repair_marks: StrictBool = True


class _LanguageEntry(BaseModel, extra="forbid"):
    remove_script: str = ""
    codes: tuple[_Name, ...] = ()
    aliases: tuple[_Name, ...] = ()
    script_normalizer: str = ""
    fasttext: str = ""
    encoder: str = Field("", min_length=1)


class _File(BaseModel, extra="forbid"):
    scripts: dict[_Name, _ScriptEntry] = {}
    languages: dict[_Name, _LanguageEntry] = {}


_LAYOUT = (
    f"Keys under [languages.NAME]: {', '.join(_LanguageEntry.model_fields)}. "
    f"Under [scripts.NAME]: {', '.join(_ScriptEntry.model_fields)}."
)


def _lay_over(base: Catalogue, path: str, text: str) -> Catalogue:
    """`base` with a file's entries. An entry changes only the keys that it sets."""
    try:
        file = _File.model_validate(tomllib.loads(text)).model_dump(exclude_unset=True)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise _invalid(f"{path}, `{where}`: {fault['msg'].removeprefix('Value error, ')}", _LAYOUT) from None
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{path}: {error}", "Mend the TOML there.") from None
    catalogue = Catalogue(dict(base.profiles), dict(base.scripts))
    for name, entry in file.get("scripts", {}).items():
        catalogue.scripts[name] = replace(base.scripts.get(name) or unicode_script(name) or Script(name, ""), **entry)
        if not catalogue.scripts[name].characters:
            raise _invalid(f"{path}, [scripts.{name}]: no `characters` are given", "List those that `replace` prunes.")
    for name, entry in file.get("languages", {}).items():
        try:
            catalogue.profiles[name] = _profile(catalogue, name, entry)
        except TokextError as error:
            raise _invalid(f"{path}, [languages.{name}]: {error.cause}", error.remedy) from None
    _check_spellings(catalogue, path)
    return catalogue


def _invalid(cause: str, remedy: str) -> TokextError:
    return TokextError("invalid_languages_file", cause, remedy)


def _profile(catalogue: Catalogue, name: str, entry: dict[str, Any]) -> Profile:
    profile = replace(catalogue.profiles.get(name) or Profile(name, ""), **entry)
    if not profile.remove_script:
        raise _invalid("no `remove_script` is given", "Name the language's script.")
    return replace(
        profile,
        remove_script=",".join(script.name for script in catalogue.find_scripts(profile.remove_script)),
        script_normalizer=normalizer_name(profile.script_normalizer),
        fasttext=profile.fasttext or None,  # TOML has no null
    )


def _check_spellings(catalogue: Catalogue, path: str) -> None:
    owners: dict[str, str] = {}
    for profile in catalogue.profiles.values():
        for spelling in profile.spellings:
            owner = owners.setdefault(spelling, profile.name)
            if owner != profile.name:
                raise _invalid(
                    f"{path}: `{spelling}` names both {owner} and {profile.name}",
                    f"Choose another name or code, or change that profile under [languages.{owner}].",
                )


def _fold(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())

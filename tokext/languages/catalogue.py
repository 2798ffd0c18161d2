"""The profiles and scripts of `languages.toml`, with the user's own file laid over them."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokext.errors import TokextError, did_you_mean
from tokext.languages.normalizers import normalizer_name
from tokext.languages.scripts import Script, unicode_script

USER_FILE_VARIABLE = "TOKEXT_LANGUAGES"
_BUILT_IN = Path(__file__).with_name("languages.toml")

_KEYS: dict[str, dict[str, type]] = {
    "scripts": {"characters": str, "also": str, "repair_marks": bool},
    "languages": {
        "remove_script": str,
        "codes": list,
        "aliases": list,
        "script_normalizer": str,
        "fasttext": str,
        "encoder": str,
    },
}
_KINDS = {str: "a string", bool: "true or false", list: "a list of strings"}


@dataclass(frozen=True)
class Profile:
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
        return (self.name, *self.aliases, *self.codes)


@dataclass(frozen=True)
class Catalogue:
    profiles: dict[str, Profile]
    scripts: dict[str, Script]
    """Only those that a file defines. Unicode supplies the rest."""

    def find_profile(self, given: str) -> Profile | None:
        return next((profile for profile in self.profiles.values() if _fold(given) in profile.spellings), None)

    def find_scripts(self, comma_list: str) -> tuple[Script, ...]:
        names = [_fold(name) for name in comma_list.split(",") if name.strip()] or [comma_list]
        return tuple(map(self._find_script, dict.fromkeys(names)))

    def _find_script(self, name: str) -> Script:
        if script := self.scripts.get(name) or unicode_script(name):
            return script
        if profile := self.find_profile(name):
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
    path = os.environ.get(USER_FILE_VARIABLE)
    return _catalogue(path, _read_user_file(path)) if path else _catalogue(None, "")


def _read_user_file(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TokextError(
            "missing_languages_file",
            f"can't read {path}: {error.strerror}",
            f"Point {USER_FILE_VARIABLE} at a TOML file, or unset it.",
        ) from None
    except UnicodeDecodeError:
        raise TokextError("invalid_languages_file", f"{path}: not UTF-8", "Save it as UTF-8.") from None


@lru_cache(maxsize=8)
def _catalogue(path: str | None, text: str) -> Catalogue:
    """Cached by the file's text, so that a long-lived process sees edits."""
    if path is None:
        return _lay_over(Catalogue({}, {}), str(_BUILT_IN), _BUILT_IN.read_text(encoding="utf-8"))
    return _lay_over(_catalogue(None, ""), path, text)


def _lay_over(base: Catalogue, path: str, text: str) -> Catalogue:
    with _located(path):
        tables = _parse(text)
    catalogue = Catalogue(dict(base.profiles), dict(base.scripts))
    for name, entry in tables.get("scripts", {}).items():
        with _located(f"{path}, [scripts.{name}]"):
            catalogue.scripts[_name(name)] = _script(catalogue, _name(name), _checked(entry, _KEYS["scripts"]))
    for name, entry in tables.get("languages", {}).items():
        with _located(f"{path}, [languages.{name}]"):
            catalogue.profiles[_name(name)] = _profile(catalogue, _name(name), _checked(entry, _KEYS["languages"]))
    with _located(path):
        _check_spellings(catalogue)
    return catalogue


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except TokextError as error:
        raise _invalid(f"{where}: {error.cause}", error.remedy) from None


def _invalid(cause: str, remedy: str) -> TokextError:
    return TokextError("invalid_languages_file", cause, remedy)


def _parse(text: str) -> dict[str, dict[str, Any]]:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _invalid(str(error), "Mend the TOML there.") from None
    for key, table in tables.items():
        if key not in _KEYS or not isinstance(table, dict):
            raise _invalid(f"`{key}` is out of place", "Write each entry under [languages.NAME] or [scripts.NAME].")
    return tables


def _checked(entry: Any, kinds: dict[str, type]) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise _invalid("this is not a table", f"Give it some of these keys: {', '.join(kinds)}.")
    for key, value in entry.items():
        if key not in kinds:
            raise _invalid(f"`{key}` is not a key", f"{did_you_mean(key, kinds)}Keys here: {', '.join(kinds)}.")
        items = value if isinstance(value, list) else []
        if not isinstance(value, kinds[key]) or not all(isinstance(item, str) for item in items):
            raise _invalid(f"`{key}` can't be {value!r}", f"It should be {_KINDS[kinds[key]]}.")
    return entry


def _script(catalogue: Catalogue, name: str, entry: dict[str, Any]) -> Script:
    values: dict[str, Any] = {
        key: _class_body(key, value) if isinstance(value, str) else value for key, value in entry.items()
    }
    script = replace(catalogue.scripts.get(name) or unicode_script(name) or Script(name, ""), **values)
    if not script.characters:
        raise _invalid("no `characters` are given", "List the characters that make a token residual.")
    return script


def _class_body(key: str, given: str) -> str:
    items = re.findall(r"([^ ])(?:-([^ ]))?", given)
    for first, last in items:
        if ascii_ := [char for char in first + last if char.isascii()]:
            raise _invalid(
                f"`{key}` holds the ASCII character {ascii_[0]!r}, which belongs to every language",
                "List non-ASCII characters and ranges only, with accented letters in their composed form.",
            )
        if last and last < first:
            raise _invalid(f"the range {first}-{last} in `{key}` runs backwards", "Put the lower code point first.")
    return "".join(f"{first}-{last}" if last else first for first, last in items)


def _profile(catalogue: Catalogue, name: str, entry: dict[str, Any]) -> Profile:
    values: dict[str, Any] = {
        key: tuple(map(_name, value)) if isinstance(value, list) else value for key, value in entry.items()
    }
    profile = replace(catalogue.profiles.get(name) or Profile(name, ""), **values)
    if not profile.remove_script:
        raise _invalid("no `remove_script` is given", "Name the language's script.")
    if not profile.encoder:
        raise _invalid("`encoder` is empty", "Name a model, or leave the key out.")
    return replace(
        profile,
        remove_script=",".join(script.name for script in catalogue.find_scripts(profile.remove_script)),
        script_normalizer=normalizer_name(profile.script_normalizer),
        fasttext=profile.fasttext or None,  # TOML has no null
    )


def _check_spellings(catalogue: Catalogue) -> None:
    owners: dict[str, str] = {}
    for profile in catalogue.profiles.values():
        for spelling in profile.spellings:
            if (owner := owners.setdefault(spelling, profile.name)) != profile.name:
                raise _invalid(
                    f"`{spelling}` names both {owner} and {profile.name}",
                    f"Choose another name or code, or change that profile under [languages.{owner}].",
                )


def _name(given: str) -> str:
    # Names end up in comma lists, folder names and registered models' names.
    if not re.fullmatch(r"\w+", _fold(given)):
        raise _invalid(f"`{given}` can't be a name", "Use letters, digits and underscores.")
    return _fold(given)


def _fold(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())

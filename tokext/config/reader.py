"""YAML files and `key=value` overrides, read into one nested mapping.

Scalars stay strings until pydantic gives them their type, so YAML's guesses never apply:
`language: no` is not False, and `revision: 0123456` is not an octal number.
"""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import yaml

from tokext.errors import TokextError, first_line

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_REMEDIES = {
    "'\\t'": "Use spaces there, not tabs.",
    "'`'": "Remove the backticks.",
    "#x0000": "Save the file as UTF-8.",
    "escape": "Put a value that has backslashes in single quotes.",
    "an alias": "Put a value that starts with `*` in quotes.",
}
# What editors and web pages put where YAML wants a space. It takes most of them, silently, as part of the key.
_ODD_SPACE = re.compile(r"^ *(?:- +)*(?:[\w.]+:|-)?([\u00a0\u2000-\u200b\u202f\u3000])", re.MULTILINE)


class _TypedLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Checked here, before `<<` brings in keys that the block may rightly set again.
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


class _StringLoader(_TypedLoader):
    pass


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_yaml(path: str, *, typed: bool = False) -> dict[str, Any]:
    """The mapping in a YAML file. `typed` applies YAML's own types, for keys that another tool reads."""
    text = _read_text(path)
    if odd := _ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.end()) + 1
        cause = f"{path}, line {line}: a {unicodedata.name(odd[1]).lower()} stands where YAML needs a plain space"
        raise TokextError("invalid_config_file", cause, "Type the space again.")
    try:
        data = yaml.load(text, _TypedLoader if typed else _StringLoader)
    except (yaml.YAMLError, ValueError) as error:  # ValueError: a date such as 2024-13-01
        raise _explain(error, path, text) from None
    if data is not None and not isinstance(data, dict):
        raise TokextError("invalid_config_file", f"{path} holds no keys", "Write it as `key: value` lines.")
    if typed or not data or "${" not in text:
        return data or {}
    # Beside `parameters` stand ZenML's keys, which have a `${NAME}` syntax of their own.
    if isinstance(data.get("parameters"), dict):
        return {**data, "parameters": _interpolated(data["parameters"], path)}
    return _interpolated(data, path)


def _interpolated(data: dict[str, Any], path: str) -> dict[str, Any]:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(data), resolve=True))
    except OmegaConfBaseException as error:
        remedy = "Write `${oc.env:NAME,default}` for a variable, `${key}` for another key, or `\\${` for the text."
        raise TokextError("invalid_config_file", f"{path}, `{error.full_key}`: {first_line(error)}", remedy) from None


def _explain(error: Exception, path: str, text: str) -> TokextError:
    where, problem = path, first_line(error)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        where += f", line {error.problem_mark.line + 1}"
        problem = ", ".join(filter(None, [error.context, error.problem]))
    elif isinstance(error, yaml.reader.ReaderError):
        where += f", line {len(text[: error.position + 1].splitlines())}"
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in problem), "Mend the YAML there.")
    return TokextError("invalid_config_file", f"{where}: {problem}", remedy)


def _read_text(path: str) -> str:
    try:
        raw = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise TokextError("missing_config_file", f"can't read {path}: {error.strerror}", "Check the path.") from None
    encoding = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), "utf-8-sig")
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"{path}, line {line}: not valid {error.encoding.upper()}"
        raise TokextError("invalid_config_file", cause, "Save it as UTF-8.") from None


def apply_overrides(data: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", key):
            raise TokextError(
                "invalid_override", f"`{override}` is not `key=value`", "Write, say, `corpus.path=data/`."
            )
        data = _with_value(data, key.split("."), _parse_value(key, text))
    return data


def _with_value(block: Any, path: list[str], value: Any) -> dict[str, Any]:
    # Copies on the way down, since YAML anchors make blocks share one dict.
    block = block if isinstance(block, dict) else {}
    return {**block, path[0]: _with_value(block.get(path[0]), path[1:], value) if path[1:] else value}


def _parse_value(key: str, text: str) -> Any:
    if text in _NULLS:
        return None
    if text[0] + text[-1] not in ("[]", "{}"):
        return text
    try:
        return yaml.load(text, _StringLoader)
    except yaml.YAMLError:
        raise TokextError(
            "invalid_override", f"can't read `{text}` as the value of `{key}`", "Write a list as `[a,b]`."
        ) from None

"""YAML files and `key=value` overrides, read into one nested mapping.

Scalars stay strings until pydantic gives them their type, so YAML's guesses never apply:
`language: no` is not False, and `revision: 0123456` is not an octal number.
"""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tokext.errors import TokextError

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class _StringLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", yaml.SafeLoader.construct_yaml_str)


def read_yaml(path: str, *, typed: bool = False) -> dict[str, Any]:
    """The mapping in a YAML file. `typed` applies YAML's own types, for keys that another tool reads."""
    try:
        data = yaml.load(_read_text(path), yaml.SafeLoader if typed else _StringLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise TokextError("invalid_config_file", f"{where}: {problem}", "Mend the YAML there.") from None
    if data is not None and not isinstance(data, dict):
        raise TokextError("invalid_config_file", f"{path} holds no keys", "Write it as `key: value` lines.")
    return data or {}


def _read_text(path: str) -> str:
    try:
        raw = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise TokextError("missing_config_file", f"can't read {path}: {error.strerror}", "Check the path.") from None
    encoding = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), "utf-8-sig")
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TokextError("invalid_config_file", f"{path}, line {line}: not UTF-8", "Save it as UTF-8.") from None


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

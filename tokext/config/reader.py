"""YAML files and `key=value` overrides, read into one nested mapping.

Scalars stay strings until pydantic gives them their type, so YAML's guesses never apply:
`language: no` is not False, and `revision: 0123456` is not an octal number.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, cast

import yaml
from charset_normalizer.utils import identify_sig_or_bom

from tokext.errors import TokextError, first_line
from tokext.storage.paths import expand_home

MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_NODES = 100_000
MAX_EXPANDED_CHARS = 2_000_000

_LOOKUP_COST = 1000  # in characters, since even an empty value takes time to look up
_METER = "tokext.meter"
_TOO_DEEP = f"blocks are nested over {MAX_DEPTH} deep"
_NULLS = {"", "~", "null", "Null", "NULL"}
_REMEDIES = {
    "'\\t'": "Use spaces there, not tabs.",
    "'`'": "Remove the backticks.",
    "#x0000": "Save the file as UTF-8.",
    "escape": "Put a value that has backslashes in single quotes.",
    "scanning an alias": "Put a value that starts with `*` in quotes.",
}
# What editors and web pages put where YAML wants a space. It takes most of them, silently, as part of the key.
_ODD_SPACE = re.compile(r"^ *(?:- +)*(?:[\w.]+:|-)?([\u00a0\u2000-\u200b\u202f\u3000])", re.MULTILINE)


class _TypedLoader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Checked as it is read, since the composer recurses.
        self._depth += 1
        _require(self._depth <= MAX_DEPTH, _TOO_DEEP, self.peek_event())
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        # The walk follows aliases. It comes before `<<` brings in keys that a block may rightly set again.
        for count, _ in enumerate(_walk(node, 1), 1):
            _require(count <= MAX_NODES, f"there are over {MAX_NODES:,} keys and values, with aliases expanded", node)
        return super().construct_document(node)


def _walk(node: yaml.Node, depth: int) -> Iterator[yaml.Node]:
    _require(depth <= MAX_DEPTH, f"{_TOO_DEEP}, or an alias refers to its own block", node)
    yield node
    children = node.value if isinstance(node, yaml.CollectionNode) else []
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key in (key for key, _ in children if isinstance(key, yaml.ScalarNode)):
            _require(key.value not in seen, f"`{key.value}` is set twice", key)
            seen.add(key.value)
        children = [child for pair in children for child in pair]
    for child in children:
        yield from _walk(child, depth + 1)


def _require(holds: bool, problem: str, at: Any) -> None:
    if not holds:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)


class _StringLoader(_TypedLoader):
    pass


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_yaml(path: str, *, typed: bool = False) -> dict[str, Any]:
    """The mapping in a YAML file. `typed` applies YAML's own types, for keys that another tool reads."""
    text = _read_text(path)
    odd = _ODD_SPACE.search(text)
    if odd:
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
    """`data`, which came from the file `path`, with `${key}` and `${oc.env:NAME}` resolved by OmegaConf.

    OmegaConf has no limit of its own, so forty lines such as `b: ${a}${a}` would fill any memory. Keys can be computed,
    so the growth can't be told beforehand. Each reference is passed through a resolver that adds up the sizes.
    """
    from omegaconf import OmegaConf  # few configs need it
    from omegaconf.errors import OmegaConfBaseException

    spent = 0

    def meter(value: Any) -> Any:
        nonlocal spent
        expanded = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        spent += len(str(expanded)) + _LOOKUP_COST
        if spent > MAX_EXPANDED_CHARS:
            raise RecursionError
        return value

    OmegaConf.register_resolver(_METER, meter, replace=True)
    try:
        OmegaConf.create(data)  # names the key of a malformed reference
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(_metered(data)), resolve=True))
    except (OmegaConfBaseException, RecursionError) as error:
        if isinstance(error, RecursionError) or "RecursionError" in str(error):  # OmegaConf wraps what it catches
            cause = f"the `${{...}}` references in {path} are too many, nest too deep or expand too far"
            raise TokextError("invalid_config_file", cause, "Write the values out.") from None
        remedy = "Write `${oc.env:NAME,default}` for a variable, `${key}` for another key, or `\\${` for the text."
        raise TokextError("invalid_config_file", f"{path}, `{error.full_key}`: {first_line(error)}", remedy) from None


def _metered(value: Any) -> Any:
    """`value` with each reference `${a}` in it written as `${tokext.meter:${a}}`."""
    from omegaconf.grammar_parser import OmegaConfGrammarParser, parse

    def rewritten(tree: Any) -> str:
        if not tree.getChildCount():
            return str(tree.getText())
        text = "".join(map(rewritten, tree.getChildren()))
        if isinstance(tree, OmegaConfGrammarParser.InterpolationContext):
            return "${" + _METER + ":" + text + "}"
        return text

    if isinstance(value, dict):
        return {key: _metered(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_metered(item) for item in value]
    if isinstance(value, str) and "${" in value:
        whole: Any = parse(value)
        return rewritten(whole.text())  # without the end-of-input mark
    return value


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
        with expand_home(path).open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TokextError("missing_config_file", f"can't read {path}: {error.strerror}", "Check the path.") from None
    if len(raw) > MAX_BYTES:
        raise TokextError("invalid_config_file", f"{path} is over {MAX_BYTES >> 20} MiB", "Check that it is a config.")
    try:
        return raw.decode(identify_sig_or_bom(raw)[0] or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"{path}, line {line}: not valid {error.encoding.upper()}"
        raise TokextError("invalid_config_file", cause, "Save it as UTF-8.") from None


def apply_overrides(data: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """A copy of `data` with each `dotted.key=value` set, in order."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", key) or key.count(".") >= MAX_DEPTH:
            raise TokextError(
                "invalid_override", f"`{override}` is not `key=value`", "Write, say, `corpus.path=data/`."
            )
        data = _with_value(data, key.split("."), _parse_value(key, text))
    return data


def _with_value(block: Any, path: list[str], value: Any) -> dict[str, Any]:
    # Copies on the way down, since YAML anchors make blocks share one dict.
    block = block if isinstance(block, dict) else {}
    key, *deeper = path
    if deeper:
        value = _with_value(block.get(key), deeper, value)
    return {**block, key: value}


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

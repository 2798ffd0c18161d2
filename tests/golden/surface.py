"""Describes the public surface of whichever release is imported."""

import inspect
import re
from pathlib import Path

from pydantic import BaseModel

import tokext
from tokext.cli.reference import reference_page

REQUIRED = "required"


def parameters(function):
    """Each parameter's kind and default. A block of keys stands as `optional`: the commands' keys pin its contents."""
    return {
        name: {"kind": parameter.kind.name, "default": _default(parameter.default)}
        for name, parameter in inspect.signature(function).parameters.items()
    }


def _default(value):
    if value is inspect.Parameter.empty:
        return REQUIRED
    return "optional" if isinstance(value, BaseModel) or repr(value) == "<factory>" else repr(value)


def key_rows():
    """By command and key, the default and the meaning that the config reference gives."""
    sections = re.findall(r"(?ms)^## tokext (\w+)$(.*?)(?=^## |\Z)", reference_page())
    row = re.compile(r"(?m)^\| `([\w.]+)` \| (.*?) \| (.*) \|$")
    return {name: {key: (default, meaning) for key, default, meaning in row.findall(text)} for name, text in sections}


def source_text():
    root = Path(tokext.__file__).parents[1]
    paths = [path for name in ("tokext", "steps", "pipelines", "materializers") for path in (root / name).rglob("*.py")]
    return "\n".join(path.read_text("utf-8") for path in paths)

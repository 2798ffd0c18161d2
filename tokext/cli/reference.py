"""The keys of each command, for `--help`. As a program, prints `docs/config.md`."""

import textwrap
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tokext.cli.commands import COMMANDS
from tokext.config.base import Config, blocks
from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig

_INTRODUCTION = """# Config reference

Generated from the config models by `make docs`.

Commands take `-c FILE.yaml`, then `key=value` overrides with dotted keys: `corpus.path=data/`, `models=[a,b]`.
`null` leaves a key unset, and an unknown key is an error. `--json` prints the result as JSON.
In a file, `${oc.env:NAME,default}` stands for an environment variable and `${key}` for another key, as in OmegaConf.
A file may hold 1 MiB, nest 50 deep, and have 100,000 keys and values once its aliases are expanded.
"""
_LEADS: dict[type[Config], str] = {SweepConfig: "The keys of `tokext run`, and these:"}


def _rows(model: type[Config], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    # A list or mapping of blocks gets one row, whose description names its keys.
    nested = {name: block for name, block in blocks(model).items() if not _is_collection(model.model_fields[name])}
    for name, field in model.model_fields.items():
        if model is SweepConfig and name in PipelineConfig.model_fields:
            continue
        if nested.get(name, CorpusConfig) is not CorpusConfig:
            yield from _rows(nested[name], f"{prefix}{name}.")
            continue
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        notes = [field.description, "A corpus block." if name in nested else None]
        if choices:
            notes.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
        yield prefix + name, _default(field), " ".join(filter(None, notes))


def _is_collection(field: FieldInfo) -> bool:
    return any(get_origin(kind) in (list, dict) for kind in (field.annotation, *get_args(field.annotation)))


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, CorpusConfig):
        return str(default.path)
    if isinstance(default, list | dict):
        return f"[{','.join(map(str, default))}]" if default else ""
    return "" if default is None else str(default).lower() if isinstance(default, bool) else str(default)


def keys_help(model: type[Config]) -> str:
    """The part of `--help` that lists a config's keys, defaults and meanings."""
    entries = [
        f"  {key}{f' ({default})' if default else ''}\n{textwrap.indent(textwrap.fill(meaning, 90), ' ' * 6)}"
        for key, default, meaning in _rows(model)
    ]
    if CorpusConfig in blocks(model).values():
        entries.append(textwrap.fill(f"A corpus block takes: {', '.join(CorpusConfig.model_fields)}.", 96))
    if model is SweepConfig:
        entries.append(textwrap.fill(f"`tokext run --help` describes: {', '.join(PipelineConfig.model_fields)}.", 96))
    return "\n".join([_LEADS.get(model, "keys:"), *entries]) if entries else ""


def reference_page() -> str:
    """The Markdown of `docs/config.md`: a table of keys for each command."""
    models = {f"tokext {name}": command.config for name, command in COMMANDS.items()} | {"Corpus block": CorpusConfig}
    sections = [
        f"## {title}\n\n"
        + (f"{_LEADS[model]}\n\n" if model in _LEADS else "")
        + "| Key | Default | Meaning |\n|---|---|---|\n"
        + "".join(f"| `{key}` | {default} | {meaning} |\n" for key, default, meaning in _rows(model))
        for title, model in models.items()
        if model.model_fields
    ]
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    print(reference_page(), end="")

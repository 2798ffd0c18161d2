"""The keys of each command, for `--help`. As a program, prints `docs/config.md`, or with `--all` every key in full."""

import sys
import textwrap
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tokext.cli.commands import COMMANDS
from tokext.config.base import Config, LoadsModel, blocks, collection_of
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GenerationConfig, PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.config.tokenize import TokenizeOptions
from tokext.config.train import TrainOptions

_INTRODUCTION = """# Config reference

Commands take `-c FILE.yaml`, then `key=value` overrides with dotted keys, such as `corpus.path=data/` or
`models=[a,b]`. `null` leaves a key unset, and an unknown key is an error. `--json` prints the result as JSON.
In a file, `${oc.env:NAME,default}` stands for an environment variable and `${key}` for another key.
A file may hold 1 MiB, nest 50 deep, and have 100,000 keys and values once its aliases are expanded.

Defaults are in parentheses. A key whose name ends in `corpus` holds a block of [corpus keys](#corpus-keys).
`make docs` generates this page.
"""
_LEADS: dict[type[Config], str] = {SweepConfig: "The keys of `tokext run`, and these:"}
# The manual describes each of these groups once, and links to it from the commands that take it.
_SHARED: dict[type[Config], str] = {
    CorpusConfig: "Corpus keys",
    LoadsModel: "Model keys",
    ExtendOptions: "Extension keys",
    InitOptions: "Initialization keys",
    ScoringOptions: "Scoring keys",
    TokenizeOptions: "Tokenizing keys",
    TrainOptions: "Training keys",
    GenerationConfig: "Generation keys",
}


def _rows(model: type[Config], prefix: str = "", link_shared: bool = False) -> Iterator[tuple[str, str, str]]:
    """Each key with its default and meaning. With `link_shared`, the keys of the `_SHARED` groups are left out."""
    # A list or mapping of blocks gets one row, whose description names its keys.
    nested = {name: block for name, block in blocks(model).items() if not collection_of(model, name)}
    groups = _shared_bases(model) if link_shared else []
    for name, field in model.model_fields.items():
        block = nested.get(name)
        if model is SweepConfig and name in PipelineConfig.model_fields:
            continue
        if any(name in group.model_fields and _alike(field, group.model_fields[name]) for group in groups):
            continue
        if block is None or block is CorpusConfig:
            note = "A corpus block." if block and not link_shared else None
            yield prefix + name, _default(field), " ".join(filter(None, [field.description, note, _choices(field)]))
        elif link_shared and block in _SHARED:
            yield prefix + name, "", f"A block of {_link(block)}."
        else:
            for group in _shared_bases(block) if link_shared else ():
                yield prefix + name, "", f"{field.description} A block of {_link(group)}."
            yield from _rows(block, f"{prefix}{name}.", link_shared)


def _shared_bases(model: type[Config]) -> list[type[Config]]:
    return [group for group in _SHARED if issubclass(model, group) and model is not group]


def _alike(field: FieldInfo, other: FieldInfo) -> bool:
    return (field.description, field.default) == (other.description, other.default)


def _link(group: type[Config]) -> str:
    title = _SHARED[group].lower()
    return f"[{title}](#{title.replace(' ', '-')})"


def _choices(field: FieldInfo) -> str | None:
    """The values that a key takes, unless its description names them all."""
    if get_origin(field.annotation) is not Literal:
        return None
    choices = [f"`{choice}`" for choice in get_args(field.annotation)]
    return f"One of {', '.join(choices)}." if any(each not in (field.description or "") for each in choices) else None


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, CorpusConfig):
        return str(default.path)
    if isinstance(default, list | dict):
        return f"[{','.join(map(str, default))}]" if default else ""
    if isinstance(default, bool):
        return str(default).lower()
    return "" if default is None else str(default)


def _with_default(key: str, default: str) -> str:
    return f"{key} ({default})" if default else key


def keys_help(model: type[Config]) -> str:
    """The part of `--help` that lists a config's keys, defaults and meanings."""
    entries = []
    for key, default, meaning in _rows(model):
        entries.append(f"  {_with_default(key, default)}")
        entries.append(textwrap.indent(textwrap.fill(meaning, 90), " " * 6))
    if CorpusConfig in blocks(model).values():
        entries.append(textwrap.fill(f"A corpus block takes: {', '.join(CorpusConfig.model_fields)}.", 96))
    if model is SweepConfig:
        entries.append(textwrap.fill(f"`tokext run --help` describes: {', '.join(PipelineConfig.model_fields)}.", 96))
    return "\n".join([_LEADS.get(model, "keys:"), *entries]) if entries else ""


def reference_page() -> str:
    """Every key of every command as Markdown tables, with a shared key repeated under each command that takes it."""
    models = {f"tokext {name}": command.config for name, command in COMMANDS.items()} | {"Corpus block": CorpusConfig}
    sections = [_table(title, model) for title, model in models.items() if model.model_fields]
    return "\n".join(sections)


def _table(title: str, model: type[Config]) -> str:
    text = f"## {title}\n\n"
    if model in _LEADS:
        text += f"{_LEADS[model]}\n\n"
    text += "| Key | Default | Meaning |\n|---|---|---|\n"
    for key, default, meaning in _rows(model):
        text += f"| `{key}` | {default} | {meaning} |\n"
    return text


def manual_page() -> str:
    """The Markdown of `docs/config.md`, which describes each key once."""
    models = {f"tokext {name}": command.config for name, command in COMMANDS.items()}
    models |= {title: group for group, title in _SHARED.items()}
    sections = [_section(title, model) for title, model in models.items() if model.model_fields]
    return "\n".join([_INTRODUCTION, *sections])


def _section(title: str, model: type[Config]) -> str:
    # Sibling blocks with the same key, such as `cluster.cpu` and `cluster.gpu`, share a line.
    lines: dict[tuple[str, str, str], list[str]] = {}
    for key, default, meaning in _rows(model, link_shared=True):
        lines.setdefault((key.rpartition(".")[2], default, meaning), []).append(f"`{key}`")
    links = " and ".join(map(_link, _shared_bases(model)))
    lead = _LEADS.get(model, links and f"The {links}, and these:")
    items = ""
    for (_, default, meaning), keys in lines.items():
        items += f"- {_with_default(', '.join(keys), default)}: {meaning}\n"
    return "\n\n".join(filter(None, [f"## {title}", lead, items]))


if __name__ == "__main__":
    print(reference_page() if "--all" in sys.argv else manual_page(), end="")

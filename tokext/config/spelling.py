"""Keys in messages, spelled as the running command takes them.

A stage names its keys as its own command does, as in `method=subword`. The pipeline takes the same key as
`init_embeddings.method`.
"""

import re
from collections.abc import Container, Iterator
from typing import Literal, get_args, get_origin

from tokext.config.base import Config, blocks, collection_of
from tokext.config.corpus import CorpusConfig
from tokext.errors import TokextError

KeyPath = tuple[str, ...]

# What follows "Did you mean" is the user's own name for something, such as a column.
_QUOTED_KEY = re.compile(r"(?<!mean )`(?P<head>\w+)(?P<rest>(?:\.[\w.]+)?(?:=[^`]*)?)`")


def all_keys(model: type[Config]) -> list[KeyPath]:
    """The path of every key of `model`, the shallowest first. `NAME` stands for an entry of a mapping of blocks."""
    entry: dict[type | None, KeyPath] = {dict: ("NAME",), list: ("0",)}
    nested = [
        (name, *entry.get(collection_of(model, name), ()), *path)
        for name, block in blocks(model).items()
        for path in all_keys(block)
    ]
    return sorted([*((name,) for name in model.model_fields), *nested], key=len)


def respell(text: str, model: type[Config], path: KeyPath, shared: Container[str] = ()) -> str:
    """`text` with the full spelling of each quoted key of `model`, the block at `path`, but for those in `shared`.

    At the top level, a key that `model` lacks is looked for in the blocks that it holds.
    """

    def full(quoted: re.Match[str]) -> str:
        head, rest = quoted["head"], quoted["rest"]
        if path or head in model.model_fields:
            homes = [path] if head not in shared and _takes(model, head, rest) else []
        else:
            own = {name: block for name, block in blocks(model).items() if model.model_fields[name].annotation is block}
            homes = [(name,) for name, block in own.items() if "corpus" not in name and _takes(block, head, rest)]
        return f"`{'.'.join((*homes[0], head))}{rest}`" if len(homes) == 1 else quoted[0]

    return _QUOTED_KEY.sub(full, text)


def respell_in(text: str, root: type[Config], block: str | None) -> str:
    """`text`, from the stage whose keys stand under `block` if there is one, with its keys as `root` takes them."""
    own = blocks(root).get(block or "")
    return respell(respell(text, own, (str(block),), shared=root.model_fields) if own else text, root, ())


def with_corpus_keys(error: TokextError, config: Config) -> TokextError:
    """`error`, whose advice may name a corpus's keys, with the block that it is about put before them.

    The reader doesn't know which block it reads, so that is the only one set, or the one whose source the error names.
    """
    given = dict(corpora_in(config))
    named = [path for path, block in given.items() if _source(block) in error.cause] or [*given]
    if len(error.mistakes) > 1 or len({given[path].model_dump_json() for path in named}) != 1:
        return error
    remedy = respell(error.remedy, CorpusConfig, named[0], shared=type(config).model_fields)
    return error if remedy == error.remedy else TokextError(error.name, error.cause, remedy)


def corpora_in(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, CorpusConfig]]:
    """Each corpus block that a config sets, with the keys that lead to it."""
    if isinstance(value, CorpusConfig):
        yield path, value
    elif isinstance(value, Config | dict):
        keys = value if isinstance(value, dict) else {key: getattr(value, key) for key in value.as_configured()}
        for key, child in keys.items():
            yield from corpora_in(child, (*path, str(key)))


def _source(block: CorpusConfig) -> str:
    return re.split(r"[*?[]", block.path or block.hf_dataset or "")[0].lstrip("~./") or "\0"


def _takes(model: type[Config], key: str, rest: str) -> bool:
    if key not in model.model_fields:
        return False
    kind = model.model_fields[key].annotation
    if get_origin(kind) is Literal and rest.startswith("="):
        return rest[1:] in get_args(kind)
    return bool(rest) or kind is not blocks(model).get(key)  # alone, `subword` is a method and not its block

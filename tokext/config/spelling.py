"""Keys in a running stage's messages, spelled as the user's command takes them.

A stage names its keys as its own command does, as in `method=subword`. The pipeline takes the same key as
`init_embeddings.method`.
"""

import re
from collections.abc import Iterator

from tokext.config.base import Config, KeyPath, blocks, respell
from tokext.config.corpus import CorpusConfig
from tokext.errors import TokextError


def respell_in(text: str, root: type[Config], block: str | None) -> str:
    """`text`, from the stage whose keys stand under `block` if there is one, with its keys as `root` takes them."""
    if block and block in blocks(root):
        text = respell(text, blocks(root)[block], (block,), shared=root.model_fields)
    return respell(text, root, ())


def with_corpus_keys(error: TokextError, config: Config) -> TokextError:
    """`error`, whose advice may name a corpus's keys, with the block that it is about put before them.

    The reader doesn't know which block it reads, so that is the only one set, or the one whose source the error names.
    """
    given = dict(corpora_in(config))
    named = [path for path, block in given.items() if _is_named_in(error.cause, block)] or list(given)
    distinct = {given[path].model_dump_json() for path in named}
    if len(error.mistakes) > 1 or len(distinct) != 1:
        return error
    remedy = respell(error.remedy, CorpusConfig, named[0], shared=type(config).model_fields)
    if remedy == error.remedy:
        return error
    return TokextError(error.name, error.cause, remedy)


def corpora_in(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, CorpusConfig]]:
    """Each corpus block that a config sets, with the keys that lead to it."""
    if isinstance(value, CorpusConfig):
        yield path, value
    elif isinstance(value, Config):
        for key in value.as_configured():
            yield from corpora_in(getattr(value, key), (*path, key))
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from corpora_in(child, (*path, str(key)))


def _is_named_in(text: str, block: CorpusConfig) -> bool:
    source = block.path or block.hf_dataset or ""
    before_wildcard = re.split(r"[*?[]", source)[0].lstrip("~./")
    return bool(before_wildcard) and before_wildcard in text

"""Bringing an extended tokenizer to `vocab_size`, and what that costs other text.

Tokens are learned first, on the whole base. So the new ones are those of a plain run, and the base tokens that they
have taken the place of count as unused.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokext.artifacts import Documents, IdRemap, ModelRef
from tokext.checkpoint.configs import CONFIG, GENERATION_CONFIG, read_if_config, size_keys, token_id_keys
from tokext.checkpoint.row_plan import earlier_ids
from tokext.config.extend import ExtendOptions
from tokext.corpus.holdout import sample_training_text, unscored_documents
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.stages.extend.build import Extension
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.pruning import least_needed, places, with_only
from tokext.stages.extend.segment import segment
from tokext.tokenizer.as_written import tokenizer_file
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.terms import term_bytes
from tokext.tokenizer.usage import ChunkedDocuments

_KEEP_CHARS = 50_000_000
# A template takes these from the conversation, so its own text needn't hold them.
_ROLES = ("system", "user", "assistant", "tool", "model", "developer", "ipython")


def read_keep_text(corpus: Corpus, scored: Sequence[Documents] = ()) -> list[str]:
    """A `keep` corpus's distinct documents, or a sample of them if it is large. None of them is `scored`."""
    return sample_training_text(unscored_documents(corpus, scored), (), _KEEP_CHARS)


def check_size(config: ExtendOptions, base_size: int) -> None:
    """Refuse a `vocab_size` that the budget alone rules out, which can be told before any text is read."""
    size = config.final_size(base_size)
    if size and size > base_size + config.extension_size:
        raise _too_large(size, base_size + config.extension_size)
    if size == base_size and not config.extension_size:
        cause = "with no new tokens, the base's own size changes nothing"
        raise TokextError("vocab_size_too_large", cause, "Lower `vocab_size`, or raise `extension_size`.")
    if size and size <= config.extension_size:
        cause = f"{config.extension_size:,} new tokens leave no room for the base's among {size:,} ids"
        raise TokextError("vocab_size_too_small", cause, "Raise `vocab_size`, or lower `extension_size`.")


def tokens_to_spare(base: LoadedTokenizer, model: ModelRef, terms: Iterable[str]) -> set[str]:
    """The base's tokens that stay although no corpus may hold them.

    Those are the terms, the tokens that earlier runs added, those that the model's configs name by id, and those in
    which the chat template is written.
    """
    bpe, templates = base.bpe, base.hf.chat_template or {}
    source = "\n".join(templates.values()) if isinstance(templates, dict) else templates
    texts = [*_ROLES, *(f" {role}" for role in _ROLES), *re.split(r"""['"{}]""", source.replace("\\n", "\n"))]
    ids = [*earlier_ids(model, len(bpe)), *(id_ for each in encode(bpe.backend, texts) for id_ in each)]
    for path in filter(None, (tokenizer_file(model, name) for name in (CONFIG, GENERATION_CONFIG))):
        config = read_if_config(path) or {}
        ids += [key.id for key in token_id_keys(config, size_keys(config).values()) if 0 <= key.id < len(bpe)]
    return {bpe.tokens[id_] for id_ in ids} | {bpe.family.spell(term_bytes(bpe, term)) for term in terms}


def with_size(
    extension: Extension, size: int, mixture: Mixture, keep: Mapping[str, Sequence[str]], spared: set[str]
) -> Extension:
    """The extension with `size` ids. Each language and each `keep` corpus counts the same, whatever its length."""
    bpe = extension.bpe
    if len(bpe) < size:
        raise _too_large(size, len(bpe))
    words = segment(bpe, mixture.words.counts)
    uses = np.bincount(words.ids, words.weights, len(bpe)) * len(mixture.languages) / words.weights.sum()
    for documents in keep.values():
        counts = ChunkedDocuments(documents).count(bpe).by_id
        uses += counts / max(counts.sum(), 1)
    spared_ids = [*extension.new_ids, *(bpe.ids[token] for token in spared if token in bpe.ids)]
    removed = least_needed(bpe, len(bpe) - size, uses, spared_ids, by_rank=not keep)

    base_ids = {id_: id_ for id_ in range(len(bpe) - extension.tokens_spliced)}
    if extension.remap:
        base_ids = {id_: old for old, id_ in extension.remap.new_ids.items()}
    final = places([id_ for id_ in range(len(bpe)) if id_ not in removed], base_ids)
    return replace(
        extension,
        bpe=with_only(bpe, final),
        remap=IdRemap({old: final[id_] for id_, old in base_ids.items() if id_ in final}),
        new_ids=[final[id_] for id_ in extension.new_ids],
    )


def _too_large(size: int, most: int) -> TokextError:
    cause = f"`vocab_size` is {size:,}, but the base's surviving tokens and the new ones are only {most:,}"
    return TokextError("vocab_size_too_large", cause, "Lower `vocab_size`, or raise `extension_size`.")

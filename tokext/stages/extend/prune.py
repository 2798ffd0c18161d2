"""Removing the base's target-script tokens, for `replace`."""

from dataclasses import replace

from tokext.artifacts import IdRemap
from tokext.languages import Language
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.sibling import renumbered


def prune(base: Bpe, language: Language) -> tuple[Bpe, IdRemap]:
    """`base` without its target-script tokens, renumbered densely, and the survivors' map of old id to new id.

    A survivor holds no character of the script, so neither does any piece of it: it keeps all of its merges.
    """
    survivors = [id_ for id_ in range(len(base)) if not _is_removable(base, id_, language)]
    new_ids = {old: new for new, old in enumerate(survivors)}
    tokens = [base.tokens[id_] for id_ in survivors]
    kept = set(tokens)
    pruned = replace(
        base,
        tokens=tokens,
        merges=[(left, right) for left, right in base.merges if {left, right, left + right} <= kept],
        added={new_ids[id_]: entry for id_, entry in base.added.items() if id_ in new_ids},
        model_size=sum(id_ < base.model_size for id_ in survivors),
        settings=renumbered(base.settings, new_ids),
    )
    return pruned, IdRemap(new_ids)


def _is_removable(base: Bpe, id_: int, language: Language) -> bool:
    text = base.token_bytes(id_)
    # Single bytes are the alphabet that everything else is built from.
    return len(text) > 1 and not base.is_special(id_) and language.is_residual(text)

"""Checks of what the base ships beside its weights: generation settings that spell text, and side files."""

import filecmp
from collections.abc import Iterator
from typing import Any

from tokext.checkpoint.companions import Companions
from tokext.checkpoint.configs import CONFIG, GENERATION_CONFIG, entries
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.respelling import TEXT_SETTINGS, Respeller, respelled
from tokext.errors import TokextError
from tokext.stages.verify.findings import Finding, judged, quoted, skipped
from tokext.stages.verify.model_pair import NO_BASE_WEIGHTS, ModelPair
from tokext.storage.hub import list_model_files
from tokext.storage.side_files import is_export
from tokext.storage.staging import list_files
from tokext.storage.weight_files import weight_files


def generation_settings(pair: ModelPair) -> Finding:
    """Fails if text that the base's settings ban, bias or force can now escape them."""
    if pair.base is None:
        return NO_BASE_WEIGHTS
    before, after = _settings(pair.base), _settings(pair.model)
    if not before:
        return skipped("no setting of the base's spells text as ids")
    faults = []
    for key, value in before.items():
        stated = {repr(entry) for entry in after.get(key, ())}
        required = _required(key, value, pair.tokenizers.respeller)
        faults += [f"`{key}` lacks {quoted(entry)}" for entry in required if repr(entry) not in stated]
    return judged(faults, f"the same text as in the base is covered by {', '.join(before)}")


def _settings(model: StoredModel) -> dict[str, list[Any]]:
    """transformers moves these from config.json to the generation config when it saves a model."""
    found = [entry for file in (CONFIG, GENERATION_CONFIG) for entry in entries(model.configs.get(file, {}))]
    return {path[-1]: value for path, value in found if path[-1] in TEXT_SETTINGS and value and isinstance(value, list)}


def _required(key: str, value: list[Any], respeller: Respeller) -> list[Any]:
    """The entries that the setting needs. Where they can't all be listed, those for the usual spelling of each text."""
    try:
        return respelled(key, value, GENERATION_CONFIG, respeller)
    except TokextError:
        if key not in ("bad_words_ids", "sequence_bias"):
            raise
    required = []
    for entry in value:
        ids = entry[0] if key == "sequence_bias" else entry
        usual = list(respeller.usual(ids) or respeller.extended.pieces([respeller.text(ids)])[0])
        required.append([usual, entry[1]] if key == "sequence_bias" else usual)
    return required


def side_modules(pair: ModelPair) -> Finding:
    """Fails if a module or a side head of the base's is gone, or was copied although it is bound to the old tokens."""
    if pair.base is None or pair.base_companions is None:
        return NO_BASE_WEIGHTS
    before = pair.base_companions
    needed = before.loaded_with_model
    faults = [f"{name} is gone" for name in needed if not (pair.model.folder / name).exists()]
    if pair.tokenizers.vocabulary_changed:
        faults += _stale_parts(pair, before, {pair.base.layout.rows, len(pair.tokenizers.base)})
    if not needed and not faults:
        return skipped("the base has no modules or side weights")
    return judged(faults, f"the base's {len(needed):,} files of modules and side weights are in place")


def _stale_parts(pair: ModelPair, before: Companions, old_sizes: set[int]) -> Iterator[str]:
    folder = pair.model.folder
    for name, reason in before.bound_to_vocabulary(old_sizes):
        if (folder / name).exists() and filecmp.cmp(before.folder / name, folder / name, shallow=False):
            yield f"{name} is still the base's, which {reason}"


def stale_exports(pair: ModelPair) -> Finding:
    """Fails if the folder holds one of the base's other copies of its weights, which some runtimes load instead."""
    if pair.base is None or pair.base_companions is None:
        return NO_BASE_WEIGHTS
    if not pair.tokenizers.vocabulary_changed:
        return skipped("the vocabulary is the base's")
    folder, base_sizes = pair.model.folder, list_model_files(pair.tokenizers.base_ref)
    carried = {*weight_files(folder), *pair.base_companions.names}
    faults = []
    for name in list_files(folder):
        if name in carried or not is_export(name) or base_sizes.get(name) != (folder / name).stat().st_size:
            continue
        # An export that isn't at hand isn't downloaded: a new one would hardly have its very size.
        original = pair.base.folder / name
        if not original.exists() or filecmp.cmp(original, folder / name, shallow=False):
            faults.append(f"{name} is the base's, and has the old vocabulary")
    return judged(faults, "no other copy of the base's weights is in the folder")

"""Checks of the files beside the weights: sizes and ids in the configs, generation settings, and side files."""

import filecmp
from collections.abc import Iterator
from typing import Any

from tokext.checkpoint.companions import Companions
from tokext.checkpoint.configs import (
    CONFIG,
    GENERATION_CONFIG,
    Json,
    KeyPath,
    entries,
    size_changes,
    size_keys,
    token_id_keys,
)
from tokext.checkpoint.model import StoredModel, check_resizable
from tokext.checkpoint.respelling import TEXT_SETTINGS, Respeller, respelled
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.errors import TokextError
from tokext.stages.verify.findings import Finding, failed, judged, passed, quoted, skipped
from tokext.stages.verify.model_pair import NO_BASE_WEIGHTS, ModelPair
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.storage.hub import list_model_files
from tokext.storage.side_files import is_export
from tokext.storage.staging import list_files
from tokext.storage.weight_files import weight_files

_ROLE_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")


def config_sizes(pair: ModelPair) -> Finding:
    """Fails if a vocabulary size in any config is stale."""
    base_size = len(pair.tokenizers.base)
    base_rows = pair.base.layout.rows if pair.base else base_size
    plan = RowPlan([NEW] * pair.vocab_size, base_size, pair.rows)
    resized = pair.vocab_size != base_size or (pair.base is not None and pair.rows != base_rows)
    faults = []
    for file, config in _configs(pair.model).items():
        # A key follows the vocabulary if it did in the base. Failing that, a stale value gives it away.
        reference = _configs(pair.base).get(file, config) if pair.base else config
        stated, before = size_keys(config), size_keys(reference)
        for path, expected in size_changes(reference, base_rows, plan).items():
            if stated.get(path, expected) != expected and (resized or stated[path] != before[path]):
                faults.append(f"`{'.'.join(path)}` in {file} is {stated[path]:,}, not {expected:,}")
    return judged(faults, f"the stated sizes agree with {pair.rows:,} rows and {pair.vocab_size:,} tokens")


def config_ids(pair: ModelPair) -> Finding:
    """Fails if an id in any config names another token than in the base, or a stop token is lost."""
    tokenizers = pair.tokenizers
    sizes = [pair.rows, pair.vocab_size, len(tokenizers.base)]
    before = {}
    if pair.base:
        sizes.append(pair.base.layout.rows)
        before = {file: _ids_by_key(config, sizes) for file, config in _configs(pair.base).items()}
    stated = {file: _ids_by_key(config, sizes) for file, config in _configs(pair.model).items()}
    faults = []
    for file, keys in stated.items():
        # transformers derives a generation config from config.json where the base has none.
        reference = before.get(CONFIG, {}) | before.get(file, {})
        for path, ids in keys.items():
            if path[-1] in TEXT_SETTINGS and path in reference:
                continue  # `generation_settings` judges it
            problems = _stale(tokenizers, path, ids, reference.get(path))
            faults += [f"`{'.'.join(path)}` in {file} {problem}" for problem in problems]
    for file in (CONFIG, GENERATION_CONFIG):
        # Without a generation config, config.json's ids apply.
        ids = stated.get(file, stated[CONFIG]).get(("eos_token_id",), [])
        lost = _stop_tokens(tokenizers, before.get(file, {}).get(("eos_token_id",), []))
        lost -= set(map(tokenizers.token_at, ids))
        faults += [f"`eos_token_id` in {file} no longer has {quoted(token)}" for token in sorted(filter(None, lost))]
    count = sum(len(ids) for keys in stated.values() for ids in keys.values())
    return judged(faults, f"{count:,} ids in {', '.join(stated)} name the right tokens")


def _stale(pair: TokenizerPair, path: KeyPath, ids: list[int], before: list[int] | None) -> Iterator[str]:
    """What is wrong with each of the `ids` under one key. `before` are the base's ids there, if it has the key."""
    role_id = getattr(pair.loaded.hf, path[-1]) if path[-1] in _ROLE_KEYS else None
    tokens_of = _stop_tokens if path[-1] == "eos_token_id" else _base_tokens
    meant = tokens_of(pair, before or [])
    for id_ in ids:
        token = pair.token_at(id_)
        is_special = token is not None and pair.extended.is_special(id_)
        if id_ == role_id:
            continue
        if before is not None:
            # An id that a tool put there on purpose is that of a special token of its own.
            on_purpose = is_special and id_ not in before and token not in pair.base.ids
            if token not in meant and not on_purpose:
                names = ", ".join(sorted(quoted(name) if name else "no token" for name in meant)[:3])
                yield f"is {pair.describe(id_)}, where the base's names {names}"
        elif role_id is not None and id_ not in pair.extended.added:
            yield f"is {pair.describe(id_)}, where the tokenizer's is {pair.describe(role_id)}"
        elif pair.base.is_special(id_) and not is_special:
            yield f"is {pair.describe(id_)}, which in the base was {quoted(pair.base.tokens[id_])}"


def reserved_ids(pair: ModelPair) -> Finding:
    """Fails if the vocabulary changed although the base gives ranges of ids a meaning."""
    if pair.base is None:
        return NO_BASE_WEIGHTS
    if not pair.tokenizers.vocabulary_changed:
        return skipped("the vocabulary is the base's")
    try:
        check_resizable(pair.base, min(len(pair.tokenizers.base), pair.base.layout.rows))
    except TokextError as error:
        # Its other refusals say what `init_embeddings` can't do, which another tool may have done well.
        if error.name == "reserved_token_ids":
            return failed(f"in the base, {error.cause}")
    return passed("the base reserves no range of ids for another use")


def _configs(model: StoredModel) -> dict[str, Json]:
    return model.configs | {CONFIG: model.config}


def _ids_by_key(config: Json, vocab_sizes: list[int]) -> dict[KeyPath, list[int]]:
    ids: dict[KeyPath, list[int]] = {}
    for key in token_id_keys(config, vocab_sizes):
        if key.id >= 0:  # -1 means none
            ids.setdefault(key.path, []).append(key.id)
    return ids


def _base_tokens(pair: TokenizerPair, ids: list[int]) -> set[str | None]:
    return {pair.base.tokens[id_] if id_ < len(pair.base) else None for id_ in ids}


def _stop_tokens(pair: TokenizerPair, ids: list[int]) -> set[str | None]:
    """The tokens that the base's stop ids name, and the new tokens that hold one."""
    return _base_tokens(pair, ids) | {pair.token_at(id_) for id_ in pair.respeller.new_stops(ids)}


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
    """The settings that spell text, from both configs: transformers moves them between the two when it saves."""
    found = [entry for file in (CONFIG, GENERATION_CONFIG) for entry in entries(model.configs.get(file, {}))]
    return {path[-1]: value for path, value in found if path[-1] in TEXT_SETTINGS and value and isinstance(value, list)}


def _required(key: str, value: list[Any], respeller: Respeller) -> list[Any]:
    """The entries that the setting needs. Where they can't all be listed, those for the usual spelling of each text."""
    try:
        return respelled(key, value, GENERATION_CONFIG, respeller)
    except TokextError:
        if key not in ("bad_words_ids", "sequence_bias"):
            raise
    required: list[Any] = []
    for entry in value:
        if key == "sequence_bias":
            required.append([_usual_spelling(entry[0], respeller), entry[1]])
        else:
            required.append(_usual_spelling(entry, respeller))
    return required


def _usual_spelling(ids: list[int], respeller: Respeller) -> list[int]:
    return list(respeller.usual(ids) or respeller.extended.pieces([respeller.text(ids)])[0])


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

"""The files that a model ships beside its weights and its tokenizer: code, a licence, pooling modules, draft heads."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tokext.artifacts import ID_REMAP, INIT_SUMMARY, REMOVED_TOKENS, SUMMARY, ModelRef
from tokext.checkpoint.configs import CONFIG, Json, entries, read_if_config, size_keys
from tokext.checkpoint.weights import Weights, list_tensors
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.storage.hub import fetch_files, fetch_model, list_model_files
from tokext.storage.remote_model import TEMPLATES
from tokext.storage.side_files import folder_of_file, folders_of, is_draft, is_export, matches, side_names
from tokext.storage.weight_files import is_weight_file, weight_files
from tokext.tokenizer.load import TOKENIZER_CONFIG, TOKENIZER_JSON
from tokext.tokenizer.save import OTHER_VOCABULARY_FILES, TOKENIZER_FILES

logger = logging.getLogger(__name__)

MODULES = "modules.json"
"""sentence-transformers' list of the folders that follow the model."""

_SENTENCE_TRANSFORMERS_FILES = (MODULES, "sentence_bert_config.json", "config_sentence_transformers.json")
_WRITTEN_ANEW = (*TOKENIZER_FILES, *OTHER_VOCABULARY_FILES, SUMMARY, INIT_SUMMARY, ID_REMAP, REMOVED_TOKENS)
_TOKENIZER_SIGNS = (TOKENIZER_JSON, TOKENIZER_CONFIG, "vocab.json", "tokenizer.model", "tekken.json")
_SHAPE_KEYS = ("model_type", "hidden_size", "num_hidden_layers", "n_embd", "n_layer")
_PER_TOKEN_MODULE = re.compile(r"Splade|StaticEmbedding|WordWeights|WordEmbeddings|BoW|Router|Asym")


@dataclass(frozen=True)
class Companions:
    """A model's side files. Other exports of its weights and a trainer's files are not among them."""

    folder: Path
    names: list[str]
    """Relative paths. The model's JSON configs are included."""

    @property
    def loaded_with_model(self) -> list[str]:
        """The side files that affect the model's output: sentence-transformers' files and side weights."""
        weights = [name for name in self.names if is_weight_file(name)]
        folders = {*module_folders(self.folder), *map(folder_of_file, weights)} - {"."}
        configs = [name for name in self.names if folder_of_file(name) in folders and name.endswith(".json")]
        return [*(name for name in self.names if name in _SENTENCE_TRANSFORMERS_FILES), *configs, *weights]

    def bound_to_vocabulary(self, sizes: Collection[int]) -> Iterator[tuple[str, str]]:
        """Each file that only works with the model's present tokens, and why. `sizes` count its tokens and its rows."""
        for module in _modules(self.folder):
            if _PER_TOKEN_MODULE.search(str(module.get("type"))):
                yield MODULES, f"names the module {module['type']}, which works token by token"
        for name in self.names:
            reason = self._dependence(name, sizes)
            if reason:
                yield name, reason

    def _dependence(self, name: str, sizes: Collection[int]) -> str | None:
        """How one file depends on the vocabulary, or None if it doesn't."""
        path = self.folder / name
        shapes = _shapes_in(path)
        if shapes is None:
            return "can't be opened to see whether token ids index it"
        for tensor, shape in shapes.items():
            if not set(sizes).isdisjoint(shape):
                return f"holds {tensor} of shape {list(shape)}, with an entry for each token"
        # A draft head may borrow the base's matrices, and so have none to tell it by.
        if shapes and is_draft(name):
            return "is a draft head, which predicts the old tokens"
        if "/" in name and matches(name, [CONFIG]):
            for keys, size in size_keys(read_if_config(path) or {}).items():
                if size in sizes:
                    return f"has {size:,} as `{'.'.join(keys)}`"
        return None


def fetch_companions(model: ModelRef) -> Companions:
    """The model's side files, downloaded if need be into the folder that `fetch_model` gives."""
    listed = list_model_files(model)
    folder = fetch_files(model, [name for name in listed if "/" not in name and name.endswith(".json")])
    modules = module_folders(folder)
    own_weights = weight_files(folder, listed.__contains__)
    names = [name for name in side_names(listed, modules) if name not in own_weights]
    names = [name for name in names if not name.startswith(TEMPLATES)]
    names = [name for name in names if "/" in name or not matches(name, _WRITTEN_ANEW)]
    # Configs come first, so that a second copy of the model is never downloaded.
    fetch_files(model, [name for name in names if matches(name, [CONFIG])])
    copies = _copies(folder, names) - set(modules)
    names = [name for name in names if copies.isdisjoint(folders_of(name))]
    fetch_files(model, names)
    whole = _whole_models(model, folder, names)
    copies = set(map(folder_of_file, whole))
    names = [name for name in names if name not in whole and copies.isdisjoint(folders_of(name))]
    left_out = [name for name in listed if is_export(name) and name not in (*names, *own_weights)]
    if left_out:
        logger.info("%d files, such as %s, are other copies of the base's weights.", len(left_out), left_out[0])
    return Companions(folder, names)


def check_carriable(companions: Companions, sizes: Collection[int]) -> None:
    """Raise `side_file_not_carried` for a side file that would be wrong beside another vocabulary."""
    for name, reason in companions.bound_to_vocabulary(sizes):
        raise TokextError(
            "side_file_not_carried",
            f"the base's {name} {reason}, so it can't go with the new vocabulary",
            "Extend a copy of the base without that part, and train the part anew for the trained model.",
        )


def module_folders(folder: Path) -> list[str]:
    """The subfolders that the model's `modules.json` names."""
    paths = [str(PurePosixPath(module.get("path") or ".")) for module in _modules(folder)]
    return [path for path in paths if not path.startswith((".", "/"))]


def _modules(folder: Path) -> list[Json]:
    if not (folder / MODULES).exists():
        return []
    return [module for module in read_json(folder / MODULES) if isinstance(module, dict)]


def _copies(folder: Path, names: list[str]) -> set[str]:
    """The subfolders that hold the model again, perhaps quantized or less trained, or just its tokenizer."""
    shape = _shape(folder / CONFIG)
    with_weights = {each for name in names if is_weight_file(name) for each in folders_of(name)}
    copies = set()
    for name in names:
        if matches(name, [CONFIG]) and _shape(folder / name) == shape and not is_draft(name):
            copies.add(folder_of_file(name))
        if matches(name, _TOKENIZER_SIGNS) and folder_of_file(name) not in with_weights:
            copies.add(folder_of_file(name))
    return copies


def _shape(config: Path) -> dict[Any, Any]:
    """The architecture, width and depth that a config states."""
    return {path: value for path, value in entries(read_if_config(config) or {}) if path[-1] in _SHAPE_KEYS}


def _shapes_in(path: Path) -> dict[str, tuple[int, ...]] | None:
    """The shape of each tensor in a file, which may have none. None if it can't be opened without running code."""
    try:
        if path.suffix == ".npy":
            return {"an array": np.load(path, mmap_mode="r").shape}
        if is_weight_file(path.name):
            return {tensor.name: tensor.shape for tensor in list_tensors(path)}
        return {}
    except (TokextError, ValueError, EOFError):
        return None


def _whole_models(model: ModelRef, folder: Path, names: list[str]) -> list[str]:
    """The files that have a tensor of the same shape for each of the model's, under whatever names."""
    candidates = [name for name in names if is_weight_file(name) and not is_draft(name)]
    if not candidates:
        return []
    own = Counter(tensor.shape for tensor in Weights(fetch_model(model)).tensors.values())
    return [name for name in candidates if own <= Counter((_shapes_in(folder / name) or {}).values())]

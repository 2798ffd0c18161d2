"""The resized model's configs, and what untying it takes."""

import logging
from typing import Any

from tokext.checkpoint.configs import (
    CONFIG,
    Json,
    KeyPath,
    edited,
    entries,
    id_changes,
    in_other_modality,
    size_changes,
    text_changes,
)
from tokext.checkpoint.dtypes import DTYPE_KEYS
from tokext.checkpoint.layout import TIE_KEY
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.quantization import in_quantization
from tokext.checkpoint.respelling import Respeller
from tokext.checkpoint.row_plan import RowPlan
from tokext.errors import TokextError
from tokext.tokenizer.bpe import Bpe

logger = logging.getLogger(__name__)


def resized_configs(
    model: StoredModel, plan: RowPlan, base: Bpe, extended: Bpe, tied: bool, dtype: str
) -> dict[str, Json]:
    """The resized model's JSON configs that change, by relative path. No other key is touched."""
    # By spelling, so that a config can follow a token that `replace` removed and then learned again.
    moved = {id_: extended.ids[token] for id_, token in enumerate(base.tokens) if token in extended.ids}
    respeller = Respeller(base, extended, plan.survivors)
    configs = {}
    for file, stated in model.configs.items():
        config = model.config if file == CONFIG else stated
        changes: dict[KeyPath, Any] = {
            **id_changes(config, file, model.layout.rows, plan, moved),
            **text_changes(config, file, model.layout.rows, respeller),
            **size_changes(config, model.layout.rows, plan),
        }
        if file == CONFIG:
            changes |= _tie_changes(model, tied) | _dtype_changes(stated, dtype)
        if changes:
            configs[file] = edited(stated, changes)
    return configs


def untied_names(model: StoredModel) -> tuple[str, str]:
    """The names under which a tied model finds its input matrix and its head, once its config unties them."""
    layout, skeleton = model.layout, model.skeleton
    if skeleton is None:
        if layout.input == layout.output:
            raise _cannot_untie("only the model's own code knows the name of its head", "Set `trust_remote_code=true`")
        return layout.input, layout.output
    config = edited(model.configs[CONFIG], _tie_changes(model, tied=False))
    rebuilt = skeleton.rebuilt(config)
    tied, untied = skeleton.tensors, rebuilt.tensors
    if rebuilt.tied or len({*map(id, untied.values())}) - len({*map(id, tied.values())}) != 1:
        raise _cannot_untie(
            f"`{TIE_KEY}` doesn't govern just the two matrices in this architecture", "Use another base"
        )
    input_, output = (
        next((stored for stored in names if stored in model.weights.tensors), names[0])
        for name in (skeleton.input_name, skeleton.output_name)
        for names in [skeleton.stored_names(name, tied[name])]
    )
    return input_, output


def _tie_changes(model: StoredModel, tied: bool) -> dict[KeyPath, bool]:
    if tied:
        return {}
    # Class defaults differ between versions of transformers, so an untied model always says that it is.
    flags = [path for path, _ in entries(model.config) if path[-1] == TIE_KEY and not in_other_modality(path)]
    if model.layout.says_tied and not model.layout.tied:
        logger.warning("The base says that its embeddings are tied, but loads two matrices. They stay separate.")
    return dict.fromkeys([(TIE_KEY,), *flags], False)


def _dtype_changes(stated: Json, dtype: str) -> dict[KeyPath, str]:
    if dtype == "auto":
        return {}
    paths = [path for path, value in entries(stated) if path[-1] in DTYPE_KEYS and value and not in_quantization(path)]
    return dict.fromkeys(paths if any(len(path) == 1 for path in paths) else [*paths, ("dtype",)], dtype)


def _cannot_untie(cause: str, remedy: str) -> TokextError:
    return TokextError("cannot_untie", cause, f"{remedy}, or leave `untie` off.")

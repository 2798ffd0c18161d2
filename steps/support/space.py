"""The weights that a run will read and write, and where."""

import tempfile
from pathlib import Path

from zenml.client import Client
from zenml.utils import io_utils

from tokext.artifacts import Fingerprint, ModelRef
from tokext.checkpoint.dtypes import BYTES_PER_VALUE, stated_bytes_per_value
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.errors import TokextError
from tokext.storage.disk import Need, device_of, require_space
from tokext.storage.hub import read_model_config, weight_sizes
from tokext.storage.urls import redact
from tokext.storage.weight_files import missing_weights

# For the new rows and the small files.
_GROWTH = 1.1


def check_space(base: Fingerprint, dtype: str, *, builds_here: bool, registry_folder: Path | None = None) -> None:
    """Raise `not_enough_disk` unless the base's weights fit and, if `builds_here`, each copy of the checkpoint."""
    require_space(space_needs(base.model, dtype, builds_here=builds_here, registry_folder=registry_folder))


def space_needs(base: ModelRef, dtype: str, *, builds_here: bool, registry_folder: Path | None = None) -> list[Need]:
    """The bytes of the base that have yet to be fetched and then, if `builds_here`, of each copy of the checkpoint."""
    weights = weight_sizes(base)
    needs: list[Need] = [(weights.folder, weights.missing_bytes, "the base's weights")]
    if builds_here:
        config = read_model_config(base) or {}
        stored = stated_bytes_per_value(config, 2)
        size = int(weights.total_bytes * _GROWTH * BYTES_PER_VALUE.get(dtype, stored) / stored)
        store = Client().active_stack.artifact_store.path
        folder = Path(tempfile.gettempdir() if io_utils.is_remote(store) else store)
        needs.append((folder, size, "the checkpoint"))
        if registry_folder and device_of(registry_folder) != device_of(folder):  # else the weights are linked
            needs.append((registry_folder, size, "the registered version"))
    return needs


def has_weights(base: ModelRef) -> bool:
    """Whether a checkpoint can be built from the base."""
    return bool(weight_sizes(base).total_bytes) and read_model_config(base) is not None


def require_weights(config: PipelineConfig) -> None:
    """Raise `missing_weights` if the run would build a checkpoint from a base that has only a tokenizer."""
    if not config.reads_weights:
        return
    if not weight_sizes(config.base).total_bytes:
        cause = missing_weights(redact(config.model_id)).cause
    elif read_model_config(config.base) is None:
        cause = f"{redact(config.model_id)} holds no config.json"
    else:
        return
    other = "leave out `engines`" if isinstance(config, SweepConfig) else "add `tokenizer_only=true`"
    remedy = f"Give `model_id` a model in Hugging Face format, or {other} to extend and measure the tokenizer alone."
    raise TokextError("missing_weights", cause, remedy)

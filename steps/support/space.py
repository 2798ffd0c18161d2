"""What a run will write, and where."""

import tempfile
from pathlib import Path

from zenml.client import Client
from zenml.utils import io_utils

from tokext.artifacts import Fingerprint
from tokext.checkpoint.dtypes import BYTES_PER_VALUE, stated_bytes_per_value
from tokext.storage.disk import Need, device_of, require_space
from tokext.storage.hub import read_model_config, weight_sizes

# For the new rows and the small files.
_GROWTH = 1.1


def check_space(base: Fingerprint, dtype: str, *, builds_here: bool, registry_folder: Path | None = None) -> None:
    """Raise `not_enough_disk` unless the base's weights fit and, if `builds_here`, each copy of the checkpoint."""
    weights = weight_sizes(base.model)
    needs: list[Need] = [(weights.folder, weights.missing_bytes, "the base's weights")]
    if builds_here:
        config = read_model_config(base.model) or {}
        stored = stated_bytes_per_value(config, 2)
        size = int(weights.total_bytes * _GROWTH * BYTES_PER_VALUE.get(dtype, stored) / stored)
        store = Client().active_stack.artifact_store.path
        folder = Path(tempfile.gettempdir() if io_utils.is_remote(store) else store)
        needs.append((folder, size, "the checkpoint"))
        if registry_folder and device_of(registry_folder) != device_of(folder):  # else the weights are linked
            needs.append((registry_folder, size, "the registered version"))
    require_space(needs)

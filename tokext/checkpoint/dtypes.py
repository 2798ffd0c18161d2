"""The size of a weight in each dtype that a config can name. It imports no torch, so that planning steps stay light."""

from collections.abc import Mapping
from typing import Any

BYTES_PER_VALUE = {"float32": 4, "float16": 2, "bfloat16": 2}
DTYPE_KEYS = ("dtype", "torch_dtype")


def stated_bytes_per_value(config: Mapping[str, Any], default: int) -> int:
    """The bytes per weight of the dtype that a `config.json` states, or `default` if it states none."""
    for key in DTYPE_KEYS:
        if config.get(key):
            return BYTES_PER_VALUE.get(str(config[key]), default)
    return default

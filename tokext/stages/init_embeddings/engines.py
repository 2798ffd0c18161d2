"""The engines, by `method`. Each has a block of the same name in the config."""

from collections.abc import Callable
from typing import Any

from tokext.stages.init_embeddings.baseline import Baseline
from tokext.stages.init_embeddings.calibrated import Calibrated
from tokext.stages.init_embeddings.focus import Focus
from tokext.stages.init_embeddings.subword import Subword
from tokext.stages.init_embeddings.task import Engine, Task

ENGINES: dict[str, Callable[[Any, Task], Engine]] = {
    "baseline": Baseline,
    "focus": Focus,
    "calibrated": Calibrated,
    "subword": Subword,
}

"""Keys of `tokext clean`."""

from pydantic import Field

from tokext.config.base import Config
from tokext.config.model_names import ModelName


class CleanConfig(Config):
    """Which stored checkpoints to look at, and whether to delete those that nothing needs."""

    delete: bool = Field(False, description="Really delete. Without it, only list what would go.")
    name: ModelName | None = Field(None, description="Only this registered model's checkpoints. Unset: all.")
    release: list[str] = Field(
        default_factory=list,
        description="What no job needs: `models:/NAME/VERSION`, a dead run as `runs:/ID`, or a folder of token files.",
    )

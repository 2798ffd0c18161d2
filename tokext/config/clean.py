"""Keys of `tokext clean`."""

from pydantic import Field

from tokext.config.base import Config


class CleanConfig(Config):
    """Which stored checkpoints to look at, and whether to delete those that nothing needs."""

    delete: bool = Field(False, description="Really delete. Without it, only list what would go.")
    name: str | None = Field(
        None, pattern=r"^\w[\w.-]*$", description="Only this registered model's checkpoints. Unset: all of tokext's."
    )
    release: list[str] = Field(
        default_factory=list, description="Handed-off versions that no job needs any more, as `models:/NAME/VERSION`."
    )

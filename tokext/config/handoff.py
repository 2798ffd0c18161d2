"""Keys of `tokext handoff`."""

from pydantic import Field

from tokext.config.base import Config


class HandoffConfig(Config):
    """Which registered version to fetch, and where to put it."""

    model: str = Field(description="`models:/NAME@ALIAS` or `models:/NAME/VERSION`: the command's first argument.")
    output_dir: str | None = Field(None, description="Where to put it. Unset: `$TOKEXT_HOME/handoff/NAME/VERSION`.")
    allow_failed: bool = Field(False, description="Fetch a version although it failed its gates.")

"""Keys of `tokext schedule`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tokext.config.base import Config
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.errors import TokextError
from tokext.storage.paths import expand_home

_FIELDS = {"minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 6)}
_TERM = re.compile(r"\*(?:/[1-9]\d*)?|(\d+)(?:-(\d+)(?:/[1-9]\d*)?)?", re.ASCII)


def _check_cron(expression: str) -> str:
    """Accepts only what cron and Kubernetes read alike."""
    fields = expression.split()
    if len(fields) != len(_FIELDS):
        raise ValueError(f"It should have five fields: {', '.join(_FIELDS)}")
    for field, (name, (low, high)) in zip(fields, _FIELDS.items(), strict=True):
        for term in field.split(","):
            parts = _TERM.fullmatch(term)
            if not parts or not low <= int(parts[1] or low) <= int(parts[2] or parts[1] or high) <= high:
                raise ValueError(f"The {name} should be `*`, or numbers or ranges from {low} to {high}")
    return " ".join(fields)


class ScheduleEntry(Config):
    """One retraining schedule: a language, a cron expression and a pipeline file."""

    language: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")
    cron: Annotated[str, AfterValidator(_check_cron)]
    config: str = Field(min_length=1)
    name: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")

    @model_validator(mode="after")
    def _has_a_label(self) -> Self:
        if not (self.language or self.name):
            remedy = "Set `language`; or, for a config with `languages`, set `name`."
            raise TokextError("missing_key", f"the schedule for {self.config} has no `language`", remedy)
        return self

    @property
    def label(self) -> str:
        """The schedule's name, which is its language unless one is given."""
        return self.name or str(self.language)

    def read(self) -> tuple[PipelineConfig, dict[str, Any]]:
        """The pipeline's config for this language, and ZenML's keys."""
        keys, zenml_keys = read_pipeline_file(self.config)
        if not self.language:
            return PipelineConfig.parse(keys), zenml_keys
        config = PipelineConfig.parse(keys | {"language": self.language})
        find = config.extend.target_language
        if keys.get("language") and find(keys["language"]).name != find(self.language).name:
            cause = f"the schedule for {self.language} names {self.config}, which is for {keys['language']}"
            raise TokextError("invalid_value", cause, "Make the two agree.")
        return config, zenml_keys


class ScheduleConfig(Config):
    """The keys of `tokext schedule`: an action, and the schedules that should exist."""

    action: Literal["apply", "list", "remove"] = Field(description="The command's first argument.")
    schedules: list[ScheduleEntry] | None = Field(
        None, description="Each has `cron`, `config` (a pipeline file), and a `language` or a `name`, or both."
    )
    name: str | None = Field(None, description="The one schedule to `remove`. Unset: those in `schedules`.")
    force: bool = Field(False, description="Replace or remove a schedule although that ends its running tick.")

    @model_validator(mode="after")
    def _says_what_to_change(self) -> Self:
        if self.name and self.action != "remove":
            raise TokextError("invalid_value", f"`{self.action}` takes no `name`", "It goes with `remove` alone.")
        if self.schedules is None and not self.name and self.action != "list":
            remedy = "Pass `-c FILE.yaml`" + (", or `name=NAME`." if self.action == "remove" else ".")
            raise TokextError("missing_key", "`schedules` is not set", remedy)
        labels = [entry.label for entry in self.schedules or []]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise TokextError("duplicate_schedule", f"two schedules are named {twice[0]}", "Give one of them a `name`.")
        return self

    def relative_to(self, folder: Path) -> Self:
        """A copy in which each pipeline file's path is resolved from `folder`."""
        entries = [
            entry.model_copy(update={"config": str((folder / expand_home(entry.config)).absolute())})
            for entry in self.schedules or []
        ]
        return self.model_copy(update={"schedules": entries}) if entries else self

"""The file that ZenML runs a pipeline from. It is checked strictly, since ZenML ignores keys that it doesn't know."""

import tempfile
from functools import cache
from typing import Any

import yaml
from pydantic import ValidationError
from zenml.config.pipeline_run_configuration import PipelineRunConfiguration

from tokext.config.pipeline import PipelineConfig
from tokext.errors import TokextError, did_you_mean, together
from tokext.pipelines.runtime.credentials import refuse_credentials


def write_run_file(config: PipelineConfig, zenml_keys: dict[str, Any]) -> str:
    """Write our config and ZenML's own keys as a temporary run file, and return its path."""
    if mistakes := zenml_mistakes(type(config), zenml_keys):
        raise together(mistakes)
    refuse_credentials(zenml_keys | config.as_configured())
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=_scratch().name, delete=False) as file:
        yaml.safe_dump({**zenml_keys, "parameters": config.as_configured()}, file)
    return file.name


def zenml_mistakes(kind: type[PipelineConfig], zenml_keys: dict[str, Any]) -> list[TokextError]:
    """An error for each bad key or value beside `parameters`, which holds the keys of `kind`."""
    known, mistakes = list(PipelineRunConfiguration.model_fields), []
    for key in sorted(map(str, zenml_keys.keys() - known)):
        hint = "Move it under `parameters`." if key in kind.model_fields else did_you_mean(key, known)
        mistakes.append(TokextError("unknown_key", f"`{key}` is not one of ZenML's keys", hint.strip() or "Remove it."))
    try:
        PipelineRunConfiguration.model_validate({key: zenml_keys[key] for key in known if key in zenml_keys})
    except ValidationError as error:
        # A value that fits none of a key's types has an error for each.
        for detail in {detail["loc"][:1]: detail for detail in reversed(error.errors())}.values():
            key = ".".join(map(str, detail["loc"]))
            mistakes.append(TokextError("invalid_value", f"ZenML refuses `{key}`", f"{detail['msg']}."))
    return mistakes


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Lasts as long as the process, because ZenML reads a run's file again at each launch."""
    return tempfile.TemporaryDirectory(prefix="tokext-")

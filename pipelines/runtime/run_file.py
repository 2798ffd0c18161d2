"""The file that ZenML runs a pipeline from.

It is checked strictly, since ZenML ignores keys that it doesn't know, and would store any credential in it.
"""

import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import yaml
from pydantic import ValidationError
from zenml.config.pipeline_run_configuration import PipelineRunConfiguration

from tokext.config.pipeline import PipelineConfig
from tokext.errors import TokextError, did_you_mean, together
from tokext.storage.urls import has_credential

_REMEDY = (
    "Take it out, and give it in the environment (on a cluster, in `credentials_secret`): the store's own variables, "
    'FSSPEC_SFTP_PASSWORD, or FSSPEC_HTTP=\'{"headers": {"Authorization": "..."}}\'. '
    "For a signed link, download the file or name its bucket."
)


def write_run_file(config: PipelineConfig, zenml_keys: dict[str, Any]) -> str:
    """Write our config and ZenML's own keys as a temporary run file, and return its path."""
    mistakes = zenml_mistakes(type(config), zenml_keys)
    if mistakes:
        raise together(mistakes)
    refuse_credentials(zenml_keys | config.as_configured())
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=_scratch().name, delete=False) as file:
        yaml.safe_dump({**zenml_keys, "parameters": config.as_configured()}, file)
    return file.name


def is_run_file(path: str) -> bool:
    """Whether `write_run_file` wrote that file, which is gone with this process."""
    return str(path).startswith(_scratch().name)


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


def refuse_credentials(keys: Mapping[str, Any]) -> None:
    """Raise `credential_in_url` for each key, at any depth, whose value has a URL with a password or a signature."""
    errors = [
        TokextError("credential_in_url", f"`{key}` has a URL with a credential, which ZenML would store", _REMEDY)
        for key, value in _strings(keys)
        if has_credential(value)
    ]
    if errors:
        raise together(errors)


def _strings(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each string in JSON-like data, under its dotted key."""
    if isinstance(data, list):
        data = dict(enumerate(data))
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from _strings(value, (*path, str(key)))
    elif isinstance(data, str):
        yield ".".join(path), data

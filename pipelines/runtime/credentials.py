"""Refusing a config that holds a credential. ZenML would keep it in its database, its artifacts and its schedules."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokext.errors import TokextError, together
from tokext.storage.urls import has_credential

_REMEDY = (
    "Take it out, and give it in the environment (on a cluster, in `credentials_secret`): the store's own variables, "
    'FSSPEC_SFTP_PASSWORD, or FSSPEC_HTTP=\'{"headers": {"Authorization": "..."}}\'. '
    "For a signed link, download the file or name its bucket."
)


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

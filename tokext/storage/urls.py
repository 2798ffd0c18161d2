"""Telling URLs from paths, and keeping their credentials out of what is shown and stored."""

import re
from collections.abc import Mapping
from typing import Any

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")


def is_url(path: str) -> bool:
    """Whether `path` names a scheme, such as `s3://`."""
    return "://" in path


def is_model_uri(name: str) -> bool:
    """Whether `name` is a `models:/` URI, which names a version in the MLflow registry."""
    return name.startswith("models:")


def redact(text: str) -> str:
    """`text` without the passwords and signed queries of its URLs."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def redact_values(data: Any) -> Any:
    """A copy of JSON-like data with every string redacted."""
    if isinstance(data, Mapping):
        return {key: redact_values(value) for key, value in data.items()}
    if isinstance(data, list):
        return [redact_values(value) for value in data]
    return redact(data) if isinstance(data, str) else data

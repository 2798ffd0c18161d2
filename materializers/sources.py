"""Stable import paths for what ZenML records."""

from typing import Any, TypeVar

from zenml.config.source import Source, SourceType
from zenml.utils.source_utils import ZENML_SOURCE_ATTRIBUTE_NAME

Named = TypeVar("Named", bound=Any)


def pin_source(target: Named) -> Named:
    """Make ZenML record `target` under its import path, such as `tokext.steps.x`, and return it.

    In a checkout ZenML would go by file path and record `steps.x`, which no installed copy can load.
    """
    source = Source(module=target.__module__, attribute=target.__name__, type=SourceType.UNKNOWN)
    setattr(target, ZENML_SOURCE_ATTRIBUTE_NAME, source)
    return target

"""The one rule for the names of registered models, and the `models:/` URIs that hold them."""

from typing import Annotated, NamedTuple

import regex
from pydantic import AfterValidator

from tokext.errors import TokextError

# Unlike `re`'s, this `\w` takes combining marks, such as the vowels of हिन्दी. A name made from a folder's may hold ².
_NAME = r"[\w\p{N}][\w\p{N}.-]*"
_URI = regex.compile(rf"models:/(?P<name>{_NAME})(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]+))")


def _check_name(name: str) -> str:
    if not regex.fullmatch(_NAME, name):
        raise ValueError("It should be letters, digits and `_` of any script, with `.` and `-` only after the first")
    return name


ModelName = Annotated[str, AfterValidator(_check_name)]


class ModelUri(NamedTuple):
    """A registered model's name, with either an alias or a version number."""

    name: str
    alias: str | None
    version: str | None


def parse_model_uri(uri: str) -> ModelUri:
    """The parts of `models:/NAME@ALIAS` or `models:/NAME/VERSION`."""
    if not (parts := _URI.fullmatch(uri)):
        remedy = "Write models:/NAME@ALIAS or models:/NAME/VERSION."
        raise TokextError("invalid_model_uri", f"can't read `{uri}`", remedy)
    return ModelUri(*parts.groups())

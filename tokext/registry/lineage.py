"""How versions descend from one another, and which of them agree on what their ids mean."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.config.model_names import parse_model_uri
from tokext.formats import read_json
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import (
    BASE_REVISION_TAG,
    BASE_TAG,
    IDS_TAG,
    ORIGIN_REVISION_TAG,
    ORIGIN_TAG,
    PARENT_TAG,
    TRAINED_TAG,
    fetch_tokenizer,
    ids_tag,
    pinned_uri,
)
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import read_bpe, tokenizer_digest
from tokext.tokenizer.load import TOKENIZER_CONFIG
from tokext.tokenizer.portability import loader_limits


def descent_tags(parent: ModelVersion) -> dict[str, str]:
    """The tags of a version made from `parent`: that parent, and the original base that they both come from."""
    tags = parent.tags
    return {
        PARENT_TAG: pinned_uri(parent),
        ORIGIN_TAG: tags.get(ORIGIN_TAG, tags.get(BASE_TAG, "")),
        ORIGIN_REVISION_TAG: tags.get(ORIGIN_REVISION_TAG, tags.get(BASE_REVISION_TAG, "")),
    }


def ancestors(client: MlflowClient, version: ModelVersion) -> Iterator[ModelVersion]:
    """The version's parent, that one's parent, and so on, as far as their records exist."""
    seen = {pinned_uri(version)}  # numbers start again when a model is deleted, which could close a circle
    with unless_missing():
        while (uri := version.tags.get(PARENT_TAG)) and uri not in seen:
            seen.add(uri)
            name, _, number = parse_model_uri(uri)
            version = client.get_model_version(name, str(number))
            yield version


def nearest_trained(client: MlflowClient, version: ModelVersion) -> ModelVersion | None:
    """The nearest of the version and its ancestors that is trained, or that a trained version descends from."""
    trained = list(all_pages(client.search_model_versions, f"tags.`{TRAINED_TAG}` = 'true'"))
    trained_on = {pinned_uri(each) for one in trained for each in (one, *ancestors(client, one))}
    return next((each for each in (version, *ancestors(client, version)) if pinned_uri(each) in trained_on), None)


def stored_ids(client: MlflowClient, version: ModelVersion) -> str | None:
    """The version's `IDS_TAG`, worked out once for one that was registered without it. None if its files are gone."""
    if IDS_TAG in version.tags:
        return str(version.tags[IDS_TAG])
    with tempfile.TemporaryDirectory(prefix="tokext-") as folder:
        if not fetch_tokenizer(client, version, Path(folder)):
            return None
        ids = ids_tag(Path(folder))
    with suppress(MlflowException):  # a reader may lack the right to tag
        client.set_model_version_tag(version.name, version.version, IDS_TAG, ids)
    return ids


def compatible(client: MlflowClient, bpe: Bpe, versions: Iterable[ModelVersion]) -> list[ModelVersion]:
    """Those of the versions whose every id has the same text in `bpe`, so that their token files are valid for it."""
    digest_of_first = cache(partial(tokenizer_digest, bpe))
    known = ((version, ids.split(":")) for version in versions if (ids := stored_ids(client, version)))
    return [version for version, (size, digest) in known if digest_of_first(int(size)) == digest]


def failing_loaders(folder: Path) -> list[str]:
    """A warning for each range of transformers' versions that can't load the folder's tokenizer."""
    limits = loader_limits(read_json(folder / TOKENIZER_CONFIG), read_bpe(folder), asks_for_mistral_fix=False)
    return [limit for limit in limits if limit.startswith("needs_")]

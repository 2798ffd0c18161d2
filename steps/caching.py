"""What ZenML's cache doesn't see by itself: our code, and artifacts whose files are gone."""

import hashlib
import logging
import os
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from zenml import log_metadata
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.io import fileio
from zenml.models import StepRunResponse
from zenml.utils.pagination_utils import depaginate

from tokext.materializers.base import DAMAGE_MARK
from tokext.materializers.folders import DIGESTS
from tokext.materializers.sources import pin_source
from tokext.steps.support.code_use import modules_used
from tokext.storage.digests import file_digest, json_digest
from tokext.storage.paths import expand_home

logger = logging.getLogger(__name__)

CODE_KEY = "tokext_code"
_PACKAGES = ("tokext", "tokext.materializers", "tokext.steps")
# No step names these, yet they wrap it, store its outputs, or are data.
_ALWAYS_USED = ("tokext.steps.definition", "tokext.materializers", "tokext.languages.languages.toml")
_LIBRARIES = ("tokenizers", "torch", "transformers")


@pin_source
def code_digest() -> str:
    """A digest of all of tokext's source. Schedules that earlier releases stored name it as their cache key."""
    return _digest_of(_sources())


def code_key(function: Callable[..., Any]) -> Callable[[], str]:
    """The function that gives a digest of the code that the step `function` uses, for its cache key.

    ZenML finds it by its import path, so it is put beside the step, as `<step>_code`.
    """

    def key() -> str:
        sources = _sources()
        used = modules_used(sources, function.__module__, function.__name__)
        return _digest_of({name: sources[name] for name in sources if name in used or name.startswith(_ALWAYS_USED)})

    key.__module__, key.__name__ = function.__module__, f"{function.__name__}_code"
    setattr(sys.modules[key.__module__], key.__name__, pin_source(key))
    return key


def _digest_of(sources: Mapping[str, bytes]) -> str:
    """A digest of the sources, the user's language profiles, and the versions of the libraries that shape results."""
    files = {name: hashlib.sha256(source).hexdigest() for name, source in sources.items()}
    profiles = os.environ.get("TOKEXT_LANGUAGES")
    return json_digest([files, _library_versions(), profiles and file_digest(expand_home(profiles))])


@cache
def _library_versions() -> list[str]:
    return [version(library) for library in _LIBRARIES]


@cache
def _sources() -> dict[str, bytes]:
    """Each module's source, and the built-in languages. Read once: a process runs the code that it has imported."""
    sources = {}
    for package in _PACKAGES:
        root = Path(import_module(package).__path__[0])
        for path in [*root.rglob("*.py"), *root.rglob("*.toml")]:
            name = ".".join([package, *path.relative_to(root).parts]).removesuffix(".py").removesuffix(".__init__")
            sources[name] = path.read_bytes()
    return dict(sorted(sources.items()))


@pin_source
def never_the_same() -> str:
    """A random cache key, for steps that must always run."""
    return uuid.uuid4().hex


def expire_steps_without_files() -> None:
    """Take our earlier steps out of the cache if their outputs in the active store are gone or damaged."""
    client = Client()
    store_id = client.active_stack.artifact_store.id
    query = {"status": ExecutionStatus.COMPLETED.value, "run_metadata": f"{CODE_KEY}:notequals:none"}
    for step_run in depaginate(client.list_run_steps, cache_expired=False, hydrate=True, **query):
        if _lost_files(step_run, store_id):
            logger.info("The output of an earlier `%s` is gone or damaged, so it leaves the cache.", step_run.name)
            client.update_step_run(step_run.id, cache_expires_at=step_run.created)


@pin_source
def mark_as_cacheable() -> None:
    """Tag the running step with the code's digest. `expire_steps_without_files` finds our steps by that tag."""
    log_metadata({CODE_KEY: code_digest()})


def _lost_files(step_run: StepRunResponse, store_id: uuid.UUID) -> bool:
    outputs = step_run.regular_outputs.values()
    uris = [artifact.uri for artifact in outputs if artifact.artifact_store_id == store_id]
    return len(outputs) < len(step_run.config.outputs) or not all(map(_has_payload, uris))


def _has_payload(uri: str) -> bool:
    names = set(fileio.listdir(uri)) if fileio.exists(uri) else set()
    return DAMAGE_MARK not in names and bool(names - {"visualization.html", DIGESTS})

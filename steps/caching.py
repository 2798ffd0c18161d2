"""What ZenML's cache doesn't see by itself: our code, and artifacts whose files are gone."""

import logging
import os
import uuid
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from zenml import log_metadata
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.io import fileio
from zenml.models import StepRunResponse
from zenml.utils.pagination_utils import depaginate

from tokext.materializers.base import DAMAGE_MARK
from tokext.materializers.folders import DIGESTS
from tokext.materializers.sources import pin_source
from tokext.storage.digests import file_digest, json_digest
from tokext.storage.paths import expand_home

logger = logging.getLogger(__name__)

CODE_KEY = "tokext_code"
_PACKAGES = ("tokext", "tokext.materializers", "tokext.steps")
_LIBRARIES = ("tokenizers", "torch", "transformers")


@pin_source
def code_digest() -> str:
    """A digest of tokext's source, of the libraries that shape its results, and of the user's language profiles."""
    profiles = os.environ.get("TOKEXT_LANGUAGES")
    return json_digest([_installed_code(), profiles and file_digest(expand_home(profiles))])


@cache
def _installed_code() -> dict[str, str]:
    """Each source file's digest and each library's version. Read once: a process runs the code that it has imported."""
    code = {library: version(library) for library in _LIBRARIES}
    for package in _PACKAGES:
        root = Path(import_module(package).__path__[0])
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.toml")]):
            code[".".join([package, *path.relative_to(root).parts])] = file_digest(path)
    return code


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
            expire(step_run)


def expire(step_run: StepRunResponse) -> None:
    """Take a step out of the cache. A training step's further nodes go too, since it can't run again without them."""
    client, steps = Client(), [step_run]
    if step_run.name.startswith("train_"):
        query = {"pipeline_run_id": step_run.pipeline_run_id, "name": f"startswith:{step_run.name}_"}
        steps += depaginate(client.list_run_steps, **query)
    for each in steps:
        client.update_step_run(each.original_step_run_id or each.id, cache_expires_at=each.created)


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

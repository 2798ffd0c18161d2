"""Finding a model's files, given a Hub id, a folder, a folder's URL or a `models:/` URI."""

import glob
import logging
import pkgutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from huggingface_hub import HfApi, get_cached_repo_tree, get_hf_file_metadata, hf_hub_url, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import disable_progress_bars, httpx

from tokext.artifacts import ModelRef
from tokext.errors import TokextError, first_line
from tokext.formats import read_json
from tokext.measurements import EvalText
from tokext.storage.paths import expand_home
from tokext.storage.remote_model import TEMPLATES, RemoteModel, is_top_level
from tokext.storage.retries import ATTEMPTS, TRANSIENT_STATUSES, retrying
from tokext.storage.staging import is_disk_full, list_files
from tokext.storage.urls import is_model_uri, is_url, redact
from tokext.storage.weight_files import WEIGHT_PATTERNS, is_weight_file, weight_files

# ZenML shows every library's INFO lines, and the Hub's client writes one for each request.
logging.getLogger("httpx2").setLevel(logging.WARNING)

# Those that `AutoTokenizer` fetches for every class, so that a cache which it filled is enough offline.
_TOKENIZER_FILES = [
    *("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", f"{TEMPLATES}*"),
]
_Result = TypeVar("_Result")
_VERSION_PLUGIN = "tokext.steps.support.mlflow_store:open_version"
"""The one call upward. It is looked up only for a `models:/` URI, so that nothing else loads MLflow or ZenML."""


class VersionSource(Protocol):
    """A registered version's files, as the registry's plug-in gives them."""

    uri: str
    digest: str

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each file."""

    @property
    def is_local(self) -> bool:
        """Whether fetching the weights takes no space."""

    def evaluation_texts(self) -> dict[str, EvalText]:
        """The texts that the version was measured on. That of its first language has the key `target`."""

    def fetch(self, *, weights: bool) -> Path:
        """A local folder with the small files and, if asked for, the weights."""


@dataclass(frozen=True)
class WeightSizes:
    """The size of a model's weights, and how much of that is still to be fetched."""

    folder: Path
    """Where the weights are, or will be once fetched."""
    total_bytes: int
    missing_bytes: int


def open_version(uri: str) -> AbstractContextManager[VersionSource]:
    """The version that a `models:/` URI names, in the registry that `tokext handoff` reads."""
    with redirect_stdout(sys.stderr):  # ZenML's log goes to what is stdout when it is imported
        return cast(AbstractContextManager[VersionSource], pkgutil.resolve_name(_VERSION_PLUGIN)(uri))


def pinned_name(name: str) -> str:
    """A version's numbered URI, since its alias may move during the work. Any other name as it is."""
    if not is_model_uri(name):
        return name
    with open_version(name) as version:
        return version.uri


def folder_of(name: str) -> Path:
    """The path that a key for a folder names. A `models:/` URI's is a local copy, which may lack the weights."""
    if is_model_uri(name):
        with open_version(name) as version:
            return version.fetch(weights=False)
    return expand_home(name)


def local_folder(model: ModelRef) -> Path | None:
    """The folder that `model` names, or None if it can only be a Hub id. A remote one is fetched, without weights."""
    model_id = model.model_id
    if is_model_uri(model_id):
        return folder_of(model_id)
    if is_url(model_id):
        return _fetch_small_files(RemoteModel(model_id, model.revision))
    path = expand_home(model_id)
    if path.is_dir():
        return path
    if path.exists() or model_id.startswith((".", "/", "~")) or model_id.endswith("/") or model_id.count("/") > 1:
        raise TokextError("model_not_found", f"{model_id} is not a folder", "Give a model's folder or its Hub id.")
    return None


def resolve_commit(model: ModelRef) -> str:
    """The commit that a Hub revision names now. Its tokenizer is fetched too, as transformers would not retry."""
    with disable_progress_bars():
        return _snapshot(model, allow_patterns=_TOKENIZER_FILES).name


def read_model_config(model: ModelRef) -> dict[str, Any] | None:
    """The model's `config.json`, or None for a bare tokenizer."""
    with disable_progress_bars():
        folder = local_folder(model) or _snapshot(model, allow_patterns=_TOKENIZER_FILES)
    path = folder / "config.json"
    return dict(read_json(path)) if path.exists() else None


def fetch_model(model: ModelRef) -> Path:
    """A local folder with the model's weights (in one format) and the small files beside them."""
    if is_model_uri(model.model_id):
        with open_version(model.model_id) as version:
            return version.fetch(weights=True)
    if is_url(model.model_id):
        remote = RemoteModel(model.model_id, model.revision)
        return remote.fetch(weight_files(_fetch_small_files(remote), remote.sizes.__contains__))
    folder = local_folder(model)
    if folder:
        return folder
    folder, weights = _small_hub_files(model)
    # The Hub's client draws its bars even for files that it has already.
    with disable_progress_bars() if all((folder / name).exists() for name in weights) else nullcontext():
        return _snapshot(
            replace(model, revision=folder.name), allow_patterns=[f"{TEMPLATES}*", "config.json", *weights]
        )


def list_model_files(model: ModelRef) -> dict[str, int]:
    """The bytes of each of the model's files, fetched or not, by relative path."""
    if is_model_uri(model.model_id):
        with open_version(model.model_id) as version:
            return version.sizes
    if is_url(model.model_id):
        return RemoteModel(model.model_id, model.revision).sizes
    folder = local_folder(model)
    if folder:
        return _local_sizes(folder)
    with disable_progress_bars():
        folder = _snapshot(model, allow_patterns=_TOKENIZER_FILES)
    try:
        return {file.path: file.size for file in get_cached_repo_tree(model.model_id, revision=folder.name)}
    except CachedRepoTreeNotFoundError:  # offline, with a cache that an older client filled
        return _local_sizes(folder)


def fetch_files(model: ModelRef, names: list[str]) -> Path:
    """The folder that `fetch_model` gives, with at least these of the model's files in it."""
    if is_model_uri(model.model_id):
        with open_version(model.model_id) as version:
            return version.fetch(weights=any(map(is_weight_file, names)))
    if is_url(model.model_id):
        return RemoteModel(model.model_id, model.revision).fetch(names)
    folder = local_folder(model)
    if folder:
        return folder
    with disable_progress_bars():
        return _snapshot(model, allow_patterns=["config.json", *map(glob.escape, names)])


def weight_sizes(model: ModelRef) -> WeightSizes:
    """The size of the weights that `fetch_model` gives, without fetching them."""
    if is_model_uri(model.model_id):
        with open_version(model.model_id) as version:
            folder, sizes = version.fetch(weights=version.is_local), version.sizes
        return _sum_sizes(folder, weight_files(folder, sizes.__contains__), lambda name: sizes.get(name, 0))
    if is_url(model.model_id):
        remote = RemoteModel(model.model_id, model.revision)
        folder = _fetch_small_files(remote)
        names = weight_files(folder, remote.sizes.__contains__)
        return _sum_sizes(folder, names, lambda name: remote.sizes.get(name, 0))
    local = local_folder(model)
    if local:
        return _sum_sizes(local, weight_files(local), lambda _: 0)
    with disable_progress_bars():
        folder, names = _small_hub_files(model)
    urls = {name: hf_hub_url(model.model_id, name, revision=folder.name) for name in names}
    return _sum_sizes(folder, names, lambda name: _ask_hub(model, lambda: get_hf_file_metadata(urls[name])).size or 0)


def remedy_for(error: Exception, otherwise: str) -> str:
    """What to do about a model or tokenizer that failed to load: trust its code if it asked, and else `otherwise`."""
    if "trust_remote_code" in str(error):
        return "Set `trust_remote_code=true` if you trust its code."
    return otherwise


def _local_sizes(folder: Path) -> dict[str, int]:
    """The bytes of each file under a folder. Symbolic links to subfolders are followed, as a module may be one."""
    links = [path.name for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
    names = [*list_files(folder), *(f"{link}/{name}" for link in links for name in list_files(folder / link))]
    return {name: (folder / name).stat().st_size for name in names if (folder / name).exists()}


def _sum_sizes(folder: Path, names: list[str], size_at_source: Callable[[str], int]) -> WeightSizes:
    present = sum((folder / name).stat().st_size for name in names if (folder / name).exists())
    missing = sum(size_at_source(name) for name in names if not (folder / name).exists())
    return WeightSizes(folder, present + missing, missing)


def _fetch_small_files(remote: RemoteModel) -> Path:
    return remote.fetch(name for name in remote.sizes if is_top_level(name) and not is_weight_file(name))


def _small_hub_files(model: ModelRef) -> tuple[Path, list[str]]:
    """The folder with the small files, and the names of the weights that belong in it."""
    with disable_progress_bars():
        folder = _snapshot(model, ignore_patterns=[*WEIGHT_PATTERNS, "*/*"])
    exists = partial(HfApi().file_exists, model.model_id, revision=folder.name)
    return folder, _ask_hub(model, lambda: weight_files(folder, exists))


def _snapshot(model: ModelRef, **patterns: Any) -> Path:
    return Path(_ask_hub(model, lambda: snapshot_download(model.model_id, revision=model.revision, **patterns)))


def _ask_hub(model: ModelRef, request: Callable[[], _Result]) -> _Result:
    """The result of `request`, which is retried while the Hub is out of reach. Each failure gets its name."""
    try:
        return retrying(model.model_id, _is_outage)(request)
    except (OSError, HFValidationError, httpx.HTTPError) as error:
        if is_disk_full(error):
            raise TokextError(
                "disk_full", f"no room to download {model.model_id}", "Free some space, or move HF_HOME."
            ) from None
        if _is_outage(error):
            raise TokextError(
                "hub_unavailable",
                f"{model.model_id} is not a folder, and the Hub didn't answer for it in {ATTEMPTS} tries "
                f"({redact(first_line(error.__cause__ or error))})",
                "Check the network and run again, or give a folder that holds the model.",
            ) from None
        raise TokextError(
            "model_not_found",
            f"{model.model_id} is not a folder, and the Hub did not serve it ({first_line(error)})",
            "Check the id and `revision`; for a gated model, set HF_TOKEN.",
        ) from None


def _is_outage(error: BaseException | None) -> bool:
    """Whether the error, or its cause, is a broken connection or a status that may pass."""
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in TRANSIENT_STATUSES
    if isinstance(error, httpx.TransportError):
        return True
    return error is not None and _is_outage(error.__cause__)

"""Finding a model's files, given a Hub id, a folder or a folder's URL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_download, hf_hub_url, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from tokext.artifacts import ModelRef
from tokext.errors import TokextError, first_line
from tokext.formats import read_json
from tokext.storage.remote_model import TEMPLATES, RemoteModel
from tokext.storage.staging import is_disk_full
from tokext.storage.urls import is_url
from tokext.storage.weight_files import WEIGHT_PATTERNS, is_weight_file, weight_files


@dataclass(frozen=True)
class WeightSizes:
    folder: Path
    """Where the weights are, or will be once fetched."""
    total_bytes: int
    missing_bytes: int


def local_folder(model: ModelRef) -> Path | None:
    """The folder that `model` names, or None if it can only be a Hub id. A URL's is fetched, without weights."""
    if is_url(model_id := model.model_id):
        return _fetch_small_files(RemoteModel(model_id, model.revision))
    path = Path(model_id).expanduser()
    if path.is_dir():
        return path
    if path.exists() or model_id.startswith((".", "/", "~")) or model_id.endswith("/") or model_id.count("/") > 1:
        raise TokextError("model_not_found", f"{model_id} is not a folder", "Give a model's folder or its Hub id.")
    return None


def resolve_commit(model: ModelRef) -> str:
    """The commit that a Hub revision names now."""
    with _hub_errors(model.model_id), disable_progress_bars():
        folder = snapshot_download(model.model_id, revision=model.revision, allow_patterns=["tokenizer_config.json"])
        return Path(folder).name


def read_model_config(model: ModelRef) -> dict[str, Any] | None:
    """The model's `config.json`, or None for a bare tokenizer."""
    if folder := local_folder(model):
        return dict(read_json(folder / "config.json")) if (folder / "config.json").exists() else None
    with _hub_errors(model.model_id):
        try:
            return dict(read_json(Path(hf_hub_download(model.model_id, "config.json", revision=model.revision))))
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            return None


def fetch_model(model: ModelRef) -> Path:
    """A local folder with the model's weights (in one format) and the small files beside them."""
    if is_url(model.model_id):
        remote = RemoteModel(model.model_id, model.revision)
        return remote.fetch(weight_files(_fetch_small_files(remote), remote.sizes.__contains__))
    if folder := local_folder(model):
        return folder
    with _hub_errors(model.model_id):
        folder, weights = _hub_snapshot(model)
        snapshot_download(model.model_id, revision=folder.name, allow_patterns=[f"{TEMPLATES}*", *weights])
        return folder


def weight_sizes(model: ModelRef) -> WeightSizes:
    """The size of the weights that `fetch_model` gives, without fetching them."""
    if is_url(model.model_id):
        remote = RemoteModel(model.model_id, model.revision)
        folder = _fetch_small_files(remote)
        names = weight_files(folder, remote.sizes.__contains__)
        return _sum_sizes(folder, names, lambda name: remote.sizes.get(name, 0))
    if local := local_folder(model):
        return _sum_sizes(local, weight_files(local), lambda _: 0)
    with _hub_errors(model.model_id), disable_progress_bars():
        folder, names = _hub_snapshot(model)
        urls = {name: hf_hub_url(model.model_id, name, revision=folder.name) for name in names}
        return _sum_sizes(folder, names, lambda name: get_hf_file_metadata(urls[name]).size or 0)


def _sum_sizes(folder: Path, names: list[str], size_at_source: Callable[[str], int]) -> WeightSizes:
    present = sum((folder / name).stat().st_size for name in names if (folder / name).exists())
    missing = sum(size_at_source(name) for name in names if not (folder / name).exists())
    return WeightSizes(folder, present + missing, missing)


def _fetch_small_files(remote: RemoteModel) -> Path:
    return remote.fetch(name for name in remote.sizes if not is_weight_file(name))


def _hub_snapshot(model: ModelRef) -> tuple[Path, list[str]]:
    """The folder with the small files, and the names of the weights that belong in it."""
    folder = Path(snapshot_download(model.model_id, revision=model.revision, ignore_patterns=[*WEIGHT_PATTERNS, "*/*"]))
    return folder, weight_files(folder, lambda name: HfApi().file_exists(model.model_id, name, revision=folder.name))


@contextmanager
def _hub_errors(model_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HFValidationError) as error:
        if is_disk_full(error):
            raise TokextError(
                "disk_full", f"no room to download {model_id}", "Free some space, or move HF_HOME."
            ) from None
        raise TokextError(
            "model_not_found",
            f"{model_id} is not a folder, and the Hub did not serve it ({first_line(error)})",
            "Check the id and `revision`; for a gated model, set HF_TOKEN.",
        ) from None

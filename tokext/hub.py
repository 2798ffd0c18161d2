"""Finding a model's files, given a Hub id or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from tokext.errors import TokextError, first_line
from tokext.outputs import read_json

_WEIGHTS = ("*.safetensors", "*.bin")
_OTHER_FORMATS = ("*.h5", "*.msgpack", "*.ot", "*.onnx", "*.onnx_data", "*.gguf", "*.pt", "*.pth", "*.tflite", "*.nemo")
# Subfolders hold exports and copies, except this one.
_TEMPLATES = "additional_chat_templates/*"


def local_folder(model_id: str) -> Path | None:
    """The folder that `model_id` names, or None if it can only be a Hub id."""
    path = Path(model_id).expanduser()
    if path.is_dir():
        return path
    if path.exists() or model_id.startswith((".", "/", "~")) or model_id.endswith("/") or model_id.count("/") > 1:
        raise TokextError("model_not_found", f"{model_id} is not a folder", "Give a model's folder or its Hub id.")
    return None


def resolve_commit(model_id: str, revision: str | None) -> str:
    """The commit that a Hub revision names now."""
    with _hub_errors(model_id), disable_progress_bars():
        return Path(snapshot_download(model_id, revision=revision, allow_patterns=["tokenizer_config.json"])).name


def read_model_config(model_id: str, revision: str | None) -> dict[str, Any] | None:
    """The model's `config.json`, or None for a bare tokenizer."""
    if folder := local_folder(model_id):
        return dict(read_json(folder / "config.json")) if (folder / "config.json").exists() else None
    with _hub_errors(model_id):
        try:
            return dict(read_json(Path(hf_hub_download(model_id, "config.json", revision=revision))))
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            return None


def fetch_model(model_id: str, revision: str | None) -> Path:
    """A local folder with the model's weights (in one format) and the small files beside them."""
    if folder := local_folder(model_id):
        return folder
    with _hub_errors(model_id):
        small = [*_OTHER_FORMATS, *_WEIGHTS, "*/*"]
        folder = Path(snapshot_download(model_id, revision=revision, ignore_patterns=small))
        snapshot_download(model_id, revision=folder.name, allow_patterns=[_TEMPLATES, *_weight_files(model_id, folder)])
        return folder


def _weight_files(model_id: str, snapshot: Path) -> list[str]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (snapshot / name).exists():
            return [name]
        if (snapshot / f"{name}.index.json").exists():
            return sorted(set(read_json(snapshot / f"{name}.index.json")["weight_map"].values()))
        if HfApi().file_exists(model_id, name, revision=snapshot.name):
            return [name]
    return []


@contextmanager
def _hub_errors(model_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HFValidationError) as error:
        raise TokextError(
            "model_not_found",
            f"{model_id} is not a folder, and the Hub did not serve it ({first_line(error)})",
            "Check the id and `revision`; for a gated model, set HF_TOKEN.",
        ) from None

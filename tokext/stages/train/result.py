"""From the Trainer's last checkpoint to a model's folder. What did not train is copied byte for byte."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion
from transformers.trainer import TRAINER_STATE_NAME
from transformers.utils import SAFE_WEIGHTS_NAME

from tokext.checkpoint.card import write_card
from tokext.checkpoint.weights import Weights
from tokext.checkpoint.writer import OutputTensor, writing_weights
from tokext.config.train import Layers
from tokext.errors import TokextError
from tokext.formats import read_json, write_json
from tokext.formats.training import TRAIN_SUMMARY, CurvePoint, TrainSummary
from tokext.inference.footprint import empty_model
from tokext.stages.train.models import Subject
from tokext.stages.train.work import Job
from tokext.storage.staging import MANIFEST, list_files
from tokext.storage.weight_files import INDEX_SUFFIX, is_weight_file
from tokext.training.rows import row_changes
from tokext.training.student import free_layers


class ResultWriter:
    """Knows under which stored names a model's trained weights go. It is made first, since it may refuse the model."""

    def __init__(self, subject: Subject, layers: Layers) -> None:
        self._subject, self._weights = subject, subject.stored.weights
        self._model = empty_model(subject.source, "float32")
        if self._model is None:
            raise _cannot_write("transformers can't build the model from its config")
        free_layers(self._model, layers)
        trained = {name: each for name, each in self._model.named_parameters() if each.requires_grad}
        if not trained and not subject.ancestry:
            raise TokextError("invalid_value", "the model has no rows of the language to train", "Set `layers=outer`.")
        self._trained = list(trained)
        self._rebuilt = {stored for name, each in trained.items() for stored in self._as_stored(name, each)}

    def write(self, checkpoint: Path, job: Job, processes: int, folder: Path) -> None:
        """Fill `folder` with the model, the trained weights of `checkpoint` in it, and its `train_summary.json`."""
        source, layout = self._subject.stored.folder, self._subject.stored.layout
        for name in list_files(source):
            is_top_weights = "/" not in name and (is_weight_file(name) or name.endswith(INDEX_SUFFIX))
            if not is_top_weights and name != MANIFEST:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, folder / name)
        tables = {name: "input" for name, tensor in layout.tensors.items() if tensor.shared}
        tables |= {layout.output: "output", layout.input: "input"}
        if not self._subject.ancestry:
            tables = {}
        tensors = {
            name: OutputTensor(name, each.dtype, each.shape, each, rebuilt=name in self._rebuilt or name in tables)
            for name, each in self._weights.tensors.items()
        }
        with writing_weights(folder, self._weights, list(tensors.values())) as writer:
            for name, values in self._new_values(checkpoint, tables):
                writer.write(tensors[name], [values.contiguous()])
        write_json(folder / TRAIN_SUMMARY, _summary(checkpoint, job, processes).model_dump(mode="json"))
        if not self._subject.control:
            write_card(folder, self._subject.source.model_id, [], trained=True)

    @torch.no_grad()
    def _new_values(self, checkpoint: Path, tables: Mapping[str, str]) -> Iterator[tuple[str, Tensor]]:
        """Each changed tensor under its stored name, one at a time. `tables` has the side of each table."""
        changes, ids = row_changes(self._model, self._subject.ancestry), list(self._subject.ancestry)
        with safe_open(checkpoint / SAFE_WEIGHTS_NAME, "pt") as saved:
            for name in self._trained:
                yield from self._as_stored(name, saved.get_tensor(f"model.{name}")).items()
            changes.load_state_dict({name: saved.get_tensor(f"rows.{name}") for name in changes.state_dict()})
        for name, side in tables.items():
            table = self._weights.read(name)
            table[ids] = (table[ids].float() + changes[side if side in changes else "input"]()).to(table.dtype)
            yield name, table

    def _as_stored(self, name: str, tensor: Tensor) -> dict[str, Tensor]:
        """A parameter as the files hold it: under another name perhaps, or as one tensor for each expert."""
        for parts in (revert_weight_conversion(self._model, {name: tensor}), {name: tensor}):
            found = {_stored_name(self._weights, key, part): part for key, part in parts.items()}
            if "" not in found:
                return found
        raise _cannot_write(f"no tensor in the model's files can be told to be {name}")


def _stored_name(weights: Weights, name: str, tensor: Tensor) -> str:
    """The one stored name that is `name` but for a prefix, and has the tensor's shape. Empty if there is none."""
    matches = [name]
    if name not in weights.tensors:
        matches = [each for each in weights.tensors if each.endswith(f".{name}") or name.endswith(f".{each}")]
    is_clear = len(matches) == 1 and weights.tensors[matches[0]].shape == tuple(tensor.shape)
    return matches[0] if is_clear else ""


def _cannot_write(cause: str) -> TokextError:
    return TokextError("unsupported_model", cause, "Load the base with transformers, save it, and extend that.")


def _summary(checkpoint: Path, job: Job, processes: int) -> TrainSummary:
    history: list[dict[str, Any]] = read_json(checkpoint / TRAINER_STATE_NAME)["log_history"]
    tokens, replayed, seconds = (
        sum(each.get(key, 0) for each in history) for key in ("tokens", "replay_tokens", "seconds")
    )
    return TrainSummary(
        tokens=tokens,
        replay_tokens=replayed,
        steps=history[-1]["step"],
        tokens_per_second=round((tokens + replayed) / seconds, 1),
        recipe=job.recipe,
        trainer=job.trainer,
        processes=processes,
        curve=[CurvePoint.model_validate(entry) for entry in history],
    )

"""transformers' `Trainer`, with a `Student` for its model and a fixed plan of steps for its data."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PrinterCallback, Trainer, TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from tokext.errors import TokextError
from tokext.inference.windows import Window, pad
from tokext.training.student import Student, token_tables

FIXED_ARGUMENTS: Mapping[str, Any] = {
    "train_sampling_strategy": "sequential",
    "remove_unused_columns": False,
    "logging_strategy": "steps",
    "logging_steps": 1,
    "logging_nan_inf_filter": False,
    "disable_tqdm": True,
    "ignore_data_skip": False,
    "ddp_broadcast_buffers": False,
}
"""The `TrainingArguments` that `StudentTrainer` rests on."""
DEFAULT_ARGUMENTS: Mapping[str, Any] = {"adam_beta2": 0.95, "report_to": "none", "save_strategy": "no"}


class Example(NamedTuple):
    """A sequence to train on, and the weight of each of its tokens in the step's loss."""

    window: Window
    weight: float
    is_replay: bool = False


class Steps(Protocol):
    """The text of a whole run: `count` steps, each with `batch_size` places."""

    count: int
    batch_size: int

    def examples(self, step: int, place: int) -> list[Example]:
        """What stands at one place of one step: as a rule, one sequence."""


class _Places(torch.utils.data.Dataset[list[Example]]):
    """The places of all steps in turn. Empty ones fill each step up, so any number of processes takes the same text."""

    def __init__(self, steps: Steps, places: int) -> None:
        self._steps, self._places = steps, places

    def __len__(self) -> int:
        return self._steps.count * self._places

    def __getitem__(self, index: int) -> list[Example]:
        step, place = divmod(index, self._places)
        return self._steps.examples(step, place) if place < self._steps.batch_size else []


def _collate(places: list[list[Example]]) -> dict[str, Tensor]:
    examples = sorted((each for place in places for each in place), key=lambda each: -each.window.length)
    examples = examples or [Example(Window(np.zeros(2, np.int32), 1), weight=0)]  # every process must take its turn
    input_ids, scored, targets = pad([each.window for each in examples])
    return {
        "input_ids": input_ids,
        "scored": scored,
        "targets": targets,
        "weights": torch.tensor([each.weight for each in examples], dtype=torch.float32),
        "is_replay": torch.tensor([each.is_replay for each in examples]),
    }


class _PlacedArguments(TrainingArguments):
    @property
    def place_model_on_device(self) -> bool:
        return False


class StudentTrainer(Trainer):
    """Trains a `Student`. The rows, and any table that is free, have their own rate.

    Each step's log has `loss` and `replay_loss` in nats a token, and the `tokens` and `replay_tokens` behind them.
    """

    def __init__(
        self, student: Student, steps: Steps, rows_rate: float, *, is_placed: bool = False, **arguments: Any
    ) -> None:
        """`is_placed` leaves the model on the devices where it is. `arguments` are `TrainingArguments`."""
        kind = _PlacedArguments if is_placed else TrainingArguments
        args = kind(**{**DEFAULT_ARGUMENTS, **arguments, **FIXED_ARGUMENTS}, max_steps=steps.count)
        args._n_gpu = min(args.n_gpu, 1)  # or one process that sees several GPUs would copy the model to each
        per_pass = args.per_device_train_batch_size * args.world_size
        args.gradient_accumulation_steps = math.ceil(steps.batch_size / per_pass)
        places = _Places(steps, per_pass * args.gradient_accumulation_steps)
        super().__init__(student, args, _collate, places)
        self.accelerator.device_placement = not is_placed
        self.remove_callback(PrinterCallback)
        self.student, self._rows_rate = student, rows_rate
        self.loss_is_scaled_for_ga = True  # an example's weight is already its share of the whole step
        self._totals = torch.zeros(2, 2, dtype=torch.float64)

    def create_optimizer(self, model: Any = None) -> Any:
        rows = {*self.student.rows.parameters(), *token_tables(self.student.model)}
        groups: list[dict[str, Any]] = [
            {"params": [], "weight_decay": self.args.weight_decay},
            {"params": [], "weight_decay": 0},
            {"params": [], "weight_decay": 0, "lr": self._rows_rate},
        ]
        matrices, vectors, tables = (group["params"] for group in groups)
        for parameter in self._trained().values():
            if parameter in rows:
                tables.append(parameter)
            elif parameter.ndim > 1:
                matrices.append(parameter)
            else:
                vectors.append(parameter)
        kind, options = self.get_optimizer_cls_and_kwargs(self.args, self.student.model)
        self.optimizer = kind([group for group in groups if group["params"]], **options)
        return self.optimizer

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        loss, nats = model(**inputs)
        counted = torch.stack([nats.cpu(), inputs["scored"].sum(1).cpu()], 1) * (inputs["weights"].cpu() > 0)[:, None]
        self._totals.index_add_(0, inputs["is_replay"].cpu().long(), counted.double())
        scaled: Tensor = loss.to(self.args.device) * self.args.world_size  # the processes' gradients are averaged
        return scaled

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" not in logs:  # the closing totals
            return
        totals = self._totals
        if self.args.world_size > 1:
            totals = self.accelerator.reduce(totals.to(self.args.device), "sum")
        (nats, tokens), (replay_nats, replay_tokens) = totals.tolist()
        self._totals.zero_()
        if not math.isfinite(nats + replay_nats + logs.get("grad_norm", 0)):
            cause = f"the loss or its gradient is infinite or NaN at step {self.state.global_step}"
            remedy = "Lower `learning_rate` and `new_rows_learning_rate`, or check the model's weights."
            raise TokextError("non_finite_loss", cause, remedy)
        logs = logs | {"loss": nats / max(tokens, 1), "tokens": tokens, "replay_tokens": replay_tokens}
        if replay_tokens:
            logs["replay_loss"] = replay_nats / replay_tokens
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Write only the weights that train. The others are in the checkpoint that the run started from."""
        state = self.accelerator.get_state_dict(self.model)
        if self.args.should_save:
            folder = Path(str(output_dir))
            folder.mkdir(parents=True, exist_ok=True)
            save_file({name: state[name].contiguous() for name in self._trained()}, folder / SAFE_WEIGHTS_NAME)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """A checkpoint lacks the frozen weights on purpose."""
        assert not load_result.unexpected_keys and self._trained().keys().isdisjoint(load_result.missing_keys)

    def _trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: each for name, each in self.student.named_parameters() if each.requires_grad}

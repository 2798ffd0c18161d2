"""The probe: a short spell of continued pretraining, in memory only, on the same text for every model."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm import tqdm
from transformers import TrainerCallback

from tokext.config.eval_init import ALL, ScoringOptions
from tokext.errors import TokextError
from tokext.inference.loading import CheckedModel
from tokext.inference.windows import encode_text
from tokext.stages.eval_init.probe_text import passages_per_pass
from tokext.training.student import Student
from tokext.training.trainer import Example, StudentTrainer


class _Passages:
    """The probe's steps. Each holds the same passages for every tokenizer, and its loss is the mean over its tokens."""

    def __init__(self, checked: CheckedModel, passages: Sequence[str], options: ScoringOptions) -> None:
        self.count, self.batch_size = options.probe_steps, options.probe_batch_size
        self._length = options.max_length
        self._texts = [
            encode_text(checked.tokenizer, passages[first : first + self.batch_size], checked.start_id, ALL)
            for first in range(0, self.count * self.batch_size, self.batch_size)
        ]

    def examples(self, step: int, place: int) -> list[Example]:
        text = self._texts[step]
        windows = text.windows(self._length, self._length)
        return [Example(window, 1 / text.num_tokens) for window in windows if window.document == place]


def train_probe(
    model: Any,
    checked: CheckedModel,
    passages: Sequence[str],
    options: ScoringOptions,
    label: str,
    score: Callable[[int], None],
) -> None:
    """Train all of `model` in place at constant rates, and call `score` with each step that it is to be scored at."""

    class Scoring(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            progress.update()
            if state.global_step % options.probe_eval_every == 0 or state.global_step == options.probe_steps:
                score(state.global_step)

    progress = tqdm(total=options.probe_steps, desc=f"Probing {label}", unit=" steps", disable=None, leave=False)
    with progress, tempfile.TemporaryDirectory(prefix="tokext-") as unused:
        trainer = StudentTrainer(
            Student(model, {}),
            _Passages(checked, passages, options),
            options.probe_embedding_lr,
            is_placed=True,
            output_dir=unused,
            learning_rate=options.probe_backbone_lr,
            lr_scheduler_type="constant",
            per_device_train_batch_size=passages_per_pass(options),
            use_cpu=model.device.type == "cpu",
            dataloader_pin_memory=False,
        )
        trainer.add_callback(Scoring())
        try:
            trainer.train()
        except torch.OutOfMemoryError:
            raise TokextError(
                "oom_during_probe",
                f"{label} doesn't fit in memory with its gradients and optimizer state: 16 bytes a parameter in all",
                "Use `device=cuda` with more GPUs visible, lower `probe_passage_bytes`, or set `probe_steps=0`.",
            ) from None
        except TokextError as error:
            if error.name != "non_finite_loss":
                raise
            remedy = "Lower `probe_backbone_lr` and `probe_embedding_lr`, or check its weights."
            raise TokextError(error.name, f"in the probe of {label}, {error.cause}", remedy) from None

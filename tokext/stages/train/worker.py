"""One process of a run: it loads the model, trains it, and saves as it goes. torchrun starts this module."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from transformers import TrainerCallback

from tokext.checkpoint.pretrained import kernel_downloads
from tokext.config.eval_init import ALL, PASSAGE_BYTES, ScoringOptions
from tokext.errors import TokextError
from tokext.formats.training import CurvePoint
from tokext.inference.footprint import recompute_in
from tokext.inference.loading import with_finite_logits
from tokext.inference.placement import Placement, choose_placement
from tokext.inference.windows import encode_text
from tokext.stages.eval_init.scoring import document_bits
from tokext.stages.train.models import Subject
from tokext.stages.train.text import TrainingSteps
from tokext.stages.train.work import Job, WorkFolder
from tokext.training.student import Student, decoder_layers, free_layers, frozen_copy
from tokext.training.trainer import StudentTrainer

EVENT = "tokext-event "
"""What opens a line that a process writes for the command that started it."""
_SCORINGS = 4
_SAVE_SECONDS, _MOST_SAVING_SHARE = 300, 0.1

Observer = Callable[[CurvePoint], None]


@dataclass(frozen=True)
class Assignment:
    """What one node's processes need besides the job, which they read from the work folder."""

    subject: Subject
    device: str
    work_dir: str
    scratch: Path
    resume_from: Path | None


def run_job(assignment: Assignment, observe: Observer) -> None:
    """Train to the job's last step. In the first process, `observe` gets each step's figures."""
    work, subject = WorkFolder(assignment.work_dir), assignment.subject
    job = work.job()
    assert job
    recipe = job.recipe
    steps = TrainingSteps(recipe, job.token_files, job.replay, job.start_token, subject.checked, subject.vocabulary)
    with kernel_downloads(False):
        student = _student(subject, job)
        arguments = _arguments(job, student, assignment.device) | job.trainer
        folder = work.trainer_folder(assignment.scratch)
        trainer = StudentTrainer(student, steps, recipe.new_rows_learning_rate, output_dir=str(folder), **arguments)
        trainer.add_callback(_Monitor(trainer, subject, job, work, observe))
        try:
            trainer.train(str(assignment.resume_from) if assignment.resume_from else None)
        except torch.OutOfMemoryError:
            cause = f"training ran out of memory with {trainer.args.per_device_train_batch_size} sequences in a pass"
            remedy = "Lower `trainer.per_device_train_batch_size` and run again, which resumes."
            raise TokextError("training_too_large", cause, remedy) from None


def _student(subject: Subject, job: Job) -> Student:
    model = with_finite_logits(subject.checked.load(Placement("cpu", "float32")))
    free_layers(model, job.recipe.layers)
    teacher = frozen_copy(model, share_frozen=not job.plan.shard) if job.recipe.replay_sequences else None
    student = Student(model, subject.ancestry, teacher, subject.new_ids)
    if job.plan.recompute:
        recompute_in(decoder_layers(model))
    return student


def _arguments(job: Job, student: Student, device: str) -> dict[str, Any]:
    recipe = job.recipe
    arguments: dict[str, Any] = {
        "learning_rate": recipe.learning_rate,
        "seed": recipe.seed,
        "per_device_train_batch_size": job.plan.sequences_per_pass,
        "use_cpu": device == "cpu",
        "dataloader_pin_memory": device == "cuda",
        "bf16": choose_placement(device).dtype == "bfloat16",
        "warmup_steps": recipe.warmup_steps,
    }
    if "lr_scheduler_type" not in job.trainer:
        decay = {"num_decay_steps": recipe.decay_steps, "decay_type": "linear"}
        arguments |= {"lr_scheduler_type": "warmup_stable_decay", "lr_scheduler_kwargs": decay}
    if "save_steps" in job.trainer:
        arguments["save_strategy"] = "steps"
    if job.plan.shard:
        kinds = sorted({type(layer).__name__ for layer in decoder_layers(student.model)})
        arguments |= {"fsdp": True, "fsdp_config": {"version": 2, "transformer_layer_cls_to_wrap": kinds}}
        # Otherwise each GPU would hold the whole gradient between the passes of a step.
        arguments["accelerator_config"] = {"gradient_accumulation_kwargs": {"sync_each_batch": True}}
    return arguments


class _Monitor(TrainerCallback):
    """Scores the curve's texts now and then, passes each step's figures on, and has the Trainer save by the clock.

    It stands as the `Loss` that the texts are scored with, since only the student knows the changed rows.
    """

    def __init__(
        self, trainer: StudentTrainer, subject: Subject, job: Job, work: WorkFolder, observe: Observer
    ) -> None:
        self._trainer, self._work, self._observe = trainer, work, observe
        self.on_gpu = trainer.args.device.type == "cuda"
        checked, steps = subject.checked, job.recipe.steps
        length = min(PASSAGE_BYTES, checked.context or PASSAGE_BYTES)
        self._options = ScoringOptions(max_length=length, stride=length)
        self._texts = {
            name: encode_text(checked.tokenizer, texts, checked.start_id, ALL, length)
            for name, texts in job.curve_texts.items()
        }
        self._scored_steps = {steps * part // _SCORINGS for part in range(1, _SCORINGS + 1)}
        self._last_step_ended = time.monotonic()
        self._save_at = self._last_step_ended + _SAVE_SECONDS

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == 0:
            state.log_history.append({"step": 0, "bpb": self._scores()})
            self._pass_on(state)

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        now, entry = time.monotonic(), state.log_history[-1]
        entry["seconds"] = now - self._last_step_ended
        if state.global_step in self._scored_steps:
            entry["bpb"] = self._scores()
        is_due = torch.tensor(float(now >= self._save_at), device=args.device)
        if args.world_size > 1:  # whose clocks differ
            is_due = self._trainer.accelerator.reduce(is_due, "sum")
        control.should_save = control.should_save or bool(is_due) or state.global_step == state.max_steps
        self._pass_on(state)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            self._work.publish(Path(args.output_dir, f"checkpoint-{step}"), step, is_last=step == state.max_steps)
        self._trainer.accelerator.wait_for_everyone()
        now = time.monotonic()
        self._save_at = now + max(_SAVE_SECONDS, (now - self._last_step_ended) / _MOST_SAVING_SHARE)
        self._last_step_ended = now

    @torch.no_grad()
    def nats(self, inputs: torch.Tensor, scored: torch.Tensor, targets: torch.Tensor) -> list[float]:
        none = torch.zeros(len(inputs))
        batch = [each.to(self._trainer.args.device) for each in (inputs, scored, targets, none, none.bool())]
        model: Any = self._trainer.model
        return list(model(*batch)[1].tolist())

    def _scores(self) -> dict[str, float]:
        return {
            name: sum(document_bits(self, text, self._options, name)) / text.num_bytes
            for name, text in self._texts.items()
        }

    def _pass_on(self, state: Any) -> None:
        if state.is_world_process_zero:
            self._observe(CurvePoint.model_validate(state.log_history[-1]))
        self._last_step_ended = time.monotonic()


def _send(**event: Any) -> None:
    print(f"\n{EVENT}{json.dumps(event)}", flush=True)


if __name__ == "__main__":
    try:
        run_job(TypeAdapter(Assignment).validate_json(sys.argv[1]), lambda point: _send(point=point.model_dump()))
    except TokextError as error:
        _send(error=[error.name, error.cause, error.remedy])
        sys.exit(1)
    torch.distributed.destroy_process_group()

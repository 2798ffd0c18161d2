"""Continued pretraining of a base and its extensions on the same text: `python -m benchmarks.pretrain CORPORA WORK`.

It is also the worked example of pretraining. `hand_off` runs the pipeline and fetches its checkpoint, and `train`
writes the token files and gives them to the Hugging Face Trainer. The defaults are sized for one GPU.
"""

import argparse
import json
import os
import random
import re
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Subset
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    default_data_collator,
)

import tokext
from benchmarks.measure import row, table
from benchmarks.passages import Scores, Texts, add_arguments, bpb, sample_texts, score
from benchmarks.process import BenchmarkError
from benchmarks.texts import read_texts
from tokext.cli.main import main as tokext_command
from tokext.corpus.passages import sample_passages

BASE = "base"
ARMS = [BASE, "4000-calibrated", "16000-subword", "16000-calibrated", "16000-calibrated-multiword"]
_ARM = re.compile(r"(?P<size>[1-9]\d*)-(?P<engine>baseline|subword|calibrated)(?P<multiword>-multiword)?")
_HINDI_PER_ENGLISH = 9
_WARMUP_SHARE, _DECAY_SHARE = 0.05, 0.3


def main(arguments: list[str] | None = None) -> None:
    """Train each arm for one pass, and print its bits per byte along the way."""
    options = _parse(arguments)
    texts = sample_texts(options.corpora, options.scored)
    text_file, sequences = _write_training_text(options)
    arms = {arm: _plain(options.model) if arm == BASE else hand_off(arm, options) for arm in options.arms}
    arms |= {f"{folder.name} (given)": _plain(folder) for folder in options.also}
    table(f"Bits per byte, in passages of at most {options.passage_bytes:,} bytes", "Arm", "Step", "Tokens", *texts)
    for arm, settings in arms.items():
        with redirect_stdout(sys.stderr):  # the Trainer prints its log
            step_tokens, checkpoints = train(settings, text_file, sequences, options.work / arm, options)
        for step, scores in _curve(checkpoints, texts, options.passage_bytes).items():
            row(arm, str(step), f"{step * step_tokens:,}", *(f"{bpb(each):.3f}" for each in scores.values()))


def hand_off(arm: str, options: argparse.Namespace) -> dict[str, Any]:
    """Build and register an arm's checkpoint, and fetch it. Returns the Trainer's settings from `handoff.json`."""
    parts, corpora, folder = _ARM.fullmatch(arm), options.corpora, options.work / arm
    assert parts  # `_parse` has checked
    fit = {"calibrated": {"retention_corpus": {"path": corpora / "english/train.jsonl.gz"}}}
    keys = {
        "model_id": options.model,
        "language": "hindi",
        "corpus": {"path": corpora / "hindi/train.jsonl.gz"},
        "eval_corpus": {"path": corpora / "hindi/news.txt"},
        "retention_corpus": {"path": corpora / "english/news.txt"},
        "extend": {"extension_size": int(parts["size"]), "multiword_fraction": 0.5 if parts["multiword"] else 0},
        "init_embeddings": {"method": parts["engine"], **(fit if parts["engine"] == "calibrated" else {})},
        "eval_init": {"max_docs": 5},
        "gates": {"on_failure": "register"},
        "registry": {"name": f"pretrain-{arm}"},
    }
    folder.mkdir(exist_ok=True)
    (folder / "run.yaml").write_text(json.dumps({"parameters": keys}, default=str, indent=2))
    _command("run", "-c", str(folder / "run.yaml"))
    # An experiment trains every arm, whatever the gates said. A real job asks for `ready`.
    _command("handoff", f"models:/pretrain-{arm}@candidate", f"output_dir={folder / 'job'}", "allow_failed=true")
    return dict(json.loads((folder / "job/handoff.json").read_text())["hf_trainer"])


def train(
    settings: dict[str, Any], text_file: Path, sequences: int, folder: Path, options: argparse.Namespace
) -> tuple[int, dict[int, str | Path]]:
    """One pass over `text_file`. Returns the tokens in a step, and by step the checkpoints to score.

    Every arm cuts the text into the same number of `sequences`, so a step and a context hold about the same bytes for
    every tokenizer. A real job would keep the length in tokens, and fit more text into it.
    """
    start = settings["tokenizer"]["pretrained_model_name_or_path"]
    keys = {"tokenizer": start, "corpus": {"path": text_file, "samples": 0}, "output_dir": folder / "tokens"}
    files = tokext.tokenize(tokext.TokenizeConfig.parse(keys))
    model = AutoModelForCausalLM.from_pretrained(**settings["model"])
    tokenizer = AutoTokenizer.from_pretrained(**settings["tokenizer"])
    length, batch = files.tokens // sequences, sequences // options.steps
    dataset: Any = tokext.TokenDataset(files.path, tokenizer, sequence_length=length)
    arguments = TrainingArguments(
        str(folder / "trained"),
        num_train_epochs=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=batch,
        lr_scheduler_type="warmup_stable_decay",
        warmup_steps=_WARMUP_SHARE,
        lr_scheduler_kwargs={"num_decay_steps": round(_DECAY_SHARE * options.steps), "decay_type": "linear"},
        save_strategy="no",
        save_only_model=True,
        report_to="none",
        **(settings["arguments"] if torch.cuda.is_available() else {"use_cpu": True}),
    )
    if arguments.train_batch_size * arguments.world_size > 1:
        raise BenchmarkError("Several GPUs would change the size of a step. Set CUDA_VISIBLE_DEVICES to one.")
    Trainer(
        model,
        arguments,
        default_data_collator,
        train_dataset=Subset(dataset, range(sequences)),
        processing_class=tokenizer,
        callbacks=[_SaveAt(options.score_at)],
        optimizers=(_optimizer(model, options), None),
    ).train()
    return length * batch, {0: start, **{step: folder / f"trained/checkpoint-{step}" for step in options.score_at}}


class _SaveAt(TrainerCallback):
    def __init__(self, steps: list[int]) -> None:
        self._steps = steps

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = state.global_step in self._steps


def _optimizer(model: Any, options: argparse.Namespace) -> torch.optim.Optimizer:
    """AdamW, with a rate of their own for the embeddings and the head, which have the most to learn."""
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    groups = [
        {"params": [each for each in model.parameters() if (each in tables) == is_table], "lr": rate}
        for is_table, rate in ((False, options.lr), (True, options.embedding_lr))
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0, fused=True)


def _write_training_text(options: argparse.Namespace) -> tuple[Path, int]:
    """A file of shuffled passages, a tenth of them English, and how many they are: as many for each step."""

    def sample(language: str, count: int) -> list[str]:
        documents = read_texts(options.corpora / language / "train.jsonl.gz")
        return sample_passages(documents, count, options.passage_bytes, seed=0)

    passages = sample("hindi", options.hindi_passages or sys.maxsize)
    passages += sample("english", len(passages) // _HINDI_PER_ENGLISH)
    random.Random(0).shuffle(passages)
    if len(passages) < options.steps:
        raise BenchmarkError(f"{len(passages)} passages are too few for {options.steps} steps.")
    passages = passages[: len(passages) // options.steps * options.steps]
    print(f"Training on {len(passages):,} passages, {len(''.join(passages).encode()):,} bytes.")
    options.work.mkdir(parents=True, exist_ok=True)
    (path := options.work / "train.jsonl").write_text("".join(json.dumps({"text": each}) + "\n" for each in passages))
    return path, len(passages)


def _curve(checkpoints: dict[int, str | Path], texts: Texts, passage_bytes: int) -> dict[int, Scores]:
    """Each step's scores. Of the trained checkpoints, only the last is kept."""
    curve = {step: score(checkpoint, texts, passage_bytes) for step, checkpoint in checkpoints.items()}
    for step in sorted(checkpoints)[1:-1]:
        shutil.rmtree(checkpoints[step])
    return curve


def _plain(model: str | Path) -> dict[str, Any]:
    """The settings that a hand-off would give, for a checkpoint that is not registered."""
    source = {"pretrained_model_name_or_path": str(model)}
    return {"model": {**source, "dtype": "float32"}, "tokenizer": source, "arguments": {"bf16": True}}


def _command(*arguments: str) -> None:
    with redirect_stdout(sys.stderr):
        if code := tokext_command(arguments):
            raise BenchmarkError(f"tokext {' '.join(arguments)} exited with {code}.")


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrain", description=__doc__)
    add_arguments(parser, scored=[200, 50, 20])
    arms = "`base`, or SIZE-ENGINE, or SIZE-ENGINE-multiword for half of the budget on multiword tokens"
    parser.add_argument("--arms", nargs="*", default=ARMS, metavar="ARM", help=arms)
    parser.add_argument("--steps", type=int, default=300, metavar="N")
    parser.add_argument("--score-at", nargs="*", type=int, metavar="STEP", help="unset: a tenth and a third of the way")
    parser.add_argument("--hindi-passages", type=int, metavar="N", help="how many to train on; unset: all")
    parser.add_argument("--passage-bytes", type=int, default=3072, metavar="N", help="for training and scoring")
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--embedding-lr", type=float, default=1e-3)
    options = parser.parse_args(arguments)
    if unknown := [arm for arm in options.arms if arm != BASE and not _ARM.fullmatch(arm)]:
        parser.error(f"{unknown[0]} is not an arm: give {arms}")
    if options.steps < 1 or not all(0 < step <= options.steps for step in options.score_at or ()):
        parser.error("--steps and --score-at count from 1, and the steps to score can't come after the last")
    earlier = [options.steps // 10, options.steps // 3] if options.score_at is None else options.score_at
    options.score_at = sorted({*earlier, options.steps} - {0})
    options.corpora, options.work = options.corpora.resolve(), options.work.resolve()
    return options


def _use_own_stores(work: Path) -> None:
    """Keep the experiment's runs and versions in `work`, and off the user's stack and registry."""
    for name in [name for name in os.environ if name.startswith(("ZENML_", "MLFLOW_"))]:
        del os.environ[name]
    os.environ.update(ZENML_CONFIG_PATH=str(work / "zenml"), TOKEXT_HOME=str(work / "tokext"))
    os.environ.update(ZENML_ANALYTICS_OPT_IN="false", MLFLOW_DISABLE_TELEMETRY="true")


if __name__ == "__main__":
    _use_own_stores(_parse(None).work)
    main()

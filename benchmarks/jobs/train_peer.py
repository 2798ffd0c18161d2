"""The peer of `train`: transformers' plain Trainer, as docs/pretraining.md sets it up."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

from benchmarks.jobs import Work
from tokext import TokenDataset


def train(model: str, token_files: str, output: str, steps: int, batch_size: int, length: int) -> Work:
    """The result is the tokens a second, over the steps alone."""

    def work() -> float:
        loaded, tokenizer = (
            AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
            AutoTokenizer.from_pretrained(model),
        )
        dataset: Any = TokenDataset(token_files, tokenizer, length)
        arguments = TrainingArguments(
            output,
            max_steps=steps,
            per_device_train_batch_size=batch_size,
            bf16=torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
        )
        trainer = Trainer(loaded, arguments, default_data_collator, train_dataset=dataset, processing_class=tokenizer)
        seconds = trainer.train().metrics["train_runtime"]
        trainer.save_model()
        return float(steps * batch_size * length / seconds)

    return work

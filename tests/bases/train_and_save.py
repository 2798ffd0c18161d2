"""Two steps of the Trainer, in whichever transformers is installed. It imports nothing of tokext's.

python train_and_save.py TEXTS_AS_JSON CHECKPOINT...
"""

import json
import sys
from pathlib import Path


def train_and_save(checkpoint, texts):
    """Saves the result beside `checkpoint`, as `trained`."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

    tokenizer, model = AutoTokenizer.from_pretrained(checkpoint), AutoModelForCausalLM.from_pretrained(checkpoint)
    options = {"max_steps": 2, "per_device_train_batch_size": 1, "learning_rate": 0.01, "use_cpu": True}
    arguments = TrainingArguments(str(checkpoint.with_name("trained")), save_strategy="no", report_to=[], **options)
    examples = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts).input_ids]
    trainer = Trainer(model, arguments, default_data_collator, train_dataset=examples, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    sys.modules["kernels"] = None  # the project's release of this optional package is too new for older ones
    for folder in sys.argv[2:]:
        train_and_save(Path(folder), json.loads(sys.argv[1]))

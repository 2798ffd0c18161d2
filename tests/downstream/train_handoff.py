"""Train on a hand-off with the code in docs/pretraining.md, and print as JSON what that changed.

    python train_handoff.py HANDOFF_JSON TEXT_FILE [--steps N] [--new-rows-only]

It imports nothing of tokext's, so it runs under any version of transformers.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path

import torch
import transformers

PAGE = Path(__file__).parents[2] / "docs" / "pretraining.md"
LOAD, TRAIN, WRAP, MERGE = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[:4]
SEQUENCE_TOKENS = 64


def train(handoff, text, steps=1, new_rows_only=False):
    """Each step's loss, and how the saved model differs from the hand-off's. Every step sees the same batch."""
    scope = {}
    exec(LOAD.replace("job/handoff.json", str(Path(handoff).resolve())), scope)
    before = {name: weight.detach().clone() for name, weight in scope["model"].named_parameters()}
    ids = scope["tokenizer"](text)["input_ids"][:SEQUENCE_TOKENS]
    with torch.no_grad():
        loss_as_loaded = scope["model"](torch.tensor([ids]), labels=torch.tensor([ids])).loss.item()
    scope["dataset"] = [{"input_ids": ids, "labels": ids}]
    scope["options"] = {
        "output_dir": "trained",
        "max_steps": steps,
        "learning_rate": 1e-5,
        "lr_scheduler_type": "constant",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": not torch.cuda.is_available(),
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr):
        exec(WRAP + TRAIN + MERGE if new_rows_only else TRAIN + "trainer.save_model()", scope)
        after = transformers.AutoModelForCausalLM.from_pretrained("trained", dtype="auto")
        changed = {name: weight != before[name] for name, weight in after.named_parameters()}
        same_ids = transformers.AutoTokenizer.from_pretrained("trained")(text) == scope["tokenizer"](text)
    new_ids = range(*scope["handoff"]["new_rows"])
    tables = (after.get_input_embeddings().weight, after.get_output_embeddings().weight)
    rows = {name: changed[name].any(1) for name, weight in after.named_parameters() if any(weight is t for t in tables)}
    in_new_rows = sum(int(changed[name][new_ids.start : new_ids.stop].sum()) for name in rows)
    total = sum(int(mask.sum()) for mask in changed.values())
    return {
        "transformers": transformers.__version__,
        "loss_as_loaded": loss_as_loaded,
        "losses": [entry["loss"] for entry in scope["trainer"].state.log_history if "loss" in entry],
        "share_changed": total / sum(mask.numel() for mask in changed.values()),
        "new_tokens": len(new_ids),
        # The last token is predicted but predicts nothing, so its input row gets no gradient.
        "new_tokens_read": len(set(ids[:-1]) & set(new_ids)),
        "new_rows_changed": [int(mask[new_ids.start : new_ids.stop].sum()) for mask in rows.values()],
        "other_weights_changed": total - in_new_rows,
        "same_ids_after_saving": same_ids,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("handoff")
    parser.add_argument("text_file", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--new-rows-only", action="store_true")
    given = parser.parse_args()
    text = given.text_file.read_text("utf-8")[:5000]
    print(json.dumps(train(given.handoff, text, given.steps, given.new_rows_only)))

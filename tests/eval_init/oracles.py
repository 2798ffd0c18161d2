"""The text that the tests score, and the slow, obvious way to score it."""

import math

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.tiny_tokenizers import TRAINING_TEXT

TEXTS = [*TRAINING_TEXT[2:6], "a", "ज़मीन 😀 and words that it never saw", " ".join(TRAINING_TEXT[:2])]
NUM_BYTES = len("".join(TEXTS).encode())


def loop_bpb(folder, length, stride, texts=TEXTS):
    """One window at a time, with the model's own whole logits."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    nats = 0.0
    for text in texts:
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
        unscored = set(range(1, len(ids)))
        for last in [*range(length, len(ids), stride), len(ids) - 1]:
            first = max(last - length, 0)
            with torch.no_grad():
                log_probs = model(torch.tensor([ids[first:last]]), use_cache=False).logits[0].log_softmax(-1)
            for position in unscored & set(range(first + 1, last + 1)):
                nats -= log_probs[position - first - 1, ids[position]].item()
                unscored.remove(position)
        assert not unscored
    return nats / len("".join(texts).encode()) / math.log(2)


def edit_weights(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder

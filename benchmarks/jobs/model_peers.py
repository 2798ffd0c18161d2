"""The peers of `init_embeddings` and `eval_init`. They use nothing of tokext's."""

import math
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.jobs import Work
from benchmarks.jobs.files import from_disk_to_disk
from benchmarks.texts import read_texts


def resize(model: str, tokenizer: str, output: str) -> Work:
    def work() -> None:
        extended = AutoTokenizer.from_pretrained(tokenizer)
        loaded: Any = AutoModelForCausalLM.from_pretrained(model, dtype="auto")
        # Random rows, the cheapest that it offers: the default first computes each matrix's covariance.
        loaded.resize_token_embeddings(len(extended), pad_to_multiple_of=128, mean_resizing=False)
        loaded.save_pretrained(output)
        extended.save_pretrained(output)

    import_architecture(model)
    return from_disk_to_disk(work, model, output)


def bpb(model: str, corpus: str, length: int, stride: int) -> Work:
    @torch.inference_mode()
    def work() -> float:
        tokenizer = AutoTokenizer.from_pretrained(model)
        loaded: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        nats, num_bytes = 0.0, 0
        for text in read_texts(corpus):
            ids = torch.tensor([start_id, *tokenizer.encode(text, add_special_tokens=False)])
            num_bytes += len(text.encode())
            done, total = 0, len(ids) - 1
            while done < total:
                end = min(done + stride if done else length, total)
                logits = loaded(ids[None, max(end - length, 0) : end], use_cache=False).logits[0]
                nats += cross_entropy(logits[done - end :], ids[done + 1 : end + 1], reduction="sum").item()
                done = end
        return nats / num_bytes / math.log(2)

    import_architecture(model)
    return work


def import_architecture(model: str) -> None:
    """transformers imports a model's code on first use."""
    AutoModelForCausalLM._model_mapping[type(AutoConfig.from_pretrained(model))]

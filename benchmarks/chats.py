"""Whether an instruct model still answers as it did, and still ends its turns. It uses nothing of tokext's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

_MOST_TOKENS = 160
_REQUESTS = (
    "What is {}? Answer in one sentence.",
    "Give me two short facts about {}.",
    "Write a two-line poem about {}.",
    "Explain {} to a child.",
)
_SUBJECTS = ("the moon", "gravity", "a volcano", "bread", "a Python list", "the Roman Empire", "inflation", "a bicycle")
QUESTIONS = [request.format(subject) for subject in _SUBJECTS for request in _REQUESTS]
"""Model-written."""


@torch.no_grad()
def answers(folder: str, questions: Sequence[str]) -> list[dict[str, Any]]:
    """The ids of each question in the chat template, and of the model's greedy answer with any end of its turn."""
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    written = _load(folder).generate(**inputs, do_sample=False, max_new_tokens=_MOST_TOKENS)
    found, width = [], inputs["input_ids"].shape[1]
    for question, ids, mask in zip(questions, written, inputs["attention_mask"], strict=True):
        answer = ids[width:].tolist()
        has_ended = tokenizer.eos_token_id in answer
        if has_ended:
            answer = answer[: answer.index(tokenizer.eos_token_id) + 1]
        prompt = ids[:width][mask.bool()].tolist()
        found.append({"question": question, "prompt": prompt, "answer": answer, "has_ended": has_ended})
    return found


@torch.no_grad()
def figures(folder: str, answered: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The model's loss on another's answers, whose ids it must share, and how many of its own turns it ends."""
    model, nats = _load(folder), 0.0
    for each in answered:
        ids = torch.tensor(each["prompt"] + each["answer"])
        logits = model(ids[None, :-1], use_cache=False).logits[0, len(each["prompt"]) - 1 :]
        nats += cross_entropy(logits, torch.tensor(each["answer"]), reduction="sum").item()
    own = answers(folder, [each["question"] for each in answered])
    return {
        "Loss on the answers": nats / sum(len(each["answer"]) for each in answered),
        f"Turns ended within {_MOST_TOKENS} tokens": sum(each["has_ended"] for each in own),
    }


def _load(folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

"""What a model writes from given openings, and how fast it reads and writes."""

import codecs
import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from tokext.inference.loading import CheckedModel
from tokext.tokenizer.chats import ChatTemplate
from tokext.tokenizer.chunking import raw_encoder

_BATCH = 64
_REQUEST = "Continue this text:\n\n"
# A model's own words take more tokens than a corpus's do.
_TOKEN_MARGIN = 1.25


class Generator:
    """A loaded model that writes from its own predictions, which no stored setting trims or skews."""

    def __init__(self, checked: CheckedModel, model: Any) -> None:
        self._checked, self._model, self._bpe = checked, model, checked.tokenizer.bpe
        self._encode, self.template = raw_encoder(checked.tokenizer), ChatTemplate(checked.tokenizer.hf)
        stated = model.generation_config.eos_token_id
        ends = [*(stated if isinstance(stated, list) else [stated]), checked.tokenizer.hf.eos_token_id]
        self.end_ids = sorted({id_ for id_ in ends if id_ is not None})
        self.has_text = torch.arange(len(model.get_output_embeddings().weight)) < len(self._bpe)
        """Whether each row is a token's, and not padding."""
        model.generation_config = GenerationConfig()

    def generate(
        self, prompts: Sequence[list[int]], length: int, allowed: Sequence[torch.Tensor] = (), *, sample: bool = True
    ) -> list[list[int]]:
        """For each prompt, up to `length` further ids, with any that ends them. `allowed` has each one's choice."""
        context = self._checked.context or 2 * length + max(map(len, prompts), default=0)
        length, written = min(length, context // 2), []
        for first in range(0, len(prompts), _BATCH):
            rows = [prompt[length - context :] for prompt in prompts[first : first + _BATCH]]
            choice = torch.stack(list(allowed[first : first + _BATCH])) if allowed else self.has_text
            for ids in self._generate(rows, length, choice, sample, self.end_ids):
                written.append(ids[: next((at + 1 for at, id_ in enumerate(ids) if id_ in self.end_ids), len(ids))])
        return written

    def continuations(self, openings: Sequence[str], chars: int, tokens_per_char: float, *, sample: bool) -> list[str]:
        """The next `chars` characters after each opening. A broken character shows as U+FFFD.

        An instruct model is asked to continue the text, and its answer is begun for it.
        """
        prompts = [[self._checked.start_id, *ids] for ids in self._encode(list(openings))]
        if self._checked.tokenizer.hf.chat_template:
            plain = [self.template.special_token.sub(" ", opening) for opening in openings]
            turns = [[{"role": "user", "content": _REQUEST + opening}] for opening in plain]
            rendered = [self.template.render(each, invite_answer=True) for each in turns]
            prompts = [self.template.encode(text + opening) for text, opening in zip(rendered, plain, strict=True)]
        texts = []
        for ids in self.generate(prompts, math.ceil(chars * tokens_per_char * _TOKEN_MARGIN), sample=sample):
            end = next((at for at, id_ in enumerate(ids) if self._bpe.is_special(id_) or id_ in self.end_ids), None)
            data = b"".join(map(self._bpe.token_bytes, ids[:end]))
            # Our own limit may fall inside a character, which is no fault of the model's.
            texts.append(codecs.utf_8_decode(data, "replace", end is not None)[0][:chars])
        return texts

    @torch.no_grad()
    def reading_seconds(self, text: str) -> float:
        """The time that the model takes over a prompt of this text, up to its first token."""
        ids = [self._checked.start_id, *self._encode([text])[0]]
        return self._timed(ids[: (self._checked.context or len(ids) + 1) - 1], 1)

    def writing_seconds(self, text: str) -> float:
        """The time that the model takes to write as many tokens as the text has, one after another."""
        count = len(self._encode([text])[0])
        return self._timed([self._checked.start_id], min(count, (self._checked.context or count + 1) - 1))

    def _timed(self, prompt: list[int], length: int) -> float:
        started = time.perf_counter()
        self._generate([prompt], length, self.has_text, sample=False, end_ids=[])  # which waits for a GPU's result
        return time.perf_counter() - started

    def _generate(
        self, rows: list[list[int]], length: int, allowed: torch.Tensor, sample: bool, end_ids: list[int]
    ) -> list[list[int]]:
        width, device, filler = max(map(len, rows)), self._model.device, self._checked.start_id
        is_barred = ~allowed.to(device)
        written = self._model.generate(
            input_ids=torch.tensor([[filler] * (width - len(row)) + row for row in rows], device=device),
            attention_mask=torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows], device=device),
            logits_processor=[lambda _, logits: logits.masked_fill(is_barred, -torch.inf)],
            max_new_tokens=max(length, 1),
            eos_token_id=end_ids or None,
            pad_token_id=filler,
            **({"do_sample": True, "top_k": 0} if sample else {}),
        )
        return list(written[:, width:].tolist())

"""Conversations as a model's chat template writes them."""

import logging
import re
from typing import Any

import numpy as np
from jinja2 import TemplateError

from tokext.corpus.chunks import Ints
from tokext.corpus.records import Chat
from tokext.errors import TokextError, first_line
from tokext.tokenizer.chunking import raw_copy
from tokext.tokenizer.encoder import DocumentEncoder
from tokext.tokenizer.merges import Ids

logger = logging.getLogger(__name__)


class ChatTemplate:
    """A transformers tokenizer's template, and the encoding of text in which special tokens are meant as such."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._backend = tokenizer, raw_copy(tokenizer.backend_tokenizer)
        self._backend.encode_special_tokens = False
        specials = [each.content for each in self._backend.get_added_tokens_decoder().values() if each.special]
        self.special_token = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        """Finds the spelling of any special token."""

    def render(self, turns: list[dict[str, str]], *, invite_answer: bool = False) -> str:
        """The conversation as text. `invite_answer` adds the opening of the assistant's turn."""
        try:
            return str(self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=invite_answer))
        except TemplateError as error:
            roles = ", ".join(turn["role"] for turn in turns[:6])
            cause = f"the chat template refuses a conversation with the roles {roles} ({first_line(error)})"
            raise TokextError(
                "chat_refused", cause, "Mend the records, or tokenize with `chat_template=false`."
            ) from None

    def encode(self, text: str) -> list[int]:
        """The ids of rendered text, with none added."""
        return list(self._backend.encode(text, add_special_tokens=False).ids)


class ChatEncoder:
    """A `DocumentEncoder` that renders chats first.

    In rendered text, a special token that a turn spells could not be told from the template's own. Such a chat is
    encoded as plain text.
    """

    def __init__(self, plain: DocumentEncoder, template: ChatTemplate, bos_id: int | None, eos_id: int | None) -> None:
        self._plain, self._template, self._bos_id, self._eos_id = plain, template, bos_id, eos_id

    def encode(self, texts: list[str]) -> tuple[Ids, Ints]:
        """The documents' ids end to end, and how many each document has."""
        rendered, unsafe = {}, 0
        for index, text in enumerate(texts):
            if isinstance(text, Chat) and self._template.special_token.search(text):
                unsafe += 1
            elif isinstance(text, Chat):
                rendered[index] = self._encode_chat(text)
        if unsafe:
            logger.warning("Chats that spell a special token, and are written as plain text without roles: %d.", unsafe)
        ids, lengths = self._plain.encode([text for index, text in enumerate(texts) if index not in rendered])
        plain = iter(np.split(ids, np.cumsum(lengths)))
        rows = [rendered[index] if index in rendered else next(plain) for index in range(len(texts))]
        return np.concatenate([np.empty(0, np.int32), *rows]), np.fromiter(map(len, rows), np.int64)

    def _encode_chat(self, chat: Chat) -> Ids:
        ids = self._template.encode(self._template.render(chat.turns))
        if self._bos_id is not None and ids[:1] != [self._bos_id]:
            ids.insert(0, self._bos_id)
        if self._eos_id is not None and ids[-1:] != [self._eos_id]:
            ids.append(self._eos_id)
        return np.array(ids, np.int32)

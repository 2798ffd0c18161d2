"""A `tokenizer.json` in a form that is easy to edit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic_core import to_json
from tokenizers import Tokenizer
from tokenizers.models import BPE

from tokext.compute.memory import paused_gc
from tokext.tokenizer.families import Family, detect_family, unsupported

Merge = tuple[str, str]


@dataclass(frozen=True)
class Bpe:
    """A BPE tokenizer's vocabulary, merges and other settings, as an immutable value."""

    tokens: list[str]
    """Every token, added ones included, by id."""
    merges: list[Merge]
    added: dict[int, dict[str, Any]]
    """The flags of the tokens that are matched as literal text, by id."""
    model_size: int
    """How many leading ids go into `model.vocab`. An added token outside it is renumbered when it grows."""
    settings: dict[str, Any]
    """All the rest of the file, carried through untouched."""
    family: Family

    @classmethod
    @paused_gc()
    def from_backend(cls, backend: Tokenizer) -> Self:
        """The contents of a `tokenizers.Tokenizer`. Raises `unsupported_tokenizer` unless it is BPE with dense ids."""
        spec = json.loads(backend.to_str())
        family = detect_family(spec)
        vocab, merges = spec["model"].pop("vocab"), spec["model"].pop("merges")
        added = {entry.pop("id"): entry for entry in spec.pop("added_tokens")}
        by_id = {id_: token for token, id_ in vocab.items()}
        by_id |= {id_: entry["content"] for id_, entry in added.items()}
        if len(by_id) != max(by_id, default=0) + 1 or len(by_id) != backend.get_vocab_size():
            raise unsupported("the tokenizer's ids have gaps or collisions")
        tokens = [by_id[id_] for id_ in range(len(by_id))]
        bpe = cls(tokens, [(left, right) for left, right in merges], added, max(vocab.values()) + 1, spec, family)
        bpe.reuse(backend)
        return bpe

    def reuse(self, backend: Tokenizer) -> None:
        """Take `backend`, which must be this very tokenizer, as `self.backend`: building one takes half a second."""
        if not (backend.truncation or backend.padding or backend.model.dropout or backend.encode_special_tokens):
            vars(self)["backend"] = backend

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id."""
        return {token: id_ for id_, token in enumerate(self.tokens)}

    def token_bytes(self, id_: int) -> bytes:
        """The text that an id stands for, which may be part of a character."""
        token = self.tokens[id_]
        return token.encode() if id_ in self.added else self.family.token_bytes(token)

    def is_special(self, id_: int) -> bool:
        """Whether the id is that of an added token marked as special."""
        return id_ in self.added and bool(self.added[id_]["special"])

    def with_settings(self, **changes: Any) -> Self:
        """A copy with these top-level fields of the file replaced."""
        settings = {**self.settings, **changes}
        return self if settings == self.settings else replace(self, settings=settings)  # keeps a built backend

    def with_tokens(self, tokens: Sequence[str], merges: Sequence[Merge] = ()) -> Self:
        """A copy with `tokens` at the next ids, and `merges` at the lowest priority."""
        return replace(
            self, tokens=[*self.tokens, *tokens], merges=[*self.merges, *merges], model_size=len(self) + len(tokens)
        )

    def to_json(self) -> str:
        """The text of its `tokenizer.json`."""
        added = [{"id": id_, **entry} for id_, entry in sorted(self.added.items())]
        vocab = {token: id_ for id_, token in enumerate(self.tokens[: self.model_size])}
        model = {**self.settings["model"], "vocab": vocab, "merges": self.merges}
        # The library wants `model` last.
        rest = {key: value for key, value in self.settings.items() if key != "model"}
        return to_json({**rest, "added_tokens": added, "model": model}).decode()

    @cached_property
    def backend(self) -> Tokenizer:
        """The whole tokenizer, set to encode deterministically and at full length."""
        return raw_backend(Tokenizer.from_str(self.to_json()))

    def without_vocabulary(self) -> Tokenizer:
        """A tokenizer with the same stages and added tokens, under other ids. It is quick to build."""
        shell = replace(self, tokens=[], merges=[], model_size=0)
        return shell.with_settings(post_processor=None, padding=None).backend

    def merge_only(self, spellings: Sequence[str]) -> list[list[int]]:
        """What the merge rules alone make of each string: no pattern, no added tokens, no whole-word lookup."""
        model = self.backend.model  # shared with the backend, not copied
        looks_up_words, model.ignore_merges = model.ignore_merges, False
        try:
            return [encoding.ids for encoding in Tokenizer(model).encode_batch_fast(list(spellings))]
        finally:
            model.ignore_merges = looks_up_words

    def pieces(self, texts: Sequence[bytes]) -> list[list[int]]:
        """This tokenizer's split of each text. Bytes, since a token can hold part of a character."""
        return self.merge_only([self.family.spell(text) for text in texts])


def raw_backend(backend: Tokenizer) -> Tokenizer:
    """Turn off, in place, the settings that would make a token count depend on more than the text."""
    backend.no_truncation()
    backend.no_padding()
    if isinstance(backend.model, BPE):
        backend.model.dropout = None
    return backend

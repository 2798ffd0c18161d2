"""Comparing llama.cpp's ids with the tokenizer's own."""

import logging
import random
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import regex

from tokext.artifacts import TextProof
from tokext.corpus.passages import spread_passages
from tokext.errors import TokextError
from tokext.stages.export.programs import LlamaCpp
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.pattern import JOINERS
from tokext.tokenizer.terms import term_bytes

logger = logging.getLogger(__name__)

Mismatch = tuple[list[int], list[int]]

_PASSAGES, _PASSAGE_BYTES = 2000, 400
_LATEST_TOKENS, _WORDS_PER_LINE = 2000, 30
_WORD = regex.compile(rf" ?\p{{L}}[\p{{L}}\p{{M}}{JOINERS} ]*")


def vocabulary_text(bpe: Bpe, new_ids: Sequence[int]) -> list[str]:
    """Lines of the words among the new tokens, for a model that comes with no text in its language.

    Where nothing says which tokens are new, those of the last merges stand in.
    """
    ids = new_ids or [bpe.ids[left + right] for left, right in bpe.merges[-_LATEST_TOKENS:]]
    texts = (bpe.token_bytes(id_).decode(errors="replace") for id_ in ids)
    words = [f" {text}" if text[0].isupper() else text for text in texts if _WORD.fullmatch(text)]
    draw = random.Random(0)
    by_rank = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))  # as Zipf's law has real text
    return ["".join(draw.choices(words, cum_weights=by_rank, k=_WORDS_PER_LINE)) for _ in words[:_PASSAGES]]


class Proof:
    """Passages of some texts, with the ids that a GGUF file must give them."""

    def __init__(self, bpe: Bpe, texts: Mapping[str, Sequence[str]], terms: Sequence[str], max_mismatch: float) -> None:
        self._bpe, self._max_mismatch = bpe, max_mismatch
        specials = [bpe.tokens[id_] for id_ in bpe.added if bpe.is_special(id_)]
        if not specials:
            cause = "the tokenizer has no special token, with which llama.cpp could end a text"
            raise TokextError("unsupported_tokenizer", cause, "Give it an EOS token.")
        self._separator = specials[-1]
        # These must be right without exception: the framing, each added token, and each term.
        added = [bpe.tokens[id_] for id_ in bpe.added]
        if isinstance(bpe.family, Metaspace):
            added = [token.replace(bpe.family.marker, " ") for token in added]
        in_words = "".join(f"a{term_bytes(bpe, term).decode()}\n" for term in terms)
        self._exact = ["a", self._separator.join(["", *added]), in_words]
        self._passages = {name: self._passages_of(name, documents) for name, documents in texts.items()}

    def mismatches(self, llama_cpp: LlamaCpp, gguf: Path) -> dict[str, list[Mismatch]]:
        """For each text, both programs' ids of the passages on which they differ."""
        found = {}
        for name, passages in self._passages.items():
            pairs = zip(encode(self._bpe.backend, passages), self._their_ids(llama_cpp, gguf, passages), strict=True)
            found[name] = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
        return found

    def worst_share(self, llama_cpp: LlamaCpp, gguf: Path) -> float:
        """The largest share of a text's passages that gets other ids."""
        return max(len(wrong) / len(self._passages[name]) for name, wrong in self.mismatches(llama_cpp, gguf).items())

    def check(self, llama_cpp: LlamaCpp, gguf: Path) -> dict[str, TextProof]:
        """Each text's result. Raises `ids_differ` if the file is wrong on more than `max_mismatch` of any."""
        results = {}
        for name, wrong in self.mismatches(llama_cpp, gguf).items():
            passages = len(self._passages[name])
            if len(wrong) > self._max_mismatch * passages:
                share = f"{len(wrong):,} of {passages:,} passages of the {name} text"
                raise self._refusal(f"{share}, where `max_mismatch` allows {self._max_mismatch:.1%}", *wrong[0])
            results[name] = TextProof(passages=passages, mismatches=len(wrong))
        for text in filter(None, self._exact):
            ours, theirs = self._bpe.backend.encode(text).ids, llama_cpp.tokenize(gguf, text, framed=True)
            if ours != theirs:
                raise self._refusal("the BOS, an added token or a term", ours, theirs)
        return results

    def differs_after_special_tokens(self, llama_cpp: LlamaCpp, gguf: Path) -> bool:
        """Whether llama.cpp puts a space after a special token, as it does for Mistral with or without new tokens."""
        text = f"{self._separator}a"
        return encode(self._bpe.backend, [text]) != [llama_cpp.tokenize(gguf, text, framed=False)]

    def _passages_of(self, name: str, documents: Sequence[str]) -> list[str]:
        passages = [
            each for each in spread_passages(documents, _PASSAGES, _PASSAGE_BYTES) if self._separator not in each
        ]
        if not passages:
            raise TokextError("empty_corpus", f"there is no {name} text to prove the file on", "Set `corpus.path`.")
        if "NFC" not in (part["type"] for part in components(self._bpe.settings["normalizer"])):
            return passages
        composed = [unicodedata.normalize("NFC", each) for each in passages]
        changed = sum(map(str.__ne__, passages, composed))
        if changed:
            message = (
                "llama.cpp doesn't normalize, so give this model its input in NFC. That changes %s of the %s text."
            )
            logger.warning(message, f"{changed:,} passages", name)
        return composed

    def _their_ids(self, llama_cpp: LlamaCpp, gguf: Path, passages: list[str]) -> list[list[int]]:
        """One process takes all the passages. llama.cpp starts afresh after each special token."""
        encoded: list[list[int]] = [[]]
        for id_ in llama_cpp.tokenize(gguf, self._separator.join([*passages, ""]), framed=False):
            if id_ == self._bpe.ids[self._separator]:
                encoded.append([])
            else:
                encoded[-1].append(id_)
        return encoded[: len(passages)]  # an EOS that the model asks for comes after the last separator

    def _refusal(self, what: str, ours: list[int], theirs: list[int]) -> TokextError:
        at = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
        own, other = (
            [self._bpe.token_bytes(id_).decode(errors="backslashreplace") for id_ in ids[at : at + 3]]
            for ids in (ours, theirs)
        )
        return TokextError(
            "ids_differ",
            f"llama.cpp gives other ids for {what}. It has {other} where the model expects {own}",
            "Nothing was written. Extend with `serve_with=llama.cpp` if you didn't, or use another runtime.",
        )

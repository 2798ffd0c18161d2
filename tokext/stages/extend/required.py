"""Delivering `terms` and `special_tokens`, before anything is learned.

A term gets merge rules, since an added token `Pay` would be matched inside `Payment`. Rules that rank after the base's
only ever join its tokens. They can't cross a pre-token, so where the base would cut a term, as at the hyphen and the
digits of `COVID-19`, or join it to its neighbours, the pre-tokenizer is edited to set whole terms apart.
"""

import copy
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import corrupted_texts, encode
from tokext.tokenizer.continued_bpe import splice
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.pattern import GPT2_PATTERN, JOINERS, keeps_matches_whole, split_on
from tokext.tokenizer.terms import WORD_ENDS, split_terms, stated_terms, term_bytes, with_stated_terms

_SPECIAL = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
_IN_A_WORD = rf"[\w{JOINERS}]"
_METACHARACTER = re.compile(r"[\\^$.|?*+()\[\]{}]")
_MAX_NAMED = 10


class Required:
    """The terms and special tokens of one config. Terms that the base already promises are kept too."""

    def __init__(self, config: ExtendConfig, base: LoadedTokenizer, survives_loading: Callable[[Bpe], bool]) -> None:
        self.terms = sorted({*config.terms, *stated_terms(base)})
        self._specials = list(dict.fromkeys(config.special_tokens))
        self._survives_loading = survives_loading
        self._edits_ruled_out_by = [
            key
            for key, is_set in (
                ("`pretokenizer=keep`", config.pretokenizer == "keep"),
                ("`serve_with`", config.serve_with),
            )
            if is_set
        ]

    def check_budget(self, base: Bpe, budget: int) -> None:
        """Raise `budget_too_small` if the terms that `base` lacks outnumber the budget. Building them takes long."""
        texts = {term_bytes(base, term) for term in self.terms}
        missing = sum(base.family.spell(text) not in base.ids for text in texts)
        if missing > budget:
            raise TokextError(
                "budget_too_small",
                f"`terms` take at least {missing:,} ids, and about three times as many with the steps that build them",
                f"Raise `extension_size` from {budget:,}, or list fewer terms.",
            )

    def deliver(self, base: Bpe) -> Bpe:
        """`base` with the special tokens at the next ids, and then the terms with the steps that lead to them."""
        bpe = _with_specials(base, self._specials)
        if not all(_is_a_pre_token(bpe, term) for term in self.terms):
            bpe = self.set_apart(bpe)
        missing = split_terms(bpe, self.terms)
        if missing:
            bpe = splice(bpe, [bpe.family.spell(term_bytes(bpe, term)) for term in missing], sys.maxsize)
        self.check(base, bpe)
        return bpe

    def set_apart(self, bpe: Bpe) -> Bpe:
        """`bpe` with each whole term as a pre-token, if its pre-tokenizer may be edited."""
        if not self.terms or self._edits_ruled_out_by:
            return bpe
        is_metaspace = isinstance(bpe.family, Metaspace)
        texts = [term_bytes(bpe, term) for term in self.terms]
        words = [bpe.family.spell(text) if is_metaspace else text.decode() for text in texts]
        pattern = f"{_any_of(words)}(?!{_IN_A_WORD})"
        parts = [part for old in components(bpe.settings["pre_tokenizer"]) for part in _sparing(pattern, old)]
        parts.insert(len(parts) if is_metaspace else 0, split_on(pattern))
        edited = bpe.with_settings(pre_tokenizer={"type": "Sequence", "pretokenizers": parts})
        return edited if self._survives_loading(edited) else bpe

    def check(self, base: Bpe, extended: Bpe) -> None:
        """Raise `undeliverable_token` unless each term is one token of `extended`, and text around it round-trips."""
        if not self.terms:
            return
        split = split_terms(extended, self.terms)
        if split:
            keys = " and ".join(self._edits_ruled_out_by)
            remedy = f"Leave them out, or drop {keys}." if keys else "Leave them out."
            raise _undeliverable(split, "can't be made one token of this base", remedy)
        texts = {f"q {term}, q": term for term in self.terms}
        corrupted = corrupted_texts(base.backend, extended.backend, list(texts))
        if corrupted:
            raise _undeliverable([texts[text] for text in corrupted], "would corrupt the text", "Leave them out.")

    def leaves_terms_whole(self, bpe: Bpe, literals: Iterable[str]) -> Iterator[str]:
        """The literals that can't match from inside a term on into what follows it."""
        texts = [term_bytes(bpe, term).decode() for term in self.terms]
        ends = {text[start:] for text in texts for start in range(len(text))}
        for literal in literals:
            if not ends or not any(literal[: match.start()] in ends for match in re.finditer(r"\W", literal)):
                yield literal

    def stated_in(self, base: LoadedTokenizer) -> LoadedTokenizer:
        """`base` with the terms and special tokens in the config that it saves."""
        if self._specials:
            base = replace(base, hf=copy.deepcopy(base.hf))
            base.hf.add_special_tokens({"extra_special_tokens": self._specials}, replace_extra_special_tokens=False)
        return with_stated_terms(base, self.terms)


def _with_specials(base: Bpe, specials: Sequence[str]) -> Bpe:
    taken = [token for token in specials if token in base.ids and not base.is_special(base.ids[token])]
    if taken:
        raise _undeliverable(taken, "can't be special, being ordinary in the base", "Choose other names.")
    new = [token for token in specials if token not in base.ids]
    if not new:
        return base
    added = {len(base) + offset: {"content": token, **_SPECIAL} for offset, token in enumerate(new)}
    bpe = replace(base.with_tokens(new), added=base.added | added)
    # A byte-level decoder reads `«x»` as the spelling of other bytes.
    misread = [token for token in new if bpe.family.token_bytes(token) != token.encode()]
    if misread:
        raise _undeliverable(misread, "would be decoded as other text", "Use ASCII names.")
    # The leftmost match wins, so `a <` would take the start of `<s>`.
    ids = [id_ for id_ in bpe.added if bpe.is_special(id_)]
    for id_, found in zip(ids, encode(bpe.backend, [f"a {bpe.tokens[id_]} b" for id_ in ids]), strict=True):
        culprits = [bpe.tokens[other] for other in found if other in added]
        if culprits and id_ not in found:
            raise _undeliverable(culprits, f"would break up {bpe.tokens[id_]!r}", "Choose other names.")
    return bpe


def _is_a_pre_token(bpe: Bpe, term: str) -> bool:
    pre_tokenizer = bpe.backend.pre_tokenizer
    if pre_tokenizer is None:
        return False
    text = term_bytes(bpe, term)
    splits = (pre_tokenizer.pre_tokenize_str(f"q{text.decode()}{end}") for end in WORD_ENDS)
    return all(bpe.family.spell(text) in dict(split) for split in splits)


def _sparing(pattern: str, part: dict[str, Any]) -> list[dict[str, Any]]:
    """Pre-tokenizers that act as `part` does, but leave a match of `pattern` whole. Unknown kinds stay as they are."""
    if part["type"] == "Digits":
        return [split_on(pattern + (r"|\p{N}" if part["individual_digits"] else r"|\p{N}+"))]
    if part["type"] == "ByteLevel" and part["use_regex"]:
        return [split_on(f"{pattern}|{GPT2_PATTERN}"), {**part, "use_regex": False}]
    if part["type"] == "Split" and keeps_matches_whole(part) and "Regex" in part["pattern"]:
        return [{**part, "pattern": {"Regex": f"{pattern}|{part['pattern']['Regex']}"}}]
    return [part]


def _any_of(words: Sequence[str]) -> str:
    """A regex for any of `words`, the longest first. It is a trie, so thousands of them cost little more than one."""
    branches = [
        _METACHARACTER.sub(r"\\\g<0>", first) + _any_of([word[1:] for word in group])
        for first, group in groupby(sorted(filter(None, words)), key=lambda word: word[0])
    ]
    if branches and "" in words:
        return f"(?:{'|'.join(branches)})?"
    return f"(?:{'|'.join(branches)})" if len(branches) > 1 else "".join(branches)


def _undeliverable(tokens: Sequence[str], problem: str, remedy: str) -> TokextError:
    more = f" and {len(tokens) - _MAX_NAMED:,} more" if len(tokens) > _MAX_NAMED else ""
    return TokextError("undeliverable_token", f"{', '.join(map(repr, tokens[:_MAX_NAMED]))}{more} {problem}", remedy)

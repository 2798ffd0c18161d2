"""Checks of the pre-tokenizer, which no merge can reach across."""

import json
from collections import Counter
from functools import cache

import regex
from tokenizers import Tokenizer

from tokext.languages.scripts import script_name
from tokext.stages.verify.findings import Finding, failed, judged, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.terms import stated_terms, term_bytes

_FOREIGN_LETTER = regex.compile(r"[[\p{L}\p{M}]--\p{ASCII}]", regex.VERSION1)
_MARK = regex.compile(r"\p{M}")
_LETTER_AND_MARK = regex.compile(r"\p{L}\p{M}")
# Any corpus holds stray words in other scripts, and a few of them become tokens.
_TARGET_SHARE = 0.05
_script_of = cache(script_name)


def split_pattern(pair: TokenizerPair) -> Finding:
    """Fails if text outside the target script splits otherwise than under the base."""
    if pair.base.settings["pre_tokenizer"] == pair.extended.settings["pre_tokenizer"]:
        return passed(f"the same as the base's{_note_on_marks(pair)}")
    targets = _target_scripts(pair)
    others = [text for text in pair.test_texts if targets.isdisjoint(map(_script_of, _FOREIGN_LETTER.findall(text)))]
    terms = stated_terms(pair.loaded)  # these are set apart by design
    others = [text for text in others if not any(f" {term}" in f" {text}" for term in terms)]
    changed = _split_otherwise(pair.base.backend, pair.extended.backend, others)
    corrected = pair.loaded_base.fix_mistral_regex
    # Where AutoTokenizer departs from the base's file, keeping either version is right, unless that was a correction.
    if changed and not corrected and pair.base_file:
        changed = changed if _split_otherwise(pair.base_file, pair.extended.backend, others) else []
    if changed:
        hint = "; the base's is the one that `fix_mistral_regex` gives" if corrected else ""
        example = quoted(min(changed, key=len))
        return failed(f"{len(changed):,} texts outside the target script split differently, such as {example}{hint}")
    return passed(
        f"changed, but {len(others):,} texts in other scripts split as before; "
        f"a runtime with built-in patterns may miss the change{_note_on_marks(pair)}"
    )


def new_tokens_fit_pattern(pair: TokenizerPair) -> Finding:
    """Fails if a new token joins a letter to a mark where the pattern cuts, as when a repair was lost."""
    in_terms = "\0".join(term_bytes(pair.extended, term).decode() for term in stated_terms(pair.loaded))
    joins = {
        id_: _LETTER_AND_MARK.findall(text)
        for id_, text in pair.new_texts.items()
        if id_ not in pair.extended.added and text not in in_terms
    }
    distinct = {join for found in joins.values() for join in found}
    if not distinct:
        return skipped("no new merged token joins a letter to a mark")
    cut = {join for join in distinct if _cuts(pair.extended.backend, *join)}
    faults = [
        f"the pattern cuts {pair.describe(id_)} at a mark, so no text can produce it"
        for id_, found in joins.items()
        if not cut.isdisjoint(found)
    ]
    return judged(faults, "the pattern keeps letters and marks together where new tokens join them")


def _target_scripts(pair: TokenizerPair) -> set[str]:
    """The scripts that the new tokens are mostly in, and those whose characters only the new pattern spells out."""
    scripts = Counter(map(_script_of, _FOREIGN_LETTER.findall("".join(pair.new_texts.values()))))
    before, after = (
        set(_FOREIGN_LETTER.findall(json.dumps(side.settings["pre_tokenizer"], ensure_ascii=False)))
        for side in (pair.base, pair.extended)
    )
    common = {script for script, count in scripts.items() if count >= _TARGET_SHARE * scripts.total()}
    return common | set(map(_script_of, after - before))


def _note_on_marks(pair: TokenizerPair) -> str:
    texts = pair.new_texts.values()
    marks = Counter(_MARK.findall("".join(texts)))
    if marks.total() <= _TARGET_SHARE * len(texts):
        return ""
    mark = marks.most_common(1)[0][0]
    if not _cuts(pair.extended.backend, "q", mark):
        return ""
    return f"; it still cuts words at combining marks such as U+{ord(mark):04X}, which limits what new tokens can save"


def _cuts(backend: Tokenizer, letter: str, mark: str) -> bool:
    return len(_split(backend, f" {letter}{mark}")) > len(_split(backend, f" {letter}"))


def _split_otherwise(base: Tokenizer, extended: Tokenizer, texts: list[str]) -> list[str]:
    return [text for text in texts if _split(base, text) != _split(extended, text)]


def _split(backend: Tokenizer, text: str) -> list[str]:
    if backend.pre_tokenizer is None:
        return [text]
    return [piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

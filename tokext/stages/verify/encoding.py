"""Checks that put text through the tokenizers: required terms, the split pattern, the loaders and round trips."""

import json
import logging
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import regex
from tokenizers import Tokenizer

from tokext.artifacts import IdRemap
from tokext.checkpoint.configs import CONFIG
from tokext.formats import write_json
from tokext.languages.scripts import script_name
from tokext.stages.verify.findings import Finding, failed, judged, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.chunking import raw_copy
from tokext.tokenizer.comparison import changed_texts, corrupted_texts, encode
from tokext.tokenizer.llama_cpp import split_patterns
from tokext.tokenizer.load import TOKENIZER_JSON, asks_for_mistral_fix, auto_tokenizer
from tokext.tokenizer.pattern import QWEN35_PATTERN, unguarded
from tokext.tokenizer.portability import loader_limits, overruling_type
from tokext.tokenizer.terms import split_terms, stated_terms, term_bytes

logger = logging.getLogger(__name__)

_FOREIGN_LETTER = regex.compile(r"[[\p{L}\p{M}]--\p{ASCII}]", regex.VERSION1)
_MARK = regex.compile(r"\p{M}")
_LETTER_AND_MARK = regex.compile(r"\p{L}\p{M}")
# Any corpus holds stray words in other scripts, and a few of them become tokens.
_TARGET_SHARE = 0.05
_script_of = cache(script_name)

# First in a line, after a space, after a newline, inside a word, and amid whitespace that stripping would eat.
_POSITIONS = ("{} b", "a {}", "a\n{}", "x{}x", "a  {} \t b")


def required_tokens(pair: TokenizerPair) -> Finding:
    """Fails unless each term that either config lists, and each new special token, is one token."""
    bpe = pair.extended
    terms = sorted({*stated_terms(pair.loaded_base), *stated_terms(pair.loaded)})
    specials = [id_ for id_ in pair.new_ids if bpe.is_special(id_)]
    if not terms and not specials:
        return skipped("there are no terms and no new special tokens")
    encodings = encode(bpe.backend, [f"a {bpe.tokens[id_]} b" for id_ in specials])
    faults = [f"the term {quoted(term)} is not one token" for term in split_terms(bpe, terms)]
    faults += [
        f"the special token {pair.describe(id_)} is not found in its own text"
        for id_, ids in zip(specials, encodings, strict=True)
        if id_ not in ids
    ]
    return judged(faults, f"{len(terms):,} terms and {len(specials):,} new special tokens are one token each")


def split_pattern(pair: TokenizerPair) -> Finding:
    """Fails if text outside the target script splits otherwise than under the base."""
    if pair.base.settings["pre_tokenizer"] == pair.extended.settings["pre_tokenizer"]:
        return passed(f"the same as the base's{_note_on_marks(pair)}")
    targets = _target_scripts(pair)
    others = [text for text in pair.test_texts if targets.isdisjoint(map(_script_of, _FOREIGN_LETTER.findall(text)))]
    if list(map(unguarded, split_patterns(pair.extended))) == [QWEN35_PATTERN]:  # llama.cpp's repair of every script
        others = [text for text in others if not _MARK.search(text)]
    terms = stated_terms(pair.loaded)  # these are set apart by design
    others = [text for text in others if not any(f" {term}" in f" {text}" for term in terms)]
    changed = _split_otherwise(pair.base.backend, pair.extended.backend, others)
    corrected = pair.loaded_base.fix_mistral_regex
    # Where AutoTokenizer departs from the base's file, keeping either version is right, unless that was a correction.
    if changed and not corrected and pair.base_file:
        changed_from_file = _split_otherwise(pair.base_file, pair.extended.backend, others)
        if not changed_from_file:
            changed = []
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


def tokenizer_loads(pair: TokenizerPair) -> Finding:
    """Fails unless it is BPE with dense ids. What only other versions of transformers can't do is a warning."""
    limits = loader_limits(pair.stated_config, pair.extended, asks_for_mistral_fix(pair.loaded.hf))
    for limit in limits:
        logger.warning("%s.", limit)
    return passed("; ".join([f"{len(pair.extended):,} ids, as {type(pair.loaded.hf).__name__}", *limits]))


def loader_agreement(pair: TokenizerPair) -> Finding:
    """Fails if `AutoTokenizer` and the file give different ids, beyond what they do for the base."""
    if pair.spec is None:
        return skipped(f"there is no {TOKENIZER_JSON}")
    file = raw_backend(Tokenizer.from_file(str(pair.folder / TOKENIZER_JSON)))
    added = [f"a {entry['content']} b" for entry in pair.extended.added.values() if entry["special"]]
    texts = [*pair.test_texts, *added, *pair.new_texts.values()]
    both = zip(texts, _framed(file, texts), _framed(pair.extended.backend, texts), strict=True)
    differing = [text for text, written, loaded in both if written != loaded]
    if not differing:
        return passed(f"AutoTokenizer and {TOKENIZER_JSON} give the same ids for {len(texts):,} texts")
    own = _not_inherited(pair, file, differing)
    if not own:
        return passed(f"the two differ on {len(differing):,} texts, just as the base's do")
    loader = "with `fix_mistral_regex`" if pair.loaded.fix_mistral_regex else f"as {type(pair.loaded.hf).__name__}"
    return failed(
        f"AutoTokenizer ({loader}) and {TOKENIZER_JSON} give different ids for {len(own):,} texts, "
        f"such as {quoted(own[0])}"
    )


def kept_beside_config(pair: TokenizerPair) -> Finding:
    """Fails if a bare tokenizer gives other ids once it lies beside its model's config, as it will in a checkpoint."""
    model_type = overruling_type(pair.loaded_base)
    if model_type is None or (pair.folder / CONFIG).exists():
        return skipped("no config is to come that would change how the tokenizer loads")
    with tempfile.TemporaryDirectory() as scratch:
        for path in pair.folder.iterdir():
            (Path(scratch) / path.name).symlink_to(path.resolve())
        write_json(Path(scratch) / CONFIG, {"model_type": model_type})
        beside = raw_backend(auto_tokenizer(scratch, pair.config.trust_remote_code).backend_tokenizer)
    texts = [*pair.test_texts, *pair.new_texts.values()]
    changed = changed_texts(pair.extended.backend, beside, None, texts)
    if changed:
        return failed(f"beside a `{model_type}` config, {len(changed):,} texts get other ids: {quoted(changed[0])}")
    return passed(f"the ids are the same beside a `{model_type}` config")


def _framed(backend: Tokenizer, texts: list[str]) -> list[list[int]]:
    """Each text's ids, with the special tokens that the post-processor adds."""
    return [encoding.ids for encoding in backend.encode_batch_fast(texts)]


def _not_inherited(pair: TokenizerPair, file: Tokenizer, texts: list[str]) -> list[str]:
    """Those of `texts` that the file or `AutoTokenizer` encodes otherwise than it does for the base."""
    if pair.base_file is None:
        return texts
    survivors = pair.lineage.survivors
    own = set()
    for base, extended in ((raw_copy(pair.base_file), file), (pair.base.backend, pair.extended.backend)):
        for text, before, after in zip(texts, _framed(base, texts), _framed(extended, texts), strict=True):
            if [survivors.get(id_) for id_ in before] != after:
                own.add(text)
    return [text for text in texts if text in own]


def round_trip(pair: TokenizerPair) -> Finding:
    """Fails if text that the base preserves doesn't decode to itself."""
    base, extended = pair.base, pair.extended
    old = {entry["content"] for entry in base.added.values()}
    literals = [entry["content"] for entry in extended.added.values() if not entry["special"]]
    placed = [form.format(literal) for literal in literals if literal not in old for form in _POSITIONS]
    texts = [*pair.test_texts, *placed, *(f"a {text}" for text in pair.new_texts.values())]
    # The base is asked only about the few texts that don't come back.
    decoded = extended.backend.decode_batch(encode(extended.backend, texts), skip_special_tokens=False)
    altered = {text: after for text, after in zip(texts, decoded, strict=True) if text != after}
    corrupted = corrupted_texts(base.backend, extended.backend, list(altered))
    if corrupted and pair.base_file:
        # A normalizer that the base's file has and its loader drops is the base's own doing.
        file = raw_copy(pair.base_file)
        as_written = file.decode_batch(encode(file, corrupted), skip_special_tokens=False)
        corrupted = [text for text, after in zip(corrupted, as_written, strict=True) if after != altered[text]]
    if corrupted:
        text = min(corrupted, key=len)
        return failed(f"{len(corrupted):,} texts are corrupted: {quoted(text)} decodes as {quoted(altered[text])}")
    return passed(f"of {len(texts):,} texts, each that the base preserves is preserved")


def retention_ids(pair: TokenizerPair) -> Finding:
    """Counts the retention lines whose ids changed. It never fails, since new tokens are free to change them."""
    lines = pair.retention_lines
    if not lines:
        return skipped("there is no retention text")
    changed = changed_texts(pair.base.backend, pair.extended.backend, IdRemap(pair.lineage.survivors), lines)
    return passed(f"{len(changed):,} of {len(lines):,} lines changed ids (for information)")

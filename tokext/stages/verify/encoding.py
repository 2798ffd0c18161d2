"""Checks that put text through the tokenizers."""

import logging
import tempfile
from pathlib import Path

from tokenizers import Tokenizer

from tokext.artifacts import IdRemap
from tokext.checkpoint.configs import CONFIG
from tokext.formats import write_json
from tokext.stages.verify.findings import Finding, failed, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.chunking import raw_copy
from tokext.tokenizer.comparison import changed_texts, corrupted_texts, encode
from tokext.tokenizer.load import TOKENIZER_JSON, asks_for_mistral_fix, auto_tokenizer
from tokext.tokenizer.portability import loader_limits, overruling_type

logger = logging.getLogger(__name__)

# First in a line, after a space, after a newline, inside a word, and amid whitespace that stripping would eat.
_POSITIONS = ("{} b", "a {}", "a\n{}", "x{}x", "a  {} \t b")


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
    if changed := changed_texts(pair.extended.backend, beside, None, texts):
        return failed(f"beside a `{model_type}` config, {len(changed):,} texts get other ids: {quoted(changed[0])}")
    return passed(f"the ids are the same beside a `{model_type}` config")


def _framed(backend: Tokenizer, texts: list[str]) -> list[list[int]]:
    return [encoding.ids for encoding in backend.encode_batch_fast(texts)]


def _not_inherited(pair: TokenizerPair, file: Tokenizer, texts: list[str]) -> list[str]:
    """Without the texts that each way of loading encodes exactly as it does for the base."""
    if pair.base_file is None:
        return texts
    survivors = pair.lineage.survivors
    own = {
        text
        for base, extended in ((raw_copy(pair.base_file), file), (pair.base.backend, pair.extended.backend))
        for text, before, after in zip(texts, _framed(base, texts), _framed(extended, texts), strict=True)
        if [survivors.get(id_) for id_ in before] != after
    }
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

"""How an extended tokenizer treats the same text as its base."""

from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer

from tokext.artifacts import Documents, IdRemap
from tokext.formats.summaries import RetentionSummary

AWKWARD_TEXTS = (
    *(form.format(word) for word in ("Bác", "ação") for form in ("{}", "a {}", "a\n{}", "x{}x", "a  {} \t b")),
    "🙂 👩‍👩‍👧 ✓ 𝔘",
    "def f(x):\n    return x ** 2  # 3.14\r\n",
)
_REMOVED = -1


def lines_of(documents: Iterable[str]) -> list[str]:
    """The documents' lines that are not blank."""
    return [line for document in documents for line in document.split("\n") if line.strip()]


def encode(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Each text's ids, with no special tokens added."""
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]


def changed_texts(base: Tokenizer, extended: Tokenizer, remap: IdRemap | None, texts: Sequence[str]) -> list[str]:
    """The texts whose ids differ, beyond the renumbering that `remap` describes."""
    before = encode(base, texts)
    if remap:
        before = [[remap.new_ids.get(id_, _REMOVED) for id_ in ids] for ids in before]
    return [text for text, old, new in zip(texts, before, encode(extended, texts), strict=True) if old != new]


def retention_summary(
    base: Tokenizer, extended: Tokenizer, remap: IdRemap | None, retention: Documents
) -> RetentionSummary:
    """How many lines the retention text has, and how many of them got other ids."""
    lines = lines_of(retention.texts)
    changed = changed_texts(base, extended, remap, lines)
    return {"corpus": retention.source, "lines": len(lines), "lines_changed": len(changed)}


def corrupted_texts(base: Tokenizer, extended: Tokenizer, texts: Sequence[str]) -> list[str]:
    """The texts that survive encoding and decoding under `base`, but not under `extended`."""
    before, after = (side.decode_batch(encode(side, texts), skip_special_tokens=False) for side in (base, extended))
    return [text for text, old, new in zip(texts, before, after, strict=True) if old == text != new]

"""What `extend` knows of llama.cpp, which never reads the split pattern in `tokenizer.json`.

Its converter encodes a fixed text, hashes the ids, and looks the hash up to name one of its built-in patterns.
"""

from collections.abc import Callable

from tokext.languages import Language
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel, Metaspace, components

# `chktxt` in llama.cpp's converter. Every hash that it knows depends on this text, so it doesn't change.
_HASHED_TEXT = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫\ufe0f (multiple emojis concatenated) "
    "✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 3.3 3..3 3...3 កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ "
    "------======= нещо на Български ''''''```````\"\"\"\"......!!!!!!?????? "
    "I've been 'told he's there, 'RE you sure? 'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
).encode()
# Every alternative that tokext adds to a pattern has these, whether this run added it or the one that made the base.
_JOINERS = "\u200c\u200d"
# How the patterns of Tekken and o200k count marks as letters. llama.cpp's versions of them leave the marks out.
_CASED_LETTERS_AND_MARKS = r"\p{Lo}\p{M}]"


def hash_keeping_filter(base: Bpe, language: Language, method: str) -> Callable[[bytes], bool] | None:
    """A test that only tokens outside the hashed text pass, or None where the hash can't or needn't be kept.

    One token inside it, such as a lone U+200D, is enough for the converter to refuse the model. Only byte-level
    tokenizers are hashed. `replace` renumbers the ids anyway, and a language that occurs in the text needs its tokens.
    """
    occurs = language.owns(bytes(byte for byte in _HASHED_TEXT if byte > 0x7F))  # a few ASCII words are no loss
    if not isinstance(base.family, ByteLevel) or method == "replace" or occurs:
        return None
    return lambda token: token not in _HASHED_TEXT


def runtime_warning(result: Bpe, language: Language, method: str) -> str | None:
    """Why llama.cpp may convert `result` without complaint and then give other ids, or None if no reason is known."""
    parts = components(result.settings["pre_tokenizer"])
    patterns = "".join(part["pattern"].get("Regex", "") for part in parts if part["type"] == "Split")
    causes = {
        "it ranks a Metaspace tokenizer's merges by the scores in a tokenizer.model, and the result has none": (
            isinstance(result.family, Metaspace)
        ),
        "the split pattern differs from the original, and it uses a built-in one": _JOINERS in patterns,
        "its built-in version of this split pattern cuts words at combining marks": (
            language.marks_class and _CASED_LETTERS_AND_MARKS in patterns
        ),
        "it matches the literal tokens of `expand` in another order": method == "expand",
    }
    if not (found := [cause for cause, holds in causes.items() if holds]):
        return None
    return (
        f"llama.cpp can convert this tokenizer without complaint and then give other ids: {'; '.join(found)}. "
        "docs/runtimes.md says which results have a recipe."
    )

"""A digest of what a tokenizer's ids mean, which says whether token files can be read with it."""

from pathlib import Path

from tokenizers import Tokenizer

from tokext.errors import TokextError, first_line
from tokext.storage.digests import json_digest
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import TOKENIZER_JSON


def tokenizer_digest(bpe: Bpe, size: int | None = None) -> str:
    """The SHA-256 of the bytes of each id, or of the first `size`. It is stored, so it must never change.

    Merges and the split pattern are left out: they decide how text is cut, not what a file of ids says.
    """
    return json_digest([bpe.token_bytes(id_).hex() for id_ in range(len(bpe))[:size]])


def read_bpe(folder: Path) -> Bpe:
    """The folder's `tokenizer.json` as it is written, read without transformers."""
    try:
        backend = Tokenizer.from_file(str(folder / TOKENIZER_JSON))
    except Exception as error:  # the tokenizers library raises plain Exceptions
        cause = f"can't read {folder / TOKENIZER_JSON} ({first_line(error)})"
        raise TokextError("unreadable_tokenizer", cause, "Check that the file is whole.") from None
    return Bpe.from_backend(backend)

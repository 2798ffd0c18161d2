"""Folders with Mistral's `tekken.json`, with and without mistral-common."""

import base64
import json
from pathlib import Path

import pytest
import tiktoken
from transformers import AutoTokenizer

from tests.bases.helpers import TEXTS, assert_sound, resize
from tests.downstream.peers import install
from tests.init_embeddings.helpers import extend_base, read_json
from tests.tiny_models import write_model
from tests.tiny_tokenizers import CHAT_TEMPLATE, MARK_AWARE_PATTERN, write_tokenizer
from tokext import TokextError

SPECIALS = 24
PIECES = [*(bytes([byte]) for byte in range(256)), b" t", b"he", b" the", b"er", b"\xe0\xa4"]
MISTRAL_COMMON = ["mistral-common==1.13.1", "pydantic-extra-types==2.11.1", "pycountry==26.2.16"]
WITH_MISTRAL_COMMON = """
import json, sys
from pathlib import Path
from transformers import AutoTokenizer
sys.path.insert(0, sys.argv[1])
from tests.bases.helpers import TEXTS, assert_sound, resize

for base in map(Path, sys.argv[2:]):
    theirs = AutoTokenizer.from_pretrained(base)
    assert type(theirs).__name__ == "MistralCommonBackend"
    out = resize(base, base.parent)
    assert_sound(base, out)
    ours = AutoTokenizer.from_pretrained(out)
    assert ours.encode(TEXTS[0]) == theirs.encode(TEXTS[0])
    assert ours.convert_ids_to_tokens(range(24)) == theirs.convert_ids_to_tokens(list(range(24)))
    chat = [{"role": "user", "content": "the river"}]
    assert ours.apply_chat_template(chat)["input_ids"] == theirs.apply_chat_template(chat)["input_ids"]
"""


def write_tekken_model(root):
    """A model whose only tokenizer file is an early `tekken.json`, which lists no special tokens."""
    rows = SPECIALS + len(PIECES)
    base = write_model(root / "base", write_tokenizer(root / "other", "specials_first"), "mistral", vocab_size=rows)
    for path in (root / "other").iterdir():
        (base / path.name).unlink()
    config = {"pattern": MARK_AWARE_PATTERN, "num_vocab_tokens": len(PIECES), "version": "v3"}
    config |= {"default_vocab_size": rows, "default_num_special_tokens": SPECIALS}
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(PIECES)
    ]
    (base / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    return base


def test_tekken_json_alone(tmp_path):
    base = write_tekken_model(tmp_path)
    (base / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    out = resize(base, tmp_path)
    assert_sound(base, out)
    ranks = {piece: SPECIALS + rank for rank, piece in enumerate(PIECES)}
    theirs = tiktoken.Encoding("tekken", pat_str=MARK_AWARE_PATTERN, mergeable_ranks=ranks, special_tokens={})
    ours = AutoTokenizer.from_pretrained(out)
    assert ours.encode(f"[INST]{TEXTS[0]}") == [1, 3, *theirs.encode(TEXTS[0])]
    assert (ours.eos_token_id, ours.pad_token_id, ours.chat_template) == (2, 11, CHAT_TEMPLATE)
    assert not (out / "tekken.json").exists()
    assert "tekken.json" not in str(read_json(out / "tokenizer_config.json"))


def test_a_damaged_tekken_json(tmp_path):
    (tmp_path / "tekken.json").write_text("{}")
    with pytest.raises(TokextError) as caught:
        extend_base(tmp_path, "add", tmp_path / "out")
    assert caught.value.name == "unreadable_tokenizer"


@pytest.mark.slow
def test_with_mistral_common_installed(tmp_path):
    alone, both = write_tekken_model(tmp_path / "alone"), write_tekken_model(tmp_path / "both")
    convert = (
        "import sys; from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer as convert\n"
        "made = convert(sys.argv.pop() + '/tekken.json'); made.add_bos_token = True; made.save_pretrained(sys.argv[-1])"
    )
    peer = install("mistral-common", MISTRAL_COMMON)
    peer.run("-c", convert + WITH_MISTRAL_COMMON, Path(__file__).parents[2], alone, both, both)

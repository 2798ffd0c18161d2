"""A checkpoint that tokext extended, and that the Trainer then trained and saved, as the base of another language."""

import json

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import tokext
from tests.bases import train_and_save
from tests.bases.helpers import TEXTS, load
from tests.downstream.peers import PINS, install
from tests.downstream.results import write_base, write_miniature, write_result
from tests.init_embeddings.helpers import EMBED, extend_base, same_bits, tensors_of
from tests.other_scripts import sample_in
from tests.verify.helpers import expect

KINDS = {"qwen2": "qwen2", "llama3": "llama", "mistral7b": "mistral"}


def extended_once(root, kind):
    base = write_base(root / "base", write_miniature(root / "tokenizer", kind), KINDS[kind])
    return write_result(root / "first", base)[1]


def assert_extends_again(first, trained):
    (corpus := trained.with_name("malayalam.txt")).write_text(sample_in("malayalam"))
    keys = {"language": "malayalam", "corpus": {"path": corpus}, "target_script_only": True}
    tokenizer = extend_base(trained, "add", trained.with_name("second"), **keys)
    keys = {"base_model": trained, "extended_tokenizer": tokenizer, "output_dir": trained.with_name("out")}
    out = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).path
    expect("", out, trained)
    before, after = Tokenizer.from_file(str(first / "tokenizer.json")), AutoTokenizer.from_pretrained(out)
    size = before.get_vocab_size()
    assert len(after) == size + 40
    assert len(after.encode(word := "മലയാളം", add_special_tokens=False)) < len(before.encode(word).ids)
    assert len(after.backend_tokenizer.pre_tokenizer.pre_tokenize_str(word)) == 1
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert after(TEXTS).input_ids == [each.ids for each in before.encode_batch(TEXTS)]
    untrained, old, new = tensors_of(first)[EMBED], tensors_of(trained)[EMBED], load(out).get_input_embeddings().weight
    assert same_bits(new[:size].detach(), old[:size])
    assert (old[size] != untrained[size]).any()  # training moved the padding,
    assert (new[size] != old[size]).any()  # and the token that took its place starts afresh


def test_after_this_transformers(tmp_path):
    first = extended_once(tmp_path, "qwen2")
    train_and_save.train_and_save(first, TEXTS)
    assert_extends_again(first, first.with_name("trained"))


@pytest.mark.slow
def test_after_transformers_4_57(tmp_path):
    firsts = [extended_once(tmp_path / kind, kind) for kind in KINDS]
    trainer = install("trainer-4.57", [*PINS["transformers-4.57"], "datasets==3.6.0"])
    trainer.run(train_and_save.__file__, json.dumps(TEXTS), *firsts)
    for first in firsts:
        assert_extends_again(first, first.with_name("trained"))

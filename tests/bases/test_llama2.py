"""Llama 2's tokenizer.json, which marks spaces with a normalizer and has no pre-tokenizer."""

import pytest
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

from tests.bases.helpers import assert_sound, resize
from tests.init_embeddings.helpers import extend_base
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import write_tokenizer

PROMPTS = ["<s>the river", " the river", "the river"]


@pytest.mark.parametrize(("loader", "kept"), [("PreTrainedTokenizerFast", True), ("LlamaTokenizer", False)])
def test_the_prepend_normalizer_is_kept_or_the_change_is_named(tmp_path, caplog, loader, kept):
    folder = write_tokenizer(tmp_path / "tokenizer", "metaspace")
    file = Tokenizer.from_file(str(folder / "tokenizer.json"))
    file.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    file.pre_tokenizer = None
    file.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class=loader)
    base = write_model(tmp_path / "base", folder)
    out = resize(base, tmp_path)
    assert_sound(base, out)
    written = [each.ids for each in Tokenizer.from_file(str(out / "tokenizer.json")).encode_batch(PROMPTS)]
    assert written == AutoTokenizer.from_pretrained(base)(PROMPTS).input_ids
    assert (written == [each.ids for each in file.encode_batch(PROMPTS)]) == kept
    assert caplog.text.count("normalizer_changed") == (not kept)


def test_a_file_that_agrees_with_its_class_gets_no_warning(tmp_path, caplog):
    edit_json(write_tokenizer(tmp_path, "metaspace") / "tokenizer_config.json", tokenizer_class="LlamaTokenizer")
    extend_base(tmp_path, "add", tmp_path / "out")
    assert "normalizer_changed" not in caplog.text

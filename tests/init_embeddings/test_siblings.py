"""A vocabulary that was extended from one model, given to its instruct sibling."""

import shutil

import pytest
from tokenizers import Tokenizer, processors
from transformers import GenerationConfig

from tests.init_embeddings.helpers import METHODS, assert_same_logits, load_tokenizer, read_json, surviving_ids
from tests.tiny_models import edit_json, write_model
from tokext import VerifyConfig, verify
from tokext.formats import write_json

TEMPLATE = "{% for m in messages %}<s>{{ m.role }} {{ m.content }}{{ eos_token }}  {% endfor %}"
CHAT = [{"role": "user", "content": "The river"}, {"role": "assistant", "content": "runs south"}]


def write_sibling(tmp_path, tokenizer_folder, end="<unk>", extra=()):
    """It ends turns with the token that its base calls `<unk>`, here spelled `end`, and frames a text with it."""
    folder = shutil.copytree(tokenizer_folder, tmp_path / "sibling-tokenizer")
    file = folder / "tokenizer.json"
    spec = read_json(file)
    next(token for token in spec["added_tokens"] if token["content"] == "<unk>").update(content=end, rstrip=True)
    spec["model"]["vocab"] = {end if token == "<unk>" else token: id_ for token, id_ in spec["model"]["vocab"].items()}
    write_json(file, spec)
    backend = Tokenizer.from_file(str(file))
    backend.add_special_tokens(list(extra))
    backend.post_processor = processors.TemplateProcessing(f"$A {end}", None, [(end, backend.token_to_id(end))])
    backend.save(str(file))
    edit_json(folder / "tokenizer_config.json", ["unk_token"], eos_token=end, pad_token="</s>", padding_side="left")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return write_model(tmp_path / "sibling", folder)


@pytest.mark.parametrize(
    ("method", "style", "end"),
    [
        *((method, "specials_last", end) for method in METHODS for end in ("<unk>", "<|end|>")),
        ("add", "specials_first", "<|end|>"),
        ("replace", "metaspace", "<|end|>"),
    ],
)
def test_a_sibling_keeps_its_identity(tmp_path, tokenizers, init, method, style, end):
    sibling, extended = write_sibling(tmp_path, tokenizers(style=style), end), tokenizers(method, style)
    folder = init(sibling, extended).path
    before, after, moved = (
        load_tokenizer(sibling),
        load_tokenizer(folder),
        dict(zip(*surviving_ids(sibling, folder), strict=True)),
    )

    assert (after.chat_template, after.padding_side) == (TEMPLATE, "left")
    assert after.special_tokens_map == {"bos_token": "<s>", "eos_token": end, "pad_token": "</s>"}
    assert after.added_tokens_decoder[after.eos_token_id].rstrip
    for encode in (lambda side: side.apply_chat_template(CHAT)["input_ids"], lambda side: side.encode("The river")):
        assert encode(after) == [moved[id_] for id_ in encode(before)]
        assert encode(after)[-1] == after.eos_token_id
    for config in (assert_same_logits(sibling, folder).config, GenerationConfig.from_pretrained(folder)):
        assert (config.eos_token_id, config.pad_token_id) == (after.eos_token_id, after.pad_token_id)
    hindi = [
        side.encode("नदी के किनारे लोग रहते हैं", add_special_tokens=False) for side in (after, load_tokenizer(extended))
    ]
    assert hindi[0] == hindi[1]
    report = verify(
        VerifyConfig.parse(
            {"path": folder, "base": sibling, "retention_corpus": {"path": "sample:english", "samples": 5}}
        )
    )
    assert [check for check in report.checks if check.status == "fail"] == []


@pytest.mark.parametrize("method", METHODS)
def test_a_sibling_with_more_special_tokens_is_refused(tmp_path, tokenizers, refused, method):
    sibling = write_sibling(tmp_path, tokenizers(), extra=["<think>"])
    foreign = shutil.copytree(tokenizers(method), tmp_path / "foreign", ignore=shutil.ignore_patterns("summary.json"))
    for extended in (method, foreign):
        assert "<think>" in refused("row_count_mismatch", sibling, extended, language="hindi")


def test_a_special_token_may_not_take_the_name_of_a_new_one(tmp_path, tokenizers, refused):
    extended = load_tokenizer(tokenizers("expand"))
    new = next(
        str(token) for token in extended.added_tokens_decoder.values() if not token.special and " " not in str(token)
    )
    assert "another id" in refused("row_count_mismatch", write_sibling(tmp_path, tokenizers(), new), "expand")


def test_a_new_special_token_keeps_a_role_that_the_model_leaves_empty(tmp_path, model, init, caplog):
    base = model()
    tokenizer = load_tokenizer(base)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "eos_token": "<end>", "extra_special_tokens": ["<tool>"]})
    tokenizer.save_pretrained(tmp_path / "foreign")
    after = load_tokenizer(init(base, tmp_path / "foreign", language="hindi").path)

    assert (after.pad_token_id, after.eos_token) == (tokenizer.pad_token_id, "</s>")
    assert "<tool>" in after.all_special_tokens
    assert "the model's eos_token" in caplog.text

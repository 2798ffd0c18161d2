import base64
import json

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.tiny_models import edit_json
from tests.tiny_tokenizers import LLAMA3_PATTERN, MARK_AWARE_PATTERN, write_tokenizer
from tests.verify.helpers import append_token, as_another_tool, editing, expect
from tokext.artifacts import ModelRef
from tokext.tokenizer.load import load_tokenizer


@pytest.fixture
def base(builds):
    return builds.base()


@pytest.fixture
def added(builds, copy):
    return copy(builds.tokenizer())


@pytest.fixture
def replaced(builds, copy):
    return copy(builds.tokenizer("replace"))


def set_pattern(folder, pattern):
    with editing(folder / "tokenizer.json") as spec:
        spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern


def swap(vocab, first, second):
    vocab[first], vocab[second] = vocab[second], vocab[first]


@pytest.mark.parametrize("content", ["{", "[]", "{}"])
def test_a_broken_file_fails_and_the_rest_skip(added, base, content):
    (added / "tokenizer.json").write_text(content)
    found = expect("tokenizer_loads" if content == "{" else "tokenizer_loads ids_dense merges_resolve", added, base)
    assert found["round_trip"].status == "skip"


def test_an_empty_folder(tmp_path, base):
    expect("tokenizer_loads", tmp_path, base)


def test_a_vocabulary_that_grows_into_the_special_ids(copy, base):
    folder = copy(base)
    with editing(folder / "tokenizer.json") as spec:
        for token in ("zq", "zx"):
            append_token(spec, token, list(token))
    found = expect("ids_dense base_ids stored_ids special_tokens", folder, base)
    assert "framed as `zx …`" in found["special_tokens"].detail


def test_a_gap_in_the_ids(added, base):
    with editing(added / "tokenizer.json") as spec:
        vocab = spec["model"]["vocab"]
        vocab[max(vocab, key=vocab.get)] += 5
    expect("ids_dense tokenizer_loads", added, base)


@pytest.mark.parametrize("method", ["add", "replace"])
def test_base_tokens_out_of_order(builds, copy, base, method):
    folder = as_another_tool(copy(builds.tokenizer(method)))
    with editing(folder / "tokenizer.json") as spec:
        swap(spec["model"]["vocab"], "a", "b")
    assert "moved from" in expect("base_ids", folder, base)["base_ids"].detail


def test_new_tokens_put_ahead_of_the_last_base_tokens(builds, tmp_path):
    base = write_tokenizer(tmp_path, "specials_first", texts=["एक नदी"], vocab_size=300)
    folder = as_another_tool(builds.extend(base, "add"))
    with editing(folder / "tokenizer.json") as spec:
        tokens = list(spec["model"]["vocab"])
        swap(spec["model"]["vocab"], tokens[-61], tokens[-60])
    expect("base_ids", folder, base)


def test_a_byte_that_was_pruned(copy, builds):
    base = builds.base("specials_first")
    folder = copy(base)
    with editing(folder / "tokenizer.json") as spec:
        spec["model"]["vocab"] = {token: id_ for id_, token in enumerate(t for t in spec["model"]["vocab"] if t != "~")}
    assert "'~' is gone" in expect("base_ids", folder, base)["base_ids"].detail


@pytest.mark.parametrize(
    "spoil", [lambda remap: swap(remap, "5", "6"), dict.popitem, lambda remap: remap.update(x=1)], ids=range(3)
)
def test_a_wrong_id_remap(replaced, base, spoil):
    with editing(replaced / "id_remap.json") as remap:
        spoil(remap)
    expect("id_remap", replaced, base)


def test_a_stale_id_in_the_post_processor(replaced, base):
    with editing(replaced / "tokenizer.json") as spec:
        spec["post_processor"] = json.loads((base / "tokenizer.json").read_text())["post_processor"]
    expect("stored_ids special_tokens", replaced, base)


def test_a_stale_id_in_the_padding(builds, copy):
    base = copy(builds.base())
    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id("</s>"), pad_token="</s>")
    tokenizer.save(str(base / "tokenizer.json"))
    folder = builds.extend(base, "replace")
    expect("", folder, base)
    with editing(folder / "tokenizer.json") as spec:
        spec["padding"]["pad_id"] = tokenizer.padding["pad_id"]
    expect("stored_ids", folder, base)


def test_stale_ids_in_the_tokenizer_config(replaced, base):
    entries = json.loads((base / "tokenizer.json").read_text())["added_tokens"]
    edit_json(replaced / "tokenizer_config.json", added_tokens_decoder={entry.pop("id"): entry for entry in entries})
    expect("stored_ids", replaced, base)


def test_a_changed_role(added, base):
    edit_json(added / "tokenizer_config.json", eos_token="<s>")
    expect("special_tokens", added, base)


def test_a_lost_bos(added, base):
    edit_json(added / "tokenizer.json", post_processor=None)
    expect("special_tokens", added, base)


def test_a_changed_flag(added, base):
    with editing(added / "tokenizer.json") as spec:
        spec["added_tokens"][0]["lstrip"] = True
    assert "`lstrip`" in expect("special_tokens", added, base)["special_tokens"].detail


def test_an_added_token_that_breaks_up_a_special_one(base, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"extra_special_tokens": [" <"]})
    tokenizer.save_pretrained(tmp_path)
    assert "no longer found" in expect("special_tokens", tmp_path, base)["special_tokens"].detail


def test_a_merge_that_names_a_missing_token(replaced, base):
    with editing(replaced / "tokenizer.json") as spec:
        spec["model"]["merges"].append(["gone", "a"])
    expect("merges_resolve tokenizer_loads", replaced, base)


def test_a_lost_merge(added, base):
    with editing(added / "tokenizer.json") as spec:
        spec["model"]["merges"].remove(["Ġ", "t"])
    expect("merge_order survivors_emittable", added, base)


def test_a_new_merge_ahead_of_the_old(added, base):
    with editing(added / "tokenizer.json") as spec:
        append_token(spec, "zq")
        spec["model"]["merges"].insert(0, ["z", "q"])
    expect("merge_order", added, base)


def test_a_new_token_with_no_merge(added, base):
    with editing(added / "tokenizer.json") as spec:
        append_token(spec, "zq")
    expect("new_tokens_have_merges", added, base)


def test_a_rank_dead_token(added, base):
    with editing(added / "tokenizer.json") as spec:
        append_token(spec, "qx", ["q", "x"])
        append_token(spec, "zq", ["z", "q"])
        append_token(spec, "zqx", ["zq", "x"])
    assert "'zqx'" in expect("rank_dead_tokens", added, base)["rank_dead_tokens"].detail


def test_merged_byte_escapes(builds, copy):
    folder = copy(builds.tokenizer("add", "metaspace"))
    with editing(folder / "tokenizer.json") as spec:
        append_token(spec, "<0xF0><0x9F>", ["<0xF0>", "<0x9F>"])
    expect("byte_escapes rank_dead_tokens round_trip", folder, builds.base("metaspace"))


@pytest.mark.parametrize(
    ("style", "lose", "failures"),
    [
        ("specials_last", lambda spec: spec["model"].pop("ignore_merges"), ""),
        ("gpt2", lambda spec: spec.update(normalizer=None), ""),
        ("gpt2", lambda spec: spec.update(decoder=None), "round_trip"),
        ("metaspace", lambda spec: spec["model"].pop("byte_fallback"), "tokenizer_loads"),
        ("metaspace", lambda spec: spec["pre_tokenizer"].update(prepend_scheme="always"), ""),
    ],
    ids=["ignore_merges", "normalizer", "decoder", "byte_fallback", "prepend_scheme"],
)
def test_a_lost_field(builds, copy, style, lose, failures):
    folder = copy(builds.tokenizer("add", style))
    with editing(folder / "tokenizer.json") as spec:
        lose(spec)
    expect(f"settings_kept {failures}", folder, builds.base(style))


def test_a_lost_option(added, base):
    edit_json(added / "tokenizer_config.json", padding_side="left")
    expect("settings_kept", added, base)


@pytest.mark.parametrize(
    "pattern",
    [MARK_AWARE_PATTERN, LLAMA3_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+")],
    ids=["digits", "marks of every script"],
)
def test_a_pattern_that_splits_other_text_differently(added, base, pattern):
    set_pattern(added, pattern)
    expect("split_pattern", added, base)


def test_a_repair_that_was_lost(added, base):
    set_pattern(added, LLAMA3_PATTERN)
    expect("new_tokens_fit_pattern", added, base)


def test_a_loader_class_that_drops_the_repair(builds, copy):
    base = copy(builds.base("gpt2"))
    edit_json(base / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    folder = builds.extend(base, "add")
    expect("", folder, base)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    expect("loader_agreement new_tokens_fit_pattern", folder, base)


def test_a_pattern_that_fix_mistral_regex_would_overwrite(builds, copy):
    base = copy(builds.base("specials_first"))
    with editing(base / "tokenizer.json") as spec:  # transformers applies the fix only to large vocabularies
        append_token(spec, "iP", ["i", "P"])  # the fixed pattern cuts `iPhone` here
        for number in range(100_000):
            append_token(spec, f"unused{number}")
    folder = copy(base)
    (folder / "config.json").write_text('{"model_type": "mistral", "transformers_version": "4.50.0"}')
    assert "fix_mistral_regex" in expect("loader_agreement split_pattern", folder, base)["loader_agreement"].detail


@pytest.mark.parametrize(("content", "lstrip"), [("Bác", False), ("भारत", True), ("Ġzebra", False)])
def test_an_added_token_that_corrupts_text(builds, copy, base, content, lstrip):
    folder = copy(builds.tokenizer("expand"))
    with editing(folder / "tokenizer.json") as spec:
        spec["added_tokens"][-1] |= {"content": content, "lstrip": lstrip}
    expect("round_trip", folder, base)


@pytest.mark.parametrize("template", [None, "{{ messages }}"])
def test_a_dropped_or_changed_chat_template(added, base, template):
    (added / "chat_template.jinja").unlink()
    if template:
        (added / "chat_template.jinja").write_text(template)
    expect("chat_template", added, base)


def side_file(name, folder):
    """The file's content, true of the tokenizer in `folder`."""
    bpe = load_tokenizer(ModelRef(str(folder))).bpe
    encoded = [base64.b64encode(bpe.token_bytes(id_)).decode() for id_ in range(len(bpe))]
    if name == "tokenizer.model":
        pieces = [b"\n" + bytes([len(text)]) + text + b"\x15\0\0\0\0" for text in map(str.encode, bpe.tokens)]
        return b"".join(b"\n" + bytes([len(piece)]) + piece for piece in pieces) + b"\x12\0"
    tekken = {
        "config": {"default_vocab_size": len(bpe), "default_num_special_tokens": 0},
        "vocab": [{"rank": rank, "token_bytes": token} for rank, token in enumerate(encoded)],
    }
    return {
        "vocab.json": json.dumps(bpe.ids),
        "vocab.txt": "\n".join(bpe.tokens),
        "merges.txt": "\n".join(["#version: 0.2", *map(" ".join, bpe.merges)]),
        "added_tokens.json": json.dumps({bpe.tokens[id_]: id_ for id_ in bpe.added}),
        "base.tiktoken": "\n".join(f"{token} {rank}" for rank, token in enumerate(encoded)),
        "tekken.json": json.dumps(tekken),
    }[name].encode()


@pytest.mark.parametrize(
    "name",
    ["vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "base.tiktoken", "tekken.json", "tokenizer.model"],
)
def test_a_stale_vocabulary_file(builds, copy, name):
    style = "metaspace" if name == "tokenizer.model" else "specials_last"
    base, folder = builds.base(style), copy(builds.tokenizer("replace", style))
    (folder / name).write_bytes(side_file(name, folder))
    assert expect("", folder, base)["vocabulary_files"].status == "pass"
    (folder / name).write_bytes(side_file(name, base))
    assert "can't be read" not in expect("vocabulary_files", folder, base)["vocabulary_files"].detail


def test_a_special_tokens_map_that_disagrees(added, base):
    edit_json(added / "tokenizer_config.json", added_tokens_decoder={})  # with it, transformers ignores the map
    (added / "special_tokens_map.json").write_text('{"eos_token": "<s>"}')
    expect("vocabulary_files", added, base)

"""`vocab_size`, judged by the tokenizers library and transformers."""

import argparse
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

import tokext
from tests.extend.helpers import assert_round_trips, backend, ids_of, read_jsonl, run_extend, sample, spec, write_jsonl
from tests.tiny_tokenizers import STYLES, TRAINING_TEXT, write_tokenizer
from tokext.corpus.files import SAMPLES
from tokext.stages.extend.pruning import with_only
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import merge_parents

KEPT = TRAINING_TEXT[3]


def remap_of(result):
    return {int(old): new for old, new in json.loads((result.path / "id_remap.json").read_text()).items()}


def unproduced(tokenizer):
    """The vocabulary's entries that the library's BPE, with whole-word lookup off, doesn't make of their own text."""
    model = Tokenizer.from_str(tokenizer.to_str()).model
    model.ignore_merges = False
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    return {
        token for token in tokenizer.get_vocab() if [each.value for each in model.tokenize(token)] != [token]
    } - added


def count(tokenizer, texts):
    return sum(map(len, ids_of(tokenizer, texts)))


def tokens_of(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).tokens


@pytest.fixture(
    scope="module",
    params=[(style, method, size) for style in STYLES for method, size in (("add", "base"), ("replace", 450))],
    ids=lambda case: "-".join(map(str, case)),
)
def sized(request, bases, tmp_path_factory):
    style, method, size = request.param
    folder = tmp_path_factory.mktemp("sized")
    keep = {"prose": write_jsonl(folder / "keep.jsonl", [KEPT])}
    result = run_extend(bases[style], folder, method=method, vocab_size=size, extension_size=60, keep=keep)
    return bases[style], result, backend(bases[style]).get_vocab_size() if size == "base" else size


def test_the_size_is_met_and_survivors_below_it_keep_their_ids(sized):
    base, result, size = sized
    before, after, remap = backend(base), AutoTokenizer.from_pretrained(result.path), remap_of(result)
    assert sorted(after.get_vocab().values()) == list(range(size))
    assert [old for old, new in remap.items() if old < size and old != new] == []
    assert after.convert_ids_to_tokens(list(remap.values())) == [before.id_to_token(old) for old in remap]
    assert (size - len(remap), result.summary["tokens_spliced"], result.summary["final_vocab_size"]) == (60, 60, size)
    removed = (result.path / "removed_tokens.txt").read_text("utf-8").split("\n")[:-1]
    assert len(removed) == result.summary["removed"] == before.get_vocab_size() - len(remap)


def test_special_tokens_keep_their_roles(sized):
    before, after = (AutoTokenizer.from_pretrained(folder) for folder in (sized[0], sized[1].path))
    chat = [{"role": "user", "content": KEPT}]
    texts = ["a", before.apply_chat_template(chat, tokenize=False)]
    spelled = [[side.convert_ids_to_tokens(ids) for ids in side(texts).input_ids] for side in (before, after)]
    assert spelled[0] == spelled[1]
    assert after.convert_ids_to_tokens(after.eos_token_id) == "</s>"


def test_no_token_is_left_dead_and_verify_agrees(sized):
    base, result, _ = sized
    assert unproduced(backend(result.path)) <= unproduced(backend(base))
    assert tokext.verify(tokext.VerifyConfig.parse({"path": result.path, "base": base})).faults == []


@given(text=st.text())
def test_any_text_round_trips(sized, text):
    assert_round_trips(backend(sized[0]), backend(sized[1].path), ["a", text, *TRAINING_TEXT[:6]])


def test_the_summary_gives_what_each_text_now_takes(sized):
    before, after, summary = backend(sized[0]), backend(sized[1].path), sized[1].summary
    assert tokens_of(after, KEPT) == tokens_of(before, KEPT)
    assert summary["keep"] == {
        "prose": {"base_tokens": count(before, [KEPT]), "tokens": count(after, [KEPT]), "change": 0}
    }
    samples = dict(line.split("\t") for line in (SAMPLES / "languages.tsv").read_text("utf-8").splitlines())
    assert {name: each["tokens"] for name, each in summary["other_languages"].items()} == {
        name: count(after, [text]) for name, text in samples.items()
    }
    assert summary["other_languages"]["Vietnamese"]["change"] > 0


def test_verify_finds_a_survivor_that_moved_without_need(bases, tmp_path):
    result = run_extend(bases["gpt2"], tmp_path, vocab_size="base", extension_size=60)
    content, remap = spec(result.path), remap_of(result)
    vocab = content["model"]["vocab"]
    remap[vocab["a"]], remap[vocab["b"]] = vocab["b"], vocab["a"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (result.path / "tokenizer.json").write_text(json.dumps(content))
    (result.path / "id_remap.json").write_text(json.dumps(remap))
    report = tokext.verify(tokext.VerifyConfig.parse({"path": result.path, "base": bases["gpt2"]}))
    assert {"id_remap", "base_ids"} <= {check.name for check in report.faults}


def test_verify_recognizes_a_copy_without_the_map_of_ids(bases, tmp_path):
    result = run_extend(bases["specials_last"], tmp_path, vocab_size=450, extension_size=60)
    (result.path / "id_remap.json").unlink()
    assert tokext.verify(tokext.VerifyConfig.parse({"path": result.path, "base": bases["specials_last"]})).faults == []


def test_with_no_budget_it_only_prunes_from_the_last_merges(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "text.jsonl", ["॥"])
    result = run_extend(bases["gpt2"], tmp_path, vocab_size=400, extension_size=0, corpus=corpus)
    before, after = spec(bases["gpt2"]), spec(result.path)
    assert after["pre_tokenizer"] == before["pre_tokenizer"]
    assert set(after["model"]["vocab"]) < set(before["model"]["vocab"])
    # The few others are those of the chat roles.
    assert sum(old < 400 for old in remap_of(result)) > 390


def test_terms_configs_the_chat_template_and_earlier_extensions_are_spared(bases, tmp_path):
    base = write_tokenizer(
        tmp_path / "base", "gpt2", [*TRAINING_TEXT, "assistant", "a Zebra Quokka Walrus Walnut"], 600
    )
    (base / "chat_template.jinja").write_text("{{ 'a Quokka\\n' + messages[0].role }}")
    walnut = backend(base).token_to_id("ĠWalnut")
    once = run_extend(base, tmp_path / "once", extension_size=20)
    first = run_extend(once.path, tmp_path / "first", extension_size=20)
    (first.path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [walnut]}))
    learned = backend(first.path).get_vocab().keys() - backend(base).get_vocab().keys()
    keys = {"language": "ukrainian", "corpus": write_jsonl(tmp_path / "text.jsonl", ["це нещо"]), "terms": ["Zebra"]}
    second = run_extend(first.path, tmp_path / "second", vocab_size=360, extension_size=5, **keys)
    vocabulary = backend(second.path).get_vocab()
    assert {"assistant", "ĠQuokka", "ĠZebra", "ĠWalnut", *learned} <= vocabulary.keys()
    assert "ĠWalrus" in backend(base).get_vocab().keys() - vocabulary.keys()


def test_a_token_keeps_only_the_parents_whose_rule_fires():
    vocab = {token: id_ for id_, token in enumerate(["a", "b", "c", "bc", "ab", "abc"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("b", "c"), ("a", "b"), ("a", "bc"), ("ab", "c")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe = Bpe.from_backend(tokenizer)
    assert [bpe.tokens[id_] for id_ in merge_parents(bpe)[5]] == ["a", "bc"]
    assert with_only(bpe, {0: 0, 1: 1, 2: 2, 3: 3, 5: 4}).backend.encode("abc").tokens == ["abc"]


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"vocab_size": 200}, "vocab_size_too_small"),
        ({"vocab_size": 300}, "vocab_size_too_small"),
        ({"vocab_size": 5000}, "vocab_size_too_large"),
        ({"vocab_size": "base", "extension_size": 0}, "vocab_size_too_large"),
        ({"vocab_size": 400, "method": "replace", "extension_size": 0}, "budget_too_small"),
        ({"vocab_size": "base", "method": "expand"}, "invalid_value"),
        ({"vocab_size": "64k"}, "invalid_value"),
        ({"vocab_size": True}, "invalid_value"),
        ({"extension_size": 0}, "invalid_value"),
        ({"keep": {"prose": {"path": "sample:english"}}}, "invalid_value"),
        ({"vocab_size": "base", "keep": {"prose": {"path": "nowhere.txt"}}}, "missing_data_file"),
    ],
)
def test_what_cannot_be_met_is_refused(bases, tmp_path, keys, error):
    with pytest.raises(tokext.TokextError) as refusal:
        run_extend(bases["gpt2"], tmp_path, **keys)
    assert (refusal.value.name, list(tmp_path.iterdir())) == (error, [])


@pytest.mark.parametrize("removed", ["vietnamese", "vietnamese,devanagari"])
def test_what_replace_removes_is_not_what_it_learns(bases, tmp_path, removed):
    base, keys = bases["specials_last"], {"target_script_only": True}
    result = run_extend(base, tmp_path, method="replace", remove_script=removed, **keys)
    summary, after = result.summary, backend(result.path)
    assert (summary["remove_script"], summary["target_script"]) == (removed, "devanagari")
    assert summary["pretokenizer"]["decision"] == "repaired"
    assert len(after.encode(" Việt")) > len(backend(base).encode(" Việt"))
    added = backend(run_extend(base, tmp_path, **keys).path)
    assert count(after, sample("hindi")) <= (1.1 if "," in removed else 1) * count(added, sample("hindi"))


def test_a_trace_of_the_removed_script_does_not_make_it_the_target(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "text.jsonl", [*sample("english"), "नदी का पानी " * 20])
    keys = {"language": "english", "corpus": corpus, "method": "replace", "remove_script": "devanagari"}
    assert run_extend(bases["gpt2"], tmp_path, **keys).summary["target_script"] == "ascii"


def test_remove_script_still_names_the_script_of_a_corpus_that_is_in_it(bases, tmp_path):
    summary = run_extend(bases["specials_last"], tmp_path, language="urdu", remove_script="devanagari").summary
    assert (summary["target_script"], summary["pretokenizer"]["decision"]) == ("devanagari", "repaired")


@pytest.mark.parametrize(("size", "allowed"), [pytest.param("base", 0.001, marks=pytest.mark.slow), (64_000, 0.025)])
def test_qwen2_makes_room_for_marathi_and_keeps_english_and_code(real_base, corpora, tmp_path, size, allowed):
    code = [file.read_text("utf-8") for file in sorted(Path(argparse.__file__).parent.glob("*.py"))]
    keep = {
        "english": {"path": corpora / "english/train.jsonl.gz"},
        "code": write_jsonl(tmp_path / "code.jsonl", code[::2]),
    }
    keys = {"language": "marathi", "corpus": {"path": corpora / "marathi/train.jsonl.gz"}, "extension_size": 8000}
    base = backend(Path(real_base("qwen2")))
    plain = backend(run_extend(real_base("qwen2"), tmp_path / "plain", **keys).path)
    result = backend(run_extend(real_base("qwen2"), tmp_path, vocab_size=size, keep=keep, **keys).path)
    english, marathi = (
        (corpora / "english/news.txt").read_text("utf-8").splitlines(),
        read_jsonl(corpora / "marathi/heldout.jsonl.gz"),
    )
    for texts, reference, limit in ((english, base, allowed), (code[1::4], base, allowed), (marathi, plain, 0.005)):
        assert count(result, texts) <= (1 + limit) * count(reference, texts)
    ids = result.get_vocab()
    assert [token for token, id_ in base.get_vocab().items() if id_ < len(ids) and ids.get(token, id_) != id_] == []
    assert unproduced(result) == set()

import json
import logging
import os
import shutil
import subprocess
import sys

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.extend.helpers import (
    METHODS,
    assert_round_trips,
    backend,
    dead_by_the_library,
    fertility,
    ids_of,
    run_extend,
    sample,
    spec,
    write_jsonl,
)
from tests.tiny_tokenizers import STYLES
from tokext import TokextError
from tokext.compute import memory
from tokext.stages.extend import build

HINDI, ENGLISH = sample("hindi"), sample("english")


def edited(base, folder, edit):
    shutil.copytree(base, folder)
    tokenizer = backend(folder)
    edit(tokenizer)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("style", STYLES)
def test_every_method_delivers_a_tokenizer_that_reloads(bases, tmp_path, style, method):
    result = run_extend(bases[style], tmp_path, method=method)
    base, loaded = AutoTokenizer.from_pretrained(bases[style]), AutoTokenizer.from_pretrained(tmp_path / method)
    summary = result.summary
    assert len(loaded) == summary["final_vocab_size"] == len(base) - summary.get("removed", 0) + 200
    assert sorted(loaded.get_vocab().values()) == list(range(len(loaded)))
    assert dead_by_the_library(result) == []
    assert loaded(HINDI, add_special_tokens=False).input_ids == ids_of(backend(result.path), HINDI)
    assert fertility(backend(result.path), HINDI) < 0.75 * fertility(backend(bases[style]), HINDI)
    assert_round_trips(backend(bases[style]), backend(result.path), [*HINDI, *ENGLISH, "🙂 <s>हिन्दी</s>"])
    assert loaded.convert_ids_to_tokens(loaded("The").input_ids) == base.convert_ids_to_tokens(base("The").input_ids)
    chat = [{"role": "user", "content": "नमस्ते"}]
    assert loaded.apply_chat_template(chat, tokenize=False) == base.apply_chat_template(chat, tokenize=False)
    assert (result.path / "id_remap.json").exists() == (method == "replace")


@pytest.mark.parametrize("style", STYLES)
def test_add_keeps_ids_ranks_and_fields_and_lengthens_no_text(bases, tmp_path, style):
    result = run_extend(bases[style], tmp_path, pretokenizer="keep")
    old, new = spec(bases[style]), spec(result.path)
    assert backend(bases[style]).get_vocab().items() <= backend(result.path).get_vocab().items()
    old_merges = old["model"].pop("merges")
    assert new["model"].pop("merges")[: len(old_merges)] == old_merges
    del old["model"]["vocab"], new["model"]["vocab"]
    assert new == old
    before, after = (ids_of(backend(folder), HINDI + ENGLISH) for folder in (bases[style], result.path))
    assert all(len(a) <= len(b) for a, b in zip(after, before, strict=True))


def test_replace_renumbers_survivors_and_every_stored_id(bases, tmp_path):
    def store_ids(tokenizer):
        bos, eos = ((token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>"))
        tokenizer.enable_padding(pad_id=eos[1], pad_token=eos[0])
        tokenizer.post_processor = processors.Sequence([tokenizer.post_processor, processors.BertProcessing(eos, bos)])

    folder = edited(bases["specials_last"], tmp_path / "base", store_ids)
    result = run_extend(folder, tmp_path, method="replace")
    base, extended = backend(folder), backend(result.path)
    residual = [i for i in range(base.get_vocab_size()) if any("\u0900" <= c <= "\u097f" for c in base.decode([i]))]
    survivors = [i for i in range(base.get_vocab_size()) if i not in residual]
    assert result.summary["removed"] == len(residual) > 0
    assert json.loads((result.path / "id_remap.json").read_text()) == {
        str(old): new for new, old in enumerate(survivors)
    }
    assert (result.path / "removed_tokens.txt").read_text().splitlines() == [base.id_to_token(i) for i in residual]
    before, after = (side.encode_batch(["a", "the river rises"]) for side in (base, extended))
    assert [e.ids for e in after] == [[survivors.index(i) for i in e.ids] for e in before] != [e.ids for e in before]


@pytest.mark.parametrize("style", STYLES)
def test_expand_round_trips_latin_1_words_and_spares_special_tokens(bases, tmp_path, style):
    corpus = write_jsonl(tmp_path / "c.jsonl", ["Các ação Các (Các) <b ação,ação <b unk"] * 5)
    result = run_extend(bases[style], tmp_path, method="expand", language="vietnamese", corpus=corpus)
    extended = backend(result.path)
    assert extended.encode("a Các", add_special_tokens=False).tokens[-1] == " Các"
    forms = ("{}", "a {}", "a\n{}", "x{}x", "a   {}  b")
    assert_round_trips(
        backend(bases[style]), extended, [form.format(w) for form in forms for w in ("Bác", "Các", "ação")]
    )
    assert {"<s>", "<unk>"} <= set(extended.encode("a <s> <unk>", add_special_tokens=False).tokens)
    assert spec(result.path)["model"]["merges"] == spec(bases[style])["model"]["merges"]


def test_expand_leaves_the_bases_own_words_whole(bases, tmp_path):
    base = backend(bases["specials_last"])
    words = [word for id_ in range(base.get_vocab_size()) if (word := base.decode([id_])).strip().isalpha()]
    words = [word for word in words if len(word) > 3 and len(ids_of(base, [word])[0]) == 1]
    corpus = write_jsonl(tmp_path / "c.jsonl", [*(f"-{word[1:-1]}" for word in words), *HINDI])
    result = run_extend(bases["specials_last"], tmp_path, method="expand", corpus=corpus, extension_size=100_000)
    assert words and ids_of(backend(result.path), words) == ids_of(base, words)


def test_a_base_that_prepends_spaces_takes_add_and_refuses_expand(bases, tmp_path):
    def legacy_layout(tokenizer):
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.pre_tokenizer = None

    base = edited(bases["metaspace"], tmp_path / "base", legacy_layout)
    assert_round_trips(backend(base), backend(run_extend(base, tmp_path).path), HINDI)
    with pytest.raises(TokextError, match="round_trip_failed"):
        run_extend(base, tmp_path, method="expand")
    assert not (tmp_path / "expand").exists()


def test_byte_fallback_gives_way_to_whole_characters(bases, tmp_path):
    result = run_extend(
        bases["metaspace"], tmp_path, language="thai", corpus=write_jsonl(tmp_path / "c.jsonl", ["ภาษาไทย"])
    )
    extended = backend(result.path)
    assert extended.encode("ภาษาไทย", add_special_tokens=False).tokens == ["▁ภาษาไทย"]
    assert extended.encode("ษ🙂", add_special_tokens=False).tokens[1:] == ["ษ", "<0xF0>", "<0x9F>", "<0x99>", "<0x82>"]


def test_a_document_without_spaces_is_cut_into_bounded_words(bases, tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", ["ภาษาไทย" * 100_000])
    result = run_extend(bases["metaspace"], tmp_path, language="thai", corpus=corpus, extension_size=20)
    assert result.summary["tokens_spliced"] == 20
    assert result.summary["corpus_stats"]["long_words_cut"] == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("style", STYLES)
def test_target_script_only_leaves_other_scripts_alone(bases, tmp_path, style, method):
    corpus = write_jsonl(tmp_path / "mixed.jsonl", HINDI[:40] + ENGLISH)
    free, strict = (
        run_extend(bases[style], tmp_path / str(only), method=method, corpus=corpus, target_script_only=only).summary
        for only in (False, True)
    )
    assert free["retention"]["lines_changed"] > 0
    assert (strict["retention"]["lines_changed"], strict["retention"]["lines"]) == (0, len(ENGLISH))
    assert strict["tokens_spliced"] == 200


@pytest.mark.parametrize("first", METHODS)
def test_an_extended_tokenizer_can_be_extended_again(bases, tmp_path, first):
    once = run_extend(bases["specials_last"], tmp_path / "1", method=first)
    corpus = write_jsonl(tmp_path / "c.jsonl", ["മലയാളം ഒരു ഭാഷയാണ്"])
    twice = run_extend(once.path, tmp_path / "2", language="ml", corpus=corpus)
    assert backend(once.path).get_vocab().items() < backend(twice.path).get_vocab().items()
    assert ids_of(backend(twice.path), HINDI) == ids_of(backend(once.path), HINDI)
    assert len(backend(twice.path).encode("മലയാളം ഒരു ഭാഷയാണ്", add_special_tokens=False)) == 3


def test_summary_has_the_published_fields(bases, tmp_path):
    corpus = {"path": "sample:hindi", "num_docs": 50}
    summary = run_extend(bases["gpt2"], tmp_path, language="Hindi", corpus=corpus, script_normalizer="nfc").summary
    expected = {
        "model_id": str(bases["gpt2"]),
        "method": "add",
        "language": "hindi",
        "language_source": "config",
        "script_normalizer": "nfc",
        "remove_script": "devanagari",
        "language_overrides": {"script_normalizer": True, "remove_script": False},
        "extension_size": 200,
        "corpus": corpus,
        "new_candidates": 200,
        "tokens_requested": 200,
        "tokens_spliced": 200,
        "output": str(tmp_path / "add"),
    }
    assert {key: summary[key] for key in expected} == expected
    assert list(summary["timings_sec"]) == ["train", "build", "total"]
    assert "removed" not in summary


def test_a_small_corpus_delivers_what_it_can_and_warns(bases, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        summary = run_extend(bases["gpt2"], tmp_path, corpus=write_jsonl(tmp_path / "c.jsonl", ["किताब"])).summary
    assert 0 < summary["tokens_spliced"] < 15
    assert f"only {summary['tokens_spliced']} of the 200" in caplog.text


def test_the_cap_on_distinct_words_is_reported(bases, tmp_path):
    stats = run_extend(bases["gpt2"], tmp_path, max_distinct_words=500).summary["corpus_stats"]
    assert stats["distinct_words"] <= 500
    assert stats["words"] + stats["words_dropped_by_cap"] == sum(len(text.split()) for text in HINDI)


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"corpus": {"path": "sample:hindi", "min_frequency": 10**6}}, "no_tokens_spliced"),
        ({"corpus": {"path": "sample:english"}, "target_script_only": True}, "language_mismatch"),
        ({"corpus": {"path": "nowhere.jsonl"}}, "missing_data_file"),
        ({"corpus": {}}, "corpus_source_unset"),
        ({"language": "hindee"}, "unknown_language"),
        ({"method": "append"}, "unknown_method"),
        ({"model_id": "./nowhere"}, "model_not_found"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(bases, tmp_path, keys, name):
    with pytest.raises(TokextError) as error:
        run_extend(bases["gpt2"], tmp_path / "out", **keys)
    assert error.value.name == name
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "model", [models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0), models.WordPiece({"[UNK]": 0, "a": 1})]
)
def test_other_algorithms_are_refused(tmp_path, model):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / "base")
    with pytest.raises(TokextError, match=f"unsupported_tokenizer: the tokenizer is {type(model).__name__}"):
        run_extend(tmp_path / "base", tmp_path)


def test_a_rank_dead_token_fails_the_build(bases, tmp_path, monkeypatch):
    def naive_splice(base, candidates, budget, allowed):
        left, right = next(merge for merge in base.merges if len("".join(merge)) == 2)
        return base.with_tokens(["~" + left, "~" + left + right], [("~", left), ("~" + left, right)])

    monkeypatch.setattr(build, "splice", naive_splice)
    with pytest.raises(TokextError, match="rank_dead_tokens: 1 new"):
        run_extend(bases["gpt2"], tmp_path, extension_size=2)
    assert list(tmp_path.iterdir()) == []


def test_low_memory_is_named(bases, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**20)
    with pytest.raises(TokextError, match="oom_during_training"):
        run_extend(bases["gpt2"], tmp_path)


def test_a_container_limit_counts_as_the_free_memory(tmp_path):
    for name, text in {"memory.max": "1000\n", "memory.current": "700\n", "memory.stat": "inactive_file 200\n"}.items():
        (tmp_path / name).write_text(text)
    assert memory.available_bytes(tmp_path) == 500


def test_another_process_and_document_order_give_the_same_bytes(bases, tmp_path):
    here = run_extend(bases["metaspace"], tmp_path / "here", method="replace", extension_size=3000)
    shuffled = write_jsonl(tmp_path / "c.jsonl", HINDI[::-1])["path"]
    keys = [f"model_id={bases['metaspace']}", f"corpus.path={shuffled}", f"output_dir={tmp_path}"]
    command = [
        sys.executable,
        "-m",
        "tokext",
        "extend",
        "method=replace",
        "language=hindi",
        "extension_size=3000",
        *keys,
    ]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    first, second = (
        {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "summary.json"}
        for folder in (here.path, tmp_path / "replace")
    )
    assert first == second

"""What `tokenize` writes, and what it refuses."""

import hashlib
import json
import logging
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.tokenize.helpers import (
    TEXTS,
    configure,
    contents,
    expected_ids,
    read_documents,
    read_prefix,
    run,
    write_corpus,
)
from tokext import CorpusConfig, TokextError
from tokext.artifacts import Documents
from tokext.cli.main import main
from tokext.corpus import spans
from tokext.corpus.reader import Corpus
from tokext.stages.tokenize import TokenizeJob
from tokext.token_files import megatron
from tokext.tokenizer.digest import read_bpe, tokenizer_digest


def test_the_command_writes_a_pair_for_each_file_and_says_what_they_hold(base, tokenizer, corpus, out, capsys):
    assert main(["tokenize", f"tokenizer={base}", f"corpus.path={corpus}", f"output_dir={out}", "--json"]) == 0
    expected, stored = expected_ids(tokenizer, TEXTS), json.loads((out / "tokens.json").read_text())
    assert read_documents(out) == expected
    assert json.loads(capsys.readouterr().out) == stored
    assert stored["tokenizer_digest"] == tokenizer_digest(read_bpe(base))
    assert (stored["dtype"], stored["documents"], stored["tokens"]) == ("uint16", 60, sum(map(len, expected)))
    assert [shard["documents"] for shard in stored["shards"]] == [10, 30, 20]
    for shard in stored["shards"]:
        files = {extension: (out / f"{shard['name']}.{extension}").read_bytes() for extension in ("bin", "idx")}
        assert shard["sha256"] == {extension: hashlib.sha256(data).hexdigest() for extension, data in files.items()}


def test_blend_json_names_the_shards_and_the_validation_set(base, tokenizer, corpus, out, tmp_path):
    files = run(base, corpus, out)
    assert json.loads((out / "blend.json").read_text()) == {"train": files.blend, "valid": None, "test": None}
    config, held_out = configure(base, corpus, tmp_path / "split"), Documents(TEXTS[:5], {})
    files = TokenizeJob(config, [held_out], validation=held_out.texts).finish()
    blend = json.loads((tmp_path / "split/blend.json").read_text())
    assert blend["train"] == files.blend
    assert read_documents(files.path) == expected_ids(tokenizer, TEXTS[5:])
    assert [read_prefix(prefix) for prefix in blend["valid"][1::2]] == [expected_ids(tokenizer, TEXTS[:5])]


def test_truncation_and_padding_in_the_tokenizers_file_are_ignored(base, tokenizer, corpus, out, tmp_path):
    folder = shutil.copytree(base, tmp_path / "truncating")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.enable_truncation(2)
    backend.enable_padding(length=9)
    backend.save(str(folder / "tokenizer.json"))
    run(folder, corpus, out)
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)


@pytest.mark.parametrize(("size", "dtype"), [(65_499, "uint16"), (65_500, "int32"), (66_000, "int32")])
def test_the_highest_id_survives_in_the_type_that_megatron_picks(base, out, tmp_path, size, dtype):
    folder = shutil.copytree(base, tmp_path / "large")
    spec = json.loads((folder / "tokenizer.json").read_text())
    vocab = spec["model"]["vocab"]
    vocab |= {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocab |= {f"x{id_}": id_ for id_ in range(len(vocab), size - 1)} | {"zebra": size - 1}
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    assert run(folder, write_corpus(tmp_path / "corpus", [["zebra"]]), out, add_bos=False, add_eos=False).dtype == dtype
    assert read_documents(out) == [[size - 1]]


def test_an_index_is_written_in_blocks(base, tokenizer, corpus, out, monkeypatch):
    monkeypatch.setattr(megatron, "_BLOCK_DOCS", 10)
    monkeypatch.setattr("tokext.stages.tokenize.stage._BATCH_DOCS", 7)
    run(base, corpus, out)
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)


@settings(max_examples=8)
@given(
    st.fixed_dictionaries(
        {}, optional={"samples": st.integers(0, 70), "skip_docs": st.integers(0, 25), "diversify": st.booleans()}
    ),
    st.sampled_from([1, 4, 256]),
)
@example({"samples": 45, "skip_docs": 5, "max_doc_chars": 20}, 256)
def test_workers_write_the_same_bytes_of_the_documents_that_one_reader_selects(base, tokenizer, keys, max_shards):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "SPAN_BYTES", 1500)
        corpus = {"path": str(write_corpus(Path(scratch, "corpus"), [TEXTS[:4], TEXTS[4:40], [], TEXTS[40:]]))} | keys
        out = Path(scratch, "out")
        assert len(run(base, corpus, out, max_shards=max_shards).shards) <= max_shards
        assert sorted(read_documents(out)) == sorted(expected_ids(tokenizer, list(Corpus(CorpusConfig.parse(corpus)))))
        alone = contents(out)
        shutil.rmtree(out)
        run(base, corpus, out, max_shards=max_shards, workers=3)
        assert contents(out) == alone


def test_one_large_file_becomes_several_shards_in_order(base, tokenizer, out, tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "SPAN_BYTES", 1500)
    assert len(run(base, write_corpus(tmp_path / "corpus", [TEXTS]), out, workers=2).shards) > 3
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)


def test_a_hugging_face_dataset_is_tokenized(base, tokenizer, corpus, out):
    run(base, {"hf_dataset": "json", "hf_data_files": f"{corpus}/*.jsonl"}, out, workers=2)
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)


def test_a_bucket_gets_the_same_files(base, tokenizer, corpus, tmp_path):
    url = f"memory://{tmp_path.name}/tokens"
    assert run(base, corpus, url, workers=2).blend[1].startswith(f"{url}/shard-00000-")
    assert read_documents(url) == expected_ids(tokenizer, TEXTS)


def test_what_was_dropped_is_told_even_if_an_earlier_run_read_it(base, out, tmp_path, caplog):
    corpus = write_corpus(tmp_path / "corpus", [[" ", *TEXTS[:3]], [" "], TEXTS[3:5]])
    for _ in range(2):
        caplog.clear()
        assert [shard.documents for shard in run(base, corpus, out).shards] == [3, 2]
        assert "documents read: 5; blank records dropped: 2; files with no documents: 1" in caplog.text
    assert len(list(out.glob("*.bin"))) == 2


def test_progress_is_logged_where_there_is_no_terminal(base, corpus, out, caplog, monkeypatch):
    monkeypatch.setattr("tokext.stages.tokenize.shards._SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO, "tokext"):
        files = run(base, corpus, out, workers=2)
    assert f"Tokenizing: 3 of 3 shards, {files.tokens:,} tokens." in caplog.messages


def test_scored_documents_are_left_out_with_their_copies(base, tokenizer, out, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", [TEXTS[:2], [*TEXTS[2:], TEXTS[0].replace(" ", "\n")]])
    scored = [Documents(TEXTS[:2], {}), Documents([TEXTS[-1][:-1]], {"max_doc_chars": len(TEXTS[-1]) - 1})]
    files = TokenizeJob(configure(base, corpus, out), scored).finish()
    kept = [text for text in TEXTS[2:] if not text.startswith(TEXTS[-1][:-1])]
    assert read_documents(out) == expected_ids(tokenizer, kept)
    assert files.held_out_documents == 61 - len(kept)
    with pytest.raises(TokextError, match="only_scored_text"):
        TokenizeJob(configure(base, corpus, tmp_path / "none"), [Documents(TEXTS, {})], validation=TEXTS).finish()
    assert not (tmp_path / "none").exists()


def test_a_tokenizer_with_no_eos_is_refused_unless_none_is_wanted(base, corpus, out, tmp_path):
    AutoTokenizer.from_pretrained(base, eos_token=None).save_pretrained(tmp_path / "bare")
    with pytest.raises(TokextError, match=r"missing_special_token.*add_eos=false"):
        run(tmp_path / "bare", corpus, out)
    assert run(tmp_path / "bare", corpus, out, add_eos=False).documents == 60


@pytest.mark.parametrize(
    ("files", "keys", "name"),
    [
        ([[" "], []], {}, "empty_corpus"),
        ([TEXTS], {"skip_docs": 60}, "empty_corpus"),
        ([TEXTS, TEXTS], {"text_field": "body"}, "wrong_text_field"),
    ],
)
def test_a_corpus_with_no_text_leaves_nothing(base, tmp_path, files, keys, name):
    with pytest.raises(TokextError, match=name):
        run(base, {"path": write_corpus(tmp_path / "corpus", files), **keys}, tmp_path / "new/out")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("output_dir", "name"),
    [
        ("notes", "output_dir_not_empty"),
        ("notes/tokens.json", "output_not_writable"),
        ("corpus/tokens", "invalid_value"),
        ("nosuchstore://bucket", "token_folder_unusable"),
    ],
)
def test_a_folder_that_is_not_for_token_files_is_refused(base, corpus, tmp_path, monkeypatch, output_dir, name):
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/tokens.json").write_text("{}")
    with pytest.raises(TokextError, match=name):
        run(base, "corpus", output_dir)
    assert contents(Path("notes")) == {"tokens.json": b"{}"}

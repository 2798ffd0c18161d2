"""Running again: after a failure, a kill, damage or a change, and in parts."""

import errno
import json
import os
import shutil
import signal

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from transformers import AutoTokenizer

from tests.golden.stored import D5B8058
from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize.helpers import TEXTS, configure, contents, expected_ids, read_documents, run, write_corpus
from tokext import TokextError
from tokext.stages.tokenize import TokenizeJob, stage
from tokext.token_files.folder import TokenFolder
from tokext.token_files.megatron import IndexedWriter


@pytest.fixture
def written(monkeypatch):
    """The indices of the shards that this process writes."""
    indices, write_shard = [], stage.write_shard

    def spy(folder, name, *rest):
        indices.append(int(name.split("-")[1]))
        return write_shard(folder, name, *rest)

    monkeypatch.setattr(stage, "write_shard", spy)
    return indices


def before_finishing(monkeypatch, documents, action):
    """Run `action` when the shard with that many documents is half written."""
    finish = IndexedWriter.finish

    def patched(writer):
        if writer.documents == documents:
            action()
        return finish(writer)

    monkeypatch.setattr(IndexedWriter, "finish", patched)


def test_a_killed_run_is_resumed(base, tokenizer, corpus, out, written):
    if not (pid := os.fork()):
        try:
            before_finishing(pytest.MonkeyPatch(), 30, lambda: os.kill(os.getpid(), signal.SIGKILL))
            run(base, corpus, out)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    assert not (out / "tokens.json").exists()
    run(base, corpus, out)
    assert written == [1, 2]
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)
    assert len(list(out.iterdir())) == 3 * 3 + 2


def test_a_full_disk_is_named_and_the_finished_shards_stay(base, corpus, out, written):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TokextError, match="disk_full"):
        before_finishing(patch, 20, fill)
        run(base, corpus, out)
    assert len(list(out.iterdir())) == 2 * 3
    run(base, corpus, out)
    assert written == [0, 1, 2, 2]


def test_mending_one_file_costs_only_its_shard(base, tokenizer, corpus, out, written):
    whole = (corpus / "2.jsonl").read_text()
    (corpus / "2.jsonl").write_text(whole + "{broken")
    with pytest.raises(TokextError, match=r"malformed_corpus.*2\.jsonl, line 21"):
        run(base, corpus, out)
    assert not (out / "tokens.json").exists()
    (corpus / "2.jsonl").write_text(whole)
    run(base, corpus, out)
    assert written == [0, 1, 2, 2]
    assert read_documents(out) == expected_ids(tokenizer, TEXTS)


@pytest.mark.parametrize("extension", ["bin", "idx", "json"])
@pytest.mark.parametrize("damage", [None, lambda data: data[:-2], lambda data: data[:-8] + b"\1" * 8])
def test_a_damaged_shard_is_written_again(base, corpus, out, written, extension, damage):
    path = out / f"{run(base, corpus, out).shards[1].name}.{extension}"
    whole = contents(out)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    run(base, corpus, out)
    assert written == [0, 1, 2, 1]
    assert contents(out) == whole


def test_no_shard_is_kept_that_would_now_be_different(base, corpus, out, tmp_path):
    (corpus / "3.jsonl").write_text('{"text": "one", "title": "two"}\n')
    resplit = shutil.copytree(base, tmp_path / "resplit")
    spec = json.loads((resplit / "tokenizer.json").read_text())
    spec["model"] |= {"merges": spec["model"]["merges"][:50], "ignore_merges": False}
    (resplit / "tokenizer.json").write_text(json.dumps(spec))
    AutoTokenizer.from_pretrained(base, eos_token="<unk>").save_pretrained(tmp_path / "other_eos")
    (tmp_path / "other_eos/chat_template.jinja").unlink(missing_ok=True)
    cases = [(folder, {}) for folder in (resplit, tmp_path / "other_eos")]
    cases += [(base, keys) for keys in ({"samples": 9}, {"skip_docs": 2}, {"max_doc_chars": 9}, {"glob": "1*"})]
    for number, (folder, keys) in enumerate(cases):
        shutil.rmtree(out, ignore_errors=True)
        TokenizeJob(configure(base, corpus, out)).write_part(0, 1)
        for output_dir in (out, tmp_path / str(number)):
            run(folder, {"path": corpus, **keys}, output_dir)
        assert read_documents(out) == read_documents(tmp_path / str(number))
        assert contents(out).keys() == contents(tmp_path / str(number)).keys()
    for field, text in (("text", "one"), ("title", "two")):
        (out / "tokens.json").unlink()
        (out / "blend.json").unlink()
        run(base, {"path": corpus / "3.jsonl", "text_field": field}, out)
        assert read_documents(out) == expected_ids(AutoTokenizer.from_pretrained(base), [text])


@pytest.mark.parametrize("change", ["tokenizer", "corpus", "grown", "add_bos", "parse_special_tokens"])
def test_finished_files_are_never_replaced(base, corpus, out, tmp_path, change):
    run(base, corpus, out)
    before = contents(out)
    if change == "tokenizer":
        base = write_tokenizer(tmp_path / "other", "gpt2")
    elif change == "corpus":
        write_corpus(corpus, [TEXTS[:2]])
    elif change == "grown":
        shutil.copy(corpus / "0.jsonl", corpus / "3.jsonl")
    keys = {"add_bos": {"add_bos": False}, "parse_special_tokens": {"parse_special_tokens": True}}.get(change, {})
    with pytest.raises(TokextError, match="output_dir_not_empty"):
        run(base, corpus, out, **keys)
    assert contents(out) == before


def test_files_of_an_earlier_release_are_neither_replaced_nor_resumed(out):
    shutil.copytree(D5B8058 / "english_tokens", out)
    before, old = contents(out), TokenFolder(out).manifest()
    inputs = D5B8058 / "handoff/checkpoint", D5B8058 / "english.txt", out
    keys = {"add_bos": False, "parse_special_tokens": True}
    with pytest.raises(TokextError, match=r"output_dir_not_empty.*earlier release"):
        run(*inputs, **keys)
    assert contents(out) == before
    (out / "tokens.json").unlink()
    assert not run(*inputs, **keys).shard_names & old.shard_names


def test_files_that_another_job_finishes_meanwhile_are_not_replaced(base, corpus, out, tmp_path):
    late = TokenizeJob(configure(base, corpus, out))
    run(write_tokenizer(tmp_path / "other", "gpt2"), corpus, out)
    before = contents(out)
    with pytest.raises(TokextError, match="output_dir_not_empty"):
        late.finish()
    assert contents(out) == before


def test_a_users_own_files_and_megatrons_cache_stay_in_a_second_run(base, corpus, out):
    name = run(base, corpus, out).shards[0].name
    (out / name / "cache").mkdir(parents=True)  # where Megatron keeps its indices
    (out / "notes.md").write_text("mine")
    before = sorted(out.rglob("*"))
    run(base, corpus, out)
    assert sorted(out.rglob("*")) == before


def test_shards_of_a_corpus_that_changed_during_the_run_are_not_kept(base, corpus, out, monkeypatch):
    before_finishing(monkeypatch, 10, lambda: write_corpus(corpus, [TEXTS[:10], TEXTS[:2]]))
    with pytest.raises(TokextError, match="corpus_changed"):
        run(base, corpus, out)
    assert not out.exists()


def test_shards_that_vanish_during_the_run_are_not_named(base, corpus, out, monkeypatch):
    before_finishing(monkeypatch, 20, lambda: next(out.glob("shard-00000-*.bin")).unlink())
    with pytest.raises(TokextError, match=r"missing_token_files.*shard-00000"):
        run(base, corpus, out)
    assert not (out / "tokens.json").exists()


@pytest.mark.parametrize("keys", [{}, {"samples": 50}])
def test_parts_write_what_one_job_writes(base, corpus, out, written, keys):
    config = configure(base, {"path": corpus, **keys}, out)
    TokenizeJob(config).finish()
    whole = contents(out)
    shutil.rmtree(out)
    for index in (1, 0):
        TokenizeJob(config).write_part(index, 2)
    assert not (out / "tokens.json").exists()
    TokenizeJob(config).finish()
    assert written == [0, 1, 2, 1, 0, 2]
    assert contents(out) == whole


def test_a_bucket_that_states_checksums_is_resumed_without_downloads(base, corpus, tmp_path, written, monkeypatch):
    url, store, info = f"memory://{tmp_path.name}", MemoryFileSystem(), MemoryFileSystem.info

    def with_etag(fs, path, **options):
        found = info(fs, path, **options)
        return found | {"ETag": hash(fs.cat_file(path))} if found["type"] == "file" else found

    monkeypatch.setattr(MemoryFileSystem, "info", with_etag)
    damaged = f"{run(base, corpus, url).blend[3]}.bin"
    store.pipe_file(damaged, store.cat_file(damaged)[::-1])
    downloaded, sha256 = [], TokenFolder.sha256
    monkeypatch.setattr(TokenFolder, "sha256", lambda folder, name: downloaded.append(name) or sha256(folder, name))
    run(base, corpus, url)
    assert written == [0, 1, 2, 1]
    assert [f"{url}/{name}" for name in downloaded] == [damaged]


def test_removing_token_files_spares_other_files(base, corpus, out):
    run(base, corpus, out)
    (out / "notes.md").write_text("mine")
    TokenFolder(out).remove()
    assert contents(out) == {"notes.md": b"mine"}
    (out / "notes.md").unlink()
    TokenFolder(out).remove()
    assert not out.exists()

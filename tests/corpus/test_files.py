import gzip
import logging

import fsspec
import pytest
import zstandard

from tokext.corpus import files
from tokext.errors import TokextError
from tokext.storage.urls import redact

STRAYS = [
    *("README", "readme.txt", "README.md", "LICENSE-MIT", "SHA256SUMS", "dataset_info.json", "Thumbs.db", "get.py"),
    *(".DS_Store", "._a.txt", "_SUCCESS", "__MACOSX/a.txt", ".ipynb_checkpoints/a.txt", "a.txt~", "~$a.txt"),
]


def test_a_folder_is_read_in_order_and_its_strays_are_reported_once(write, corpus, tmp_path, caplog):
    write("b.TXT.GZ", gzip.compress(b"b"))
    write("a.txt", "a")
    write("deep/er/c.txt.zst", zstandard.compress(b"c"))
    write("empty.txt", "")
    for name in STRAYS:
        write(name, "stray")
    source = corpus(tmp_path)
    with caplog.at_level(logging.WARNING):
        assert list(source) == list(source) == ["a", "b", "c"]
    assert [source.stats[key] for key in ("files", "empty_files", "ignored_files")] == [4, 1, len(STRAYS)]
    [warning] = caplog.messages
    assert f"stray files ignored: {len(STRAYS)} (.DS_Store, " in warning


def test_a_stray_is_read_when_it_is_asked_for(write, corpus, tmp_path):
    for name in ("README.txt", "post.md", "_raw/a.txt"):
        write(name, name)
    assert list(corpus(tmp_path / "README.txt")) == ["README.txt"]
    assert list(corpus(tmp_path, glob="*.md", format="text")) == ["post.md"]
    assert list(corpus(tmp_path, glob="_r*/*")) == ["_raw/a.txt"]


def test_a_file_that_may_be_a_shard_is_neither_read_nor_dropped(write, corpus, refusal, tmp_path):
    write("a.jsonl", '{"text": "a"}')
    write("b.csv", "text\nb")
    assert list(corpus(tmp_path)) == ["a", "b"]
    write("notes.txt", "note")
    assert refusal(tmp_path).startswith(f"mixed_corpus_formats: {tmp_path}/notes.txt")
    assert list(corpus(tmp_path, glob="**/*")) == ["a", "b", "note"]
    write("part-00001", "c")
    assert refusal(tmp_path).startswith(f"unknown_corpus_format: the extension of {tmp_path}/part-00001")
    assert list(corpus(tmp_path, glob="*.jsonl")) == ["a"]


def test_globs_and_odd_names(write, corpus, tmp_path, monkeypatch):
    folder = "मेरा data [2024]"
    for name in ("a [1].txt", "b1.TXT", "sub/c.txt"):
        write(f"{folder}/{name}", name[0])
    monkeypatch.chdir(tmp_path)
    assert list(corpus(folder)) == list(corpus(f"{folder}/**/*.txt")) == ["a", "b", "s"]
    assert list(corpus(f"{folder}/*.txt")) == list(corpus(folder, glob="*.txt")) == ["a", "b"]
    assert list(corpus(f"{folder}/a [1].txt")) == ["a"]
    assert list(corpus(f"{folder}/b[0-9].txt")) == ["b"]
    assert list(corpus("*/sub/?.txt")) == list(corpus(f"file://{tmp_path}/{folder}/sub")) == ["s"]


def test_links_are_followed_but_not_in_circles(write, corpus, refusal, tmp_path):
    write("elsewhere/a.txt", "a")
    folder = write("data/b.txt", "b").parent
    (folder / "again").symlink_to(folder)
    (folder / "a").symlink_to(tmp_path / "elsewhere")
    assert list(corpus(folder)) == ["a", "b"]
    (folder / "c.txt").symlink_to(tmp_path / "gone")
    assert refusal(folder).startswith(f"missing_data_file: {folder}/c.txt")


@pytest.mark.parametrize(
    "path",
    [
        "nope.txt",
        "~no-such-user/a.txt",
        "~nobody/a.txt",
        "nope/*.txt",
        "*.jsonl",
        ".",
        "memory://nope/a.txt",
        "sample:klingon",
    ],
)
def test_a_missing_source_fails_before_any_reading(write, corpus, tmp_path, monkeypatch, path):
    write("README.md", "only this")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TokextError, match=r"^missing_data_file"):
        corpus(path)


def test_fsspec_urls(corpus, refusal, tmp_path):
    url = f"memory://{tmp_path.name}"
    store = fsspec.filesystem("memory")
    store.pipe({f"{url}/a.txt.gz": gzip.compress(b"a"), f"{url}/in/b.txt": b"b", f"{url}/_SUCCESS": b""})
    assert list(corpus(url)) == list(corpus(f"{url}/**/*.txt*")) == ["a", "b"]
    assert list(corpus(f"{url}/in/b.txt")) == list(corpus(url, glob="in/*")) == ["b"]
    assert refusal("nosuchstore://me:secret@bucket/a.txt").startswith(
        "unreadable_corpus: can't read nosuchstore://bucket/a.txt"
    )


def test_bundled_samples(write, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SAMPLES", tmp_path)
    write("hindi.txt", "क\n")
    source = corpus("sample:hindi")
    assert (list(source), source.label) == (["क"], "sample:hindi")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se@cret@bucket/a?.txt", "s3://bucket/a?.txt"),
        ("404 for 'https://token@host/a.txt?sig=secret', sorry", "404 for 'https://host/a.txt', sorry"),
        ("hf://datasets/org/name@main/a.txt", "hf://datasets/org/name@main/a.txt"),
    ],
)
def test_credentials_are_removed(text, shown):
    assert redact(text) == shown

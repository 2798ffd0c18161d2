import json
import os
import shutil
import time

import fsspec
import pytest

from tokext.config.corpus import CorpusConfig
from tokext.corpus import files
from tokext.corpus import fingerprint as module
from tokext.corpus.fingerprint import fingerprint
from tokext.errors import TokextError


def take(path=None, **keys):
    return fingerprint(CorpusConfig.parse({"path": path, **keys}))


def test_the_digest_follows_contents_and_order_but_not_place_or_time(write, tmp_path):
    first, second = write("data/a.txt", "one"), write("data/b.txt", "two")
    digest = take(first.parent).digest
    os.utime(first, (0, 0))
    write("data/README.md", "a stray")
    assert take(shutil.copytree(first.parent, tmp_path / "moved")).digest == digest
    assert take(first.parent / "*.txt").digest == digest
    second.write_text("owt")
    assert take(first.parent).digest != digest
    first.write_text("two")
    second.write_text("one")
    assert take(first.parent).digest != digest


def test_the_digest_follows_the_selection(write):
    path = write("a.txt", "one")
    changes = [{}, {"samples": 0}, {"samples": 5}, {"skip_docs": 5}, {"max_doc_chars": 5}, {"diversify": False}]
    changes += [{"text_field": "body"}, {"encoding": "cp1252"}, {"format": "csv"}]
    assert len({take(path, **keys).digest for keys in changes}) == len(changes)
    assert take(path, samples=5).digest == take(path, num_docs=5).digest


def test_a_path_is_made_absolute_and_a_sample_keeps_its_name(write, tmp_path, monkeypatch):
    write("hindi.txt", "क")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "SAMPLES", tmp_path)
    assert take("*.txt", samples=3).pinned.as_configured() == {"path": f"{tmp_path}/*.txt", "samples": 3}
    assert take("sample:hindi").pinned.path == "sample:hindi"


def test_a_store_without_checksums_is_hashed(write, tmp_path):
    url = f"memory://{tmp_path.name}/a.txt"
    fsspec.filesystem("memory").pipe(url, b"one")
    assert (take(url).digest, take(url).pinned.path) == (take(write("a.txt", "one")).digest, url)


def test_a_stores_checksum_stands_for_the_contents(server):
    digests = []
    for body, etag in [(b"one", "1"), (b"two", "1"), (b"two", "2")]:
        server.pages["/a.txt"] = (body, {"ETag": etag})
        digests.append(take(f"{server.url}/a.txt").digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_signed_link_is_read_and_its_secret_is_not_shown(server, corpus, refusal):
    server.pages["/a.txt"] = (b"one\ntwo\n", {})
    source = corpus(f"{server.url}/a.txt?sig=secret")
    assert (list(source), source.label) == (["one", "two"], f"{server.url}/a.txt")
    message = refusal(f"{server.url}/b.txt?sig=secret")
    assert message.startswith(f"missing_data_file: {server.url}/b.txt") and "secret" not in message


def test_a_hub_dataset_is_pinned_to_its_commit(server, corpus):
    keys = {"hf_dataset": "org/set", "hf_config": "verified", "hf_split": "hin"}
    assert corpus(**keys).label == "org/set/verified/hin"
    assert not server.requests
    for path, commit in {"": "a" * 40, "/revision/v1": "b" * 40}.items():
        server.pages[f"/api/datasets/org/set{path}"] = (json.dumps({"id": "org/set", "sha": commit}).encode(), {})
    latest, tagged = take(**keys), take(**keys, hf_revision="v1")
    assert latest.pinned.as_configured() == {**keys, "path": None, "hf_revision": "a" * 40}
    assert (tagged.pinned.hf_revision, tagged.digest == latest.digest) == ("b" * 40, False)
    server.pages.clear()
    assert fingerprint(latest.pinned) == latest
    with pytest.raises(TokextError, match=r"^missing_data_file: can't read the dataset org/set"):
        take(**keys)


def test_a_settled_file_is_hashed_once_until_it_is_written_to(tmp_path, monkeypatch):
    (file := tmp_path / "a.txt").write_text("one")
    config, hashed, checksum = CorpusConfig(path=str(file)), [], module._checksum
    monkeypatch.setattr(module, "_checksum", lambda each: hashed.append(each) or checksum(each))
    assert fingerprint(config).stamps == {}  # it may still be written to within the same tick
    monkeypatch.setattr(module, "_SETTLED_NS", 0)
    first = fingerprint(config)
    monkeypatch.setattr(module, "_hashed", {})  # as in another step's pod
    module.remember_checksums(first.stamps)
    assert (fingerprint(config).digest, len(hashed)) == (first.digest, 2)
    time.sleep(0.02)
    file.write_text("two")
    assert fingerprint(config).digest != first.digest

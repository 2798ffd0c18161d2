"""FOCUS against its formula, with vectors from each of their sources."""

import gzip
import logging
import shutil
import sys

import numpy as np
import pytest
import torch
from gensim.models import fasttext
from hypothesis import given
from hypothesis import strategies as st

from tests.file_server import serving
from tests.init_embeddings.helpers import EMBED, HEAD, METHODS, same_bits, tensors_of
from tests.init_embeddings.oracle import Oracle
from tests.tiny_models import edit_json
from tests.tiny_tokenizers import SPECIALS
from tokext.corpus.files import SAMPLES
from tokext.stages.init_embeddings import focus

HINDI = (SAMPLES / "hindi.txt").read_text("utf-8").splitlines()


@pytest.fixture(scope="module")
def vector_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("fasttext") / "vectors.bin"
    trained = fasttext.FastText(
        [line.split() for line in HINDI], vector_size=8, min_count=1, min_n=1, bucket=2000, epochs=1, workers=1
    )
    fasttext.save_facebook_model(trained, str(path))
    return path


@pytest.fixture(autouse=True)
def server(vector_file, tmp_path_factory, monkeypatch):
    """It stands in for the publisher too."""
    with serving(gzip.compress(vector_file.read_bytes())) as server:
        server.cache = tmp_path_factory.mktemp("cache")
        monkeypatch.setenv("FASTTEXT_CACHE_DIR", str(server.cache))
        monkeypatch.setattr(focus, "PUBLISHED_URL", server.url + "/cc.{code}.300.bin.gz")
        yield server


def bisected_sparsemax(scores):
    scores = np.asarray(scores, dtype=np.float64)
    low, high = scores.max() - 1, scores.max()
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(scores - middle, 0).sum() > 1 else (low, middle)
    return np.maximum(scores - low, 0).tolist()


def check(oracle, vectors, pool, temperature=0.05):
    alphabet = {letter for word in vectors.key_to_index for letter in word}

    def words(text):
        return [word for word in text.replace("\ufffd", "").split() if any(letter in alphabet for letter in word)]

    def direction(text):
        total = sum(vectors[word].astype(np.float64) for word in words(text))
        return total / np.linalg.norm(total)

    pool = [id_ for id_ in pool if words(oracle.text(id_)) and oracle.text(id_) not in SPECIALS]
    directions = [direction(oracle.text(id_)) for id_ in pool]
    rows = {EMBED: [], HEAD: []}
    for text in map(oracle.new_text, oracle.new_ids):
        weights = words(text) and bisected_sparsemax(directions @ direction(text) / temperature)
        for name in rows:
            rows[name].append(oracle.weighted(name, pool, weights) if weights else oracle.mean(name, oracle.trained))
    for name in rows:
        oracle.check(name, rows[name], atol=2e-6)


@given(st.lists(st.lists(st.floats(-3, 3, width=32), min_size=5, max_size=5), min_size=1, max_size=4))
def test_sparsemax(scores):
    rows, columns, values = focus.sparsemax(torch.tensor(scores))
    dense = torch.zeros(len(scores), 5).index_put((rows, columns), values)
    torch.testing.assert_close(dense, torch.tensor([bisected_sparsemax(row) for row in scores]), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "pool", "ids"),
    list(zip(METHODS, ("all", "target", "hindi"), ("trained", "target", "target"), strict=True)),
)
def test_a_given_file(model, init, vector_file, server, monkeypatch, method, pool, ids):
    monkeypatch.setattr(focus, "_BLOCK_SCORES", 300)
    base, keys = model(), {"fasttext_model": vector_file, "candidate_pool": pool, "sparsemax_temperature": 0.3}
    oracle = Oracle(base, init(base, method, method="focus", focus=keys))
    check(oracle, fasttext.load_facebook_vectors(str(vector_file)), getattr(oracle, ids), 0.3)
    assert server.requests == []


def test_a_corpus_in_another_script_is_refused(model, refused):
    refused("no_fasttext_vectors", model(), method="focus", focus={"corpus": {"path": "sample:english"}, "epochs": 1})


def test_vectors_trained_on_a_corpus(model, init, server):
    base, keys = model(), {"corpus": {"path": "sample:hindi"}, "max_tokens": 3000, "dimensions": 16, "seed": 7}
    oracle = Oracle(base, init(base, "replace", method="focus", focus=keys))
    sentences, left = [], 3000
    for line in HINDI:
        ids = oracle.extended.encode(line, add_special_tokens=False).ids[:left]
        left -= len(ids)
        sentences.append([word for id_ in ids for word in oracle.new_text(id_).replace("\ufffd", "").split()])
    assert left == 0
    settings = {"sg": 1, "min_count": 1, "min_n": 1, "max_n": 5, "bucket": 8 * oracle.extended.get_vocab_size()}
    trained = fasttext.FastText([*filter(None, sentences)], vector_size=16, epochs=3, seed=7, workers=1, **settings)
    check(oracle, trained.wv, oracle.target)
    assert server.requests == []


def test_published_vectors_are_downloaded_once(model, init, vector_file, server):
    base = model()
    oracle = Oracle(base, init(base, method="focus"))
    check(oracle, fasttext.load_facebook_vectors(str(vector_file)), oracle.target)
    assert {path for path, _ in server.requests} == {"/cc.hi.300.bin.gz"}
    assert (server.cache / "cc.hi.300.bin").read_bytes() == vector_file.read_bytes()
    server.status = 404
    assert same_bits(tensors_of(init(base, method="focus").path)[HEAD], oracle.after[HEAD])


def test_a_url_serves_for_a_missing_file_and_its_secrets_stay_out(model, init, server, tmp_path, caplog):
    url = server.url.replace("://", "://me:hunter2@") + "/v.bin.gz?signature=hunter2"
    keys = {"fasttext_model": tmp_path / "absent.bin", "fasttext_url": url, "num_samples": 2}
    with caplog.at_level(logging.INFO, "tokext"):
        checkpoint = init(model(), method="focus", focus=keys)
    assert checkpoint.summary["options"]["fasttext_url"] == f"{server.url}/v.bin.gz"
    assert "hunter2" not in caplog.text
    assert caplog.text.count(" draws on ") == 2
    assert not (server.cache / "cc.hi.300.bin").exists()


def test_it_refuses_rather_than_fall_back(model, refused, vector_file, server, tmp_path, monkeypatch):
    base = model()
    (tmp_path / "cut.bin").write_bytes(vector_file.read_bytes()[:50_000])
    refused("missing_fasttext", base, method="focus", focus={"fasttext_model": tmp_path / "absent.bin"})
    refused("unreadable_fasttext", base, method="focus", focus={"fasttext_model": tmp_path / "cut.bin"})
    refused("no_target_rows", base, method="focus", language="tamil")
    english = fasttext.FastText([["zzz"]], vector_size=4, min_count=1, max_n=0, bucket=0)
    monkeypatch.setattr(fasttext, "load_facebook_vectors", lambda _: english.wv)
    refused("no_fasttext_vectors", base, method="focus", focus={"fasttext_model": vector_file})
    assert server.requests == []

    server.body = b"<html>Sign in</html>"
    refused("unreadable_fasttext", base, method="focus")
    assert not (server.cache / "cc.hi.300.bin").exists()
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    assert "extra" in refused("missing_fasttext", base, method="focus")


def test_a_language_without_published_vectors_is_refused(model, refused, tokenizers, tmp_path):
    folder = shutil.copytree(tokenizers("add"), tmp_path / "extended")
    edit_json(folder / "summary.json", language=None)
    assert "focus.corpus" in refused("missing_fasttext", model(), folder, method="focus")

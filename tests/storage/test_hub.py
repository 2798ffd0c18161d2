"""Fetching a model from a local mock of the Hub, which can be made to fail."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from tokext import EvaluateConfig, TokextError, evaluate
from tokext.artifacts import ModelRef
from tokext.storage.hub import fetch_model, read_model_config, resolve_commit, weight_sizes

COMMIT = "a" * 40
FILES = {"config.json": b'{"a": 1}', "tokenizer.json": b"{}", "model.safetensors": b"w" * 100, "model.onnx": b"other"}
MODEL = ModelRef("mock/model")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        name, status = path.rpartition("/")[2], 200
        if "/resolve/" in path:
            body, status = FILES.get(name, b""), 200 if name in FILES else 404
        elif "/tree/" in path:
            listing = [{"type": "file", "path": file, "size": len(data), "oid": "0"} for file, data in FILES.items()]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": MODEL.model_id, "sha": COMMIT}).encode()
        if server.failing in f"{self.command} {path}" and "mock/model" in path and server.failures:
            server.failures -= 1
            if server.fault == "drop":
                return
            body, status = b"", server.fault
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.failing, server.failures, server.fault = "", 0, None
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["drop", 503])
@pytest.mark.parametrize("failing", ["/api/models", "/tree/", "GET /mock/model/resolve", "model.safetensors"])
def test_an_outage_is_retried_and_then_named(hub, fault, failing):
    hub.fault, hub.failing, hub.failures = fault, failing, 1000
    with pytest.raises(TokextError, match=r"^hub_unavailable: mock/model"):
        fetch_model(MODEL)
    hub.failures = 2
    assert weight_sizes(MODEL).total_bytes == 100
    folder = fetch_model(MODEL)
    assert hub.failures == 0
    assert {path.name: path.read_bytes() for path in folder.iterdir()} | {"model.onnx": b"other"} == FILES
    assert not (folder / "model.onnx").exists()


@pytest.mark.parametrize("fault", ["drop", 503])
def test_a_tokenizers_files_are_retried_too(hub, fault):
    hub.fault, hub.failing, hub.failures = fault, f"GET /mock/model/resolve/{COMMIT}/tokenizer.json", 1000
    with pytest.raises(TokextError, match=r"^hub_unavailable"):
        resolve_commit(MODEL)
    hub.failures = 2
    assert (resolve_commit(MODEL), read_model_config(MODEL), hub.failures) == (COMMIT, {"a": 1}, 0)


def test_a_model_that_is_not_there_is_asked_for_once(hub):
    hub.fault, hub.failures = 404, 1000
    with pytest.raises(TokextError, match=r"^model_not_found"):
        fetch_model(MODEL)
    assert hub.failures == 999


def test_a_cached_model_needs_no_hub(hub):
    folder = fetch_model(MODEL)
    hub.fault, hub.failures = 503, 1000
    assert (fetch_model(MODEL), resolve_commit(MODEL), read_model_config(MODEL)) == (folder, COMMIT, {"a": 1})


def test_the_home_of_an_unknown_user():
    with pytest.raises(TokextError, match=r"^model_not_found"):
        evaluate(EvaluateConfig.parse({"tokenizer": "~no-such-user/x", "corpus": {"path": "sample:hindi"}}))

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from tokext.config.corpus import CorpusConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def corpus():
    return lambda path=None, **keys: Corpus(CorpusConfig.parse({"path": path, **keys}))


@pytest.fixture
def refusal(corpus):
    """The message with which reading a corpus fails."""

    def refusal(path=None, **keys):
        with pytest.raises(TokextError) as caught:
            list(corpus(path, **keys))
        return str(caught.value)

    return refusal


@pytest.fixture
def server(monkeypatch):
    """Serves `pages`, a map of path to (body, headers), and stands in for the Hub."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            path = self.path.partition("?")[0]
            body, headers = server.pages.get(path, (b"", {"X-Error-Code": "RepoNotFound"}))
            self.send_response(200 if path in server.pages else 404)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

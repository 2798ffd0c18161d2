"""A local HTTP server of one file, which can be made to misbehave."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, self.server.body
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.requests.append((self.path, start))
        start = start if server.has_ranges else 0
        self.send_response(206 if start else server.status)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if server.has_etag:
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        with suppress(OSError):  # a client that wanted only the headers
            self.wfile.write(body[start:][: server.hangs_up_after])

    def log_message(self, *_):
        pass


@contextmanager
def serving(body):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.body, server.status, server.requests = body, 200, []
        server.has_ranges, server.has_etag, server.hangs_up_after = True, True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

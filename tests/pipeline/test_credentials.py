"""A URL's credential never gets as far as ZenML, and the way round that the error names works."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec.config
import pytest
import yaml
from fsspec.implementations.http import HTTPFileSystem
from zenml.client import Client
from zenml.config.global_config import GlobalConfiguration

import tokext
from tokext.cli.main import main
from tokext.errors import TokextError
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.storage.paths import home

PASSWORD = "hunter2-of-the-corpus"
LOGIN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


class _BehindLogin(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers.get("Authorization") == f"Basic {LOGIN}"
        body = self.server.body if allowed else b""
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), _BehindLogin) as server:
        server.body = project.corpus.read_bytes()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def files_with_the_password():
    folders = Path(GlobalConfiguration().config_directory), home()
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if any(each.encode() in path.read_bytes() for each in (PASSWORD, LOGIN))]


@pytest.mark.parametrize("entry", ["run", "sweep", "schedule"])
def test_each_command_refuses_a_password(project, host, capsys, entry):
    keys = project.keys(corpus={"path": f"http://me:{PASSWORD}@{host}/a.txt"})
    if entry == "sweep":
        keys |= {"output_dir": str(project.root / "sweep"), "extension_sizes": [20], "extend": {}}
    file = project.root / "run.yaml"
    file.write_text(yaml.safe_dump(keys))
    arguments = [entry, "-c", str(file)]
    if entry == "schedule":
        arguments = [entry, "apply", f"schedules=[{{language: hindi, cron: '0 3 * * 0', config: {file}}}]"]
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert printed.err.splitlines()[-1].startswith("credential_in_url: `corpus.path` ")
    assert PASSWORD not in printed.err + printed.out and not files_with_the_password()


def test_python_and_zenmls_run_file_refuse_one_under_any_key(project, host):
    url, file = f"http://{host}/a.txt?signature={PASSWORD}", project.root / "run.yaml"
    file.write_text(yaml.safe_dump({"parameters": project.keys(), "environment": {"MIRROR": url}}))
    snapshots = Client().list_snapshots(named_only=False).total
    for key, start in {
        "retention_corpora.code.path": lambda: tokext.run(project.keys(retention_corpora={"code": {"path": url}})),
        "model_id": lambda: project.run(model_id=url),
        "environment.MIRROR": lambda: extend_and_eval.with_options(config_path=str(file))(),
    }.items():
        with pytest.raises(TokextError, match=f"credential_in_url: `{key}` "):
            start()
    assert Client().list_snapshots(named_only=False).total == snapshots
    assert not files_with_the_password()


def test_a_run_reads_a_url_whose_login_is_in_the_environment(project, host, monkeypatch):
    variable = json.dumps({"headers": {"Authorization": f"Basic {LOGIN}"}})
    monkeypatch.setattr(fsspec.config, "conf", {})
    fsspec.config.set_conf_env(fsspec.config.conf, {"FSSPEC_HTTP": variable})  # as fsspec's import does
    HTTPFileSystem.clear_instance_cache()
    report = tokext.run(project.keys(corpus={"path": f"http://{host}/a.txt?download=true"}, tokenizer_only=True))
    assert report.gates.passed and not files_with_the_password()

import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tokext.cli.main import main
from tokext.config.reader import read_yaml
from tokext.config.schedule import ScheduleConfig
from tokext.config.stack import StackConfig

DEPLOY = Path(__file__).parents[2] / "deploy"
HINDI = {"language": "hindi", "cron": "0 3 * * 0", "config": "run.yaml"}
# Stands in for Python: records how it was started, and waits to be let go.
RECORDER = """#!/bin/sh
printf '%s\\n' "$PWD" "$MLFLOW_TRACKING_URI" "$MLFLOW_REGISTRY_URI" "$@" >>calls
for _ in $(seq 300); do [ -e release ] && exit; sleep 0.1; done
"""


def write_schedules(folder, *entries):
    (folder / "run.yaml").write_text("corpus: {path: 'sample:hindi'}")
    (folder / "tamil.yaml").write_text("language: tamil\ncorpus: {path: 'sample:hindi'}")
    (folder / "schedules.yaml").write_text(yaml.safe_dump({"schedules": list(entries)}))
    return str(folder / "schedules.yaml")


@pytest.mark.skipif(not shutil.which("flock"), reason="the lines need flock")
def test_a_crontab_line_survives_odd_paths_and_never_overlaps(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "it's 100% $(odd); & *"
    folder.mkdir()
    file = write_schedules(folder, HINDI, HINDI | {"language": "marathi", "cron": "*/30  1-5,22 * * *"})
    (python := folder / "python").write_text(RECORDER)
    python.chmod(0o755)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tokext.ops.schedules.sys", SimpleNamespace(executable=str(python)))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:hunter2@mlflow.invalid")
    assert main(["schedule", "apply", "-c", file]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("credential_in_url: MLFLOW_TRACKING_URI")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me@db.invalid/mlflow")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "https://mlflow.invalid")
    assert main(["schedule", "apply", "-c", file]) == 0
    hindi, marathi = capsys.readouterr().out.splitlines()
    assert hindi.startswith("0 3 * * 0 ") and marathi.startswith("*/30 1-5,22 * * * ")

    # What cron does with a line: it ends the command at a bare %, and drops the backslash of any other.
    command = re.split(r"(?<!\\)%", hindi.split(" ", 5)[5])[0].replace(r"\%", "%")
    shell = {"args": ["/bin/sh", "-c", command], "cwd": tmp_path, "env": {"PATH": os.defpath}}
    with subprocess.Popen(**shell) as first:
        while not (folder / "calls").exists():
            assert first.poll() is None
            time.sleep(0.05)
        assert subprocess.run(**shell).returncode == 0  # a run that is still going is no failure
        (folder / "release").touch()
    arguments = ["-m", "tokext", "run", "-c", str(folder / "run.yaml"), "language=hindi"]
    stores = ["postgresql://me@db.invalid/mlflow", "https://mlflow.invalid"]
    assert (folder / "calls").read_text().splitlines() == [str(folder), *stores, *arguments]

    # cron mails what a line prints.
    for code, mailed in ((0, ""), (2, "earlier\nthe cause\n")):
        python.write_text(f"#!/bin/sh\necho {'the cause' if code else 'earlier'} >&2; exit {code}")
        done = subprocess.run(**shell, capture_output=True, text=True)
        assert (bool(done.returncode), done.stdout + done.stderr) == (bool(code), mailed)


@pytest.mark.parametrize(
    ("action", "entries", "message"),
    [
        *(
            ("apply", [HINDI | {"cron": cron}], "invalid_value: `schedules.0.cron`")
            for cron in ("61 3 * * *", "0 3 * *", "0 3 * * 7", "5-1 * * * *", "*/0 * * * *", "* * * * *;ls", "@daily")
        ),
        (
            "apply",
            [HINDI | {"crn": "x"}],
            "unknown_key: `schedules.0.crn` is not a key. Did you mean `schedules.0.cron`?",
        ),
        ("apply", [HINDI, HINDI], "duplicate_schedule: two schedules are named hindi"),
        ("apply", [HINDI, HINDI | {"name": "again"}], "duplicate_schedule: hindi and again both register"),
        ("apply", [HINDI | {"language": "klingon"}], "unknown_language: "),
        ("apply", [HINDI | {"config": "nowhere.yaml"}], "missing_config_file: "),
        ("apply", [HINDI | {"config": "tamil.yaml"}], "invalid_value: the schedule for hindi names"),
        ("aply", [HINDI], "invalid_value: `action`"),
        ("list", [HINDI], "schedules_unsupported: "),
    ],
)
def test_a_bad_schedule_is_a_named_error(action, entries, message, tmp_path, capsys):
    assert main(["schedule", action, "-c", write_schedules(tmp_path, *entries)]) == 2
    printed = capsys.readouterr()
    assert printed.err.splitlines()[-1].startswith(message)
    assert printed.out == ""


@pytest.mark.parametrize("action", ["apply", "remove"])
def test_a_forgotten_file_removes_nothing(action, capsys):
    assert main(["schedule", action]) == 2
    assert capsys.readouterr().err.startswith("missing_key: `schedules` is not set.")


def test_the_example_files_are_valid():
    assert StackConfig.parse(read_yaml(DEPLOY / "stack.yaml")).cache_claim == "tokext-cache"
    config = ScheduleConfig.parse({"action": "apply", **read_yaml(DEPLOY / "schedules.yaml")}).relative_to(DEPLOY)
    assert [entry.read()[0].language for entry in config.schedules] == ["hindi", "malayalam"]


def test_a_named_schedule_runs_a_config_with_several_languages(tmp_path, capsys):
    languages = {name: {"corpus": {"path": "sample:hindi"}} for name in ("hindi", "marathi")}
    (tmp_path / "both.yaml").write_text(yaml.safe_dump({"languages": languages}))
    entry = {"name": "indic", "cron": "0 3 * * 0", "config": "both.yaml"}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"schedules": [entry]}))
    assert main(["schedule", "apply", "-c", f"{tmp_path}/s.yaml"]) == 0
    assert f"run -c {tmp_path}/both.yaml >>" in capsys.readouterr().out

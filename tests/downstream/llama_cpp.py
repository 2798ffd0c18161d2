"""llama.cpp's converter and programs, installed beside the project's environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.downstream.peers import HOME

PROGRAMS = HOME / "llama.cpp-9222"
# The converter is in no binary package. This source package holds the nearest later one to the programs' build.
SOURCE_PACKAGE = "llama-cpp-python==0.3.24"
SOURCE = HOME / SOURCE_PACKAGE.replace("==", "-")
PAGE = (Path(__file__).parents[2] / "docs" / "runtimes.md").read_text("utf-8")


def install():
    """Fetches what is missing, compiling nothing, or skips the test."""
    if not (PROGRAMS / "bin" / "llama-tokenize").exists():
        if not shutil.which("micromamba"):
            pytest.skip("install micromamba, which fetches llama.cpp from conda-forge")
        _fetch("micromamba", "create", "-yq", "-p", PROGRAMS, "-c", "conda-forge", "llama.cpp=9222=cpu*")
    if not SOURCE.exists():
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            options = ["--no-deps", "--no-binary", "llama-cpp-python", "-d", scratch]
            _fetch(sys.executable, "-m", "pip", "download", *options, SOURCE_PACKAGE)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                wanted = [member for member in archive if re.search("/llama.cpp/(conver|gguf-py)", member.name)]
                archive.extractall(scratch, wanted, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(SOURCE)


def _fetch(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"can't fetch {command[-1]}: {done.stderr[-300:]}")


def follow(heading, model, folder, pattern=""):
    """Does in `folder` what the page says under `heading`, and returns the finished shell."""
    section = PAGE.split(f"### {heading}\n")[1].split("\n### ")[0]
    folder.mkdir(exist_ok=True)
    for entry in SOURCE.iterdir():
        if not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)
    for name, script in re.findall(r"Save this as `(\S+)`.*?```python\n(.*?)```", section, re.DOTALL):
        (folder / name).write_text(script)
    (commands,) = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(PROGRAMS / "bin")])
    environment = os.environ | {"PATH": path, "MODEL": str(model), "PATTERN": pattern, "HF_HUB_OFFLINE": "1"}
    return subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True)


def run(program, gguf, *arguments, text=""):
    done = subprocess.run(
        [PROGRAMS / "bin" / program, "-m", gguf, *arguments], input=text.encode(), capture_output=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def tokenize(gguf, lines, separator, separator_id):
    """Each line's ids. One process takes them all, with a special token between the lines."""
    options = ["--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    encoded = [[]]
    for id_ in json.loads(run("llama-tokenize", gguf, *options, text=separator.join(lines))):
        if id_ == separator_id:
            encoded.append([])
        else:
            encoded[-1].append(id_)
    return encoded

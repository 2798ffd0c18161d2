"""llama.cpp's converter and programs, called as a user would call them without tokext."""

import json
import subprocess
import sys

import pytest

import tokext
from tests.downstream.peers import HOME
from tokext.config.export import InstallConfig
from tokext.stages.export import install_llama_cpp

FOLDER = HOME / "llama.cpp"


def install():
    """Fetches what is missing, or skips the test."""
    try:
        install_llama_cpp(InstallConfig(program="llama.cpp", output_dir=str(FOLDER)))
    except tokext.TokextError as error:
        if error.name != "install_failed":
            raise
        pytest.skip(error.cause)


def convert(model, gguf):
    """Runs the stock converter, and returns the finished process."""
    command = [sys.executable, FOLDER / "convert_hf_to_gguf.py", model, "--outfile", gguf, "--vocab-only"]
    return subprocess.run(command, capture_output=True, text=True)


def run(program, gguf, *arguments, text=""):
    done = subprocess.run([FOLDER / "bin" / program, "-m", gguf, *arguments], input=text.encode(), capture_output=True)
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

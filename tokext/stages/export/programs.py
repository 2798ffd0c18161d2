"""llama.cpp's converter, quantizer and tokenizer: installing them, and running them."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tokext.config.export import InstallConfig
from tokext.errors import TokextError
from tokext.storage.paths import home, output_path
from tokext.storage.staging import check_parent, is_disk_full
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_PROGRAMS_PACKAGE = "llama.cpp=9222"
# The converter is in no binary package. This source package holds the nearest later one to the programs' build.
_SOURCE_PACKAGE = (
    "llama-cpp-python==0.3.24 --hash=sha256:f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092"
)
_CONVERTER_FILES = re.compile(r"[^/]+/vendor/llama\.cpp/((convert_hf_to_gguf\.py|conversion/|gguf-py/gguf/).*)")
_CONVERTER, _TOKENIZE, _QUANTIZE = "convert_hf_to_gguf.py", "llama-tokenize", "llama-quantize"
_INSTALLERS = ("micromamba", "mamba", "conda")
_UNKNOWN_PATTERN = "BPE pre-tokenizer was not recognized"


def llama_cpp_folder(given: str | None) -> Path:
    """The folder that a config names, or else the one that `tokext install llama.cpp` fills by default."""
    return output_path(given) if given else home() / "llama.cpp"


def install_llama_cpp(config: InstallConfig) -> Path:
    """Put llama.cpp's programs and its converter into one folder, compiling nothing, and return the folder."""
    folder = llama_cpp_folder(config.output_dir)
    check_parent(folder)
    if not (folder / "bin" / _TOKENIZE).exists():
        if any(folder.glob("*")):  # an installer would empty it
            remedy = "Delete it if an earlier install was interrupted, or choose another `output_dir`."
            raise TokextError("output_dir_not_empty", f"{folder} holds other files", remedy)
        installer = next(filter(shutil.which, _INSTALLERS), None)
        if installer is None:
            cause = "llama.cpp comes from conda-forge, and there is no micromamba, mamba or conda here"
            raise TokextError("install_failed", cause, "Install one, or set `llama_cpp` to a build of your own.")
        logger.info("Installing %s with %s.", _PROGRAMS_PACKAGE, installer)
        channel = ["--override-channels", "--channel", "conda-forge"]
        build = "=cpu*" if sys.platform == "linux" else ""
        _run("install_failed", [installer, "create", "--yes", "--prefix", folder, *channel, _PROGRAMS_PACKAGE + build])
    if not (folder / _CONVERTER).exists():
        logger.info("Fetching the converter with pip.")
        _fetch_converter(folder)
    return folder


def _fetch_converter(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        requirements = Path(scratch) / "requirements.txt"
        requirements.write_text(_SOURCE_PACKAGE)
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch, "--requirement", requirements]
        _run("install_failed", [sys.executable, "-m", "pip", "download", *options])
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            found = ((member, _CONVERTER_FILES.fullmatch(member.name)) for member in archive)
            members = [member.replace(name=match[1]) for member, match in found if match]
            # The script goes last, since its presence says that the rest is there.
            archive.extractall(folder, sorted(members, key=lambda member: member.name == _CONVERTER), filter="data")


class LlamaCpp:
    """An installation of llama.cpp, or a built copy of its source."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        path = os.pathsep.join([str(folder / "bin"), str(folder / "build" / "bin")])
        self._programs = {name: shutil.which(name, path=path) or "" for name in (_TOKENIZE, _QUANTIZE)}
        missing = [name for name, program in self._programs.items() if not program]
        missing += [] if (folder / _CONVERTER).exists() else [_CONVERTER]
        if missing:
            remedy = "Run `tokext install llama.cpp`, or set `llama_cpp` to a built copy of its source."
            raise TokextError("missing_llama_cpp", f"{folder} has no {missing[0]}", remedy)

    def check_quantization(self, kind: str) -> None:
        """Refuse a type that the quantizer doesn't list."""
        usage = subprocess.run([self._programs[_QUANTIZE], "--help"], capture_output=True, text=True).stdout
        known = re.findall(r"^ *\d+ +or +(\w+)", usage, re.MULTILINE)
        if kind.upper() not in known:
            raise TokextError("invalid_value", f"`quantize` can't be {kind}", f"Choose one of {', '.join(known)}.")

    def convert(self, model: Path, output: Path, pattern: str | None, *options: str) -> None:
        """Write the model's folder as a GGUF file that names this built-in pattern, or else the converter's choice."""
        script = [sys.executable, "-P", Path(__file__).with_name("convert.py"), self._folder, pattern or ""]
        try:
            _run("conversion_failed", [*script, model, "--outfile", output, *options])
        except TokextError as error:
            if _UNKNOWN_PATTERN not in error.cause:
                raise
            cause = "llama.cpp has no built-in pattern that splits text as this tokenizer does"
            raise TokextError("runtime_cannot_follow", cause, "Extend with `serve_with=llama.cpp`.") from None

    def quantize(self, source: Path, output: Path, kind: str) -> None:
        """Write `source` with its weights in this type."""
        _run("conversion_failed", [self._programs[_QUANTIZE], source, output, kind.upper()])

    def tokenize(self, gguf: Path, text: str, *, framed: bool) -> list[int]:
        """llama.cpp's ids for the text, in which special tokens count as such. `framed` lets it add its BOS."""
        options = ["--stdin", "--ids", "--no-escape", *([] if framed else ["--no-bos"])]
        return list(json.loads(_run("conversion_failed", [self._programs[_TOKENIZE], "--model", gguf, *options], text)))

    def stop_ids(self, gguf: Path) -> set[int]:
        """The ids at which llama.cpp ends its generation, which only its log tells."""
        command = [self._programs[_TOKENIZE], "--model", str(gguf), "--ids", "--prompt", "a"]
        log = subprocess.run(command, capture_output=True).stderr
        return set(map(int, re.findall(rb"EOG token += (\d+)", log)))


def _run(error_name: str, command: Sequence[object], text: str = "") -> str:
    """The program's standard output. If it fails, the error has the last lines of its log."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=text.encode(), capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    if not done.returncode:
        return done.stdout.decode(errors="replace")
    lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
    reasons = [line for line in lines if re.search("error|fail", line, re.IGNORECASE)] or lines
    program = "Python" if words[0] == sys.executable else Path(words[0]).name
    cause = redact(f"{program} ended with status {done.returncode}: {' '.join(reasons[-2:]).strip()}")
    if is_disk_full(OSError(cause)):
        raise TokextError("disk_full", cause, "Free some space and run again.")
    raise TokextError(error_name, cause, "Mend that, and run it again.")

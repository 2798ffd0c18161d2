"""Other programs' packages, installed beside the project's environment and run in processes of their own."""

import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

PINS = tomllib.loads(Path(__file__).with_name("peers.toml").read_text())
HOME = Path(os.environ.get("TOKEXT_TEST_PEERS") or Path(__file__).parents[2] / ".cache" / "peers")


@dataclass(frozen=True)
class Peer:
    """Packages that shadow the project's own. With no `folder`, the project's environment as it is."""

    folder: Path | None = None

    def run(self, *arguments, timeout=600):
        """Runs Python with `arguments`, offline, and returns its standard output."""
        environment = os.environ | {"PYTHONPATH": str(self.folder or ""), "HF_HUB_OFFLINE": "1"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # only what is imported gets compiled, and only once
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout


def install(name, pins=None):
    """The peer `name`, with the packages `pins` or those in peers.toml. It is installed once for each set of pins."""
    pins = pins or PINS[name]
    folder = HOME / f"{name}-{hashlib.sha256(repr((pins, sys.version_info[:2])).encode()).hexdigest()[:8]}"
    if not folder.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            target = Path(scratch) / name
            uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
            subprocess.run([*uv, "--quiet", "--no-deps", "--target", target, *pins], check=True)
            if not folder.exists():
                target.rename(folder)
    return Peer(folder)

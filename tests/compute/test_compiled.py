import os
import subprocess
import sys

PROGRAM = """
import resource, sys
from tokext.compute.compiled import compiled

@compiled
def add(left, right):
    return left + right

@compiled
def double(number):
    return add(number, number)

if "full" in sys.argv:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(double(21))
"""


def run(folder, cache, *arguments):
    (folder / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-B", folder / "program.py", *arguments]
    return subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": str(cache)}, text=True).strip()


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    assert run(tmp_path, tmp_path / "cache", "full") == "42"
    assert not list(tmp_path.rglob("*.nbc"))
    assert run(tmp_path, tmp_path / "cache") == "42"
    assert list((tmp_path / "cache").rglob("*.nbc"))


def test_the_cache_stays_out_of_the_folder_that_all_users_share(tmp_path):
    assert run(tmp_path, "/tmp") == "42"
    assert list((tmp_path / "__pycache__").glob("*.nbc"))

"""The command: `python -m benchmarks --corpora DIR --tokenizers DIR [--only SECTION ...]`."""

import argparse
import compileall
import os
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.bench import LANGUAGES, Bench
from benchmarks.process import ROOT, BenchmarkError
from benchmarks.sections import SECTIONS

_PACKAGES = ("tokenizers", "transformers", "torch", "numba", "bpe-continue", "gigatoken")


def main() -> None:
    options = _parse()
    # An installed package has its bytecode, as the peers do.
    compileall.compile_dir(ROOT / "tokext", quiet=1)
    machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB"
    print(f"{machine}; Python {platform.python_version()}, {', '.join(f'{n} {version(n)}' for n in _PACKAGES)}.")
    with tempfile.TemporaryDirectory(prefix="tokext-benchmark-", dir=options.scratch) as scratch:
        folders = options.corpora.resolve(), options.tokenizers.resolve(), Path(scratch).resolve()
        bench = Bench(*folders, options.model, options.bpb_lines, options.repeats)
        failed = [name for name in options.only if not _run(name, bench)]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


def _run(section: str, bench: Bench) -> bool:
    started = time.perf_counter()
    try:
        SECTIONS[section](bench)
    except BenchmarkError as error:
        print(f"{section}: {error}", file=sys.stderr)
        return False
    print(f"{section} took {time.perf_counter() - started:.0f} s.", file=sys.stderr)
    return True


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time tokext beside its peers.")
    parser.add_argument("--corpora", type=Path, required=True, metavar="DIR", help="holds a folder per language")
    parser.add_argument("--tokenizers", type=Path, required=True, metavar="DIR", help="holds tekken/ and llama3/")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    parser.add_argument("--model", default="EleutherAI/pythia-70m", help="for `bpb`: a Hub id or a folder")
    parser.add_argument("--bpb-lines", type=int, default=1000, metavar="N", help="lines of news.txt; 0 is all")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs behind each median")
    parser.add_argument("--scratch", metavar="DIR", help="on the disk to measure, with 20 GB free")
    options = parser.parse_args()
    folders = [options.corpora / name for name in (*LANGUAGES, "english")]
    for folder in [*folders, options.tokenizers / "tekken", options.tokenizers / "llama3", Path(options.scratch or "")]:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return options


if __name__ == "__main__":
    main()

"""`extend`, `evaluate` and `tokenize` beside their peers on up to a gigabyte of Hindi."""

import hashlib
import shutil
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.bench import BUDGET, Bench
from benchmarks.measure import COSTS, BenchmarkError, Measurement, measure, medians, ratio, row, table
from benchmarks.texts import write_respelled

# Each copy of the training text has 25 MB.
_COPIES = {"0.5 GB": 20, "1 GB": 40}
_COLUMNS = ("Text", "Tool", *COSTS, "Wall ÷ tokext's")


def large_extend(bench: Bench) -> None:
    table("`extend` on tekken", *_COLUMNS)
    for size in ("25 MB", *_COPIES):
        corpus = _corpus(bench, size)
        sides = {"tokext": partial(bench.extend, "hindi", corpus=corpus)}
        if size in _COPIES:
            sides["tokext, one worker"] = partial(bench.extend, "hindi", corpus=corpus, workers=1)
        if size != "1 GB":
            job: dict[str, Any] = {"base": bench.tokenizers / "tekken", "corpus": corpus, "budget": BUDGET}
            sides["bpe-continue"] = partial(
                measure, "tokenizer_peers.bpe_continue", **job, output=bench.scratch / "peer"
            )
        ours, other, *_ = _rows(size, sides, medians(list(sides.values()), bench.repeats))
        if (
            size in _COPIES
            and len({_digest([Path(run.result["output"], "tokenizer.json")]) for run in (ours, other)}) > 1
        ):
            raise BenchmarkError(f"one worker learns another tokenizer from {size}")
    share = ours.one_core_sec / other.wall_sec
    print(
        f"\nOn 1 GB, only one core had work for {ours.one_core_sec:.1f} s, which is {share:.0%} of one worker's time."
    )


def large_evaluate(bench: Bench) -> None:
    table("`evaluate` on tekken", *_COLUMNS)
    compare_totals(bench, "0.5 GB", _corpus(bench, "0.5 GB"))


def compare_totals(bench: Bench, label: str, corpus: Path) -> None:
    """Print the rows of `evaluate` and its peer, which must agree."""
    peer = partial(measure, "encoding_peers.totals", tokenizer=bench.tokenizers / "tekken", corpus=corpus)
    runs = medians([partial(bench.evaluate, corpus), peer], bench.repeats)
    ours, theirs = _rows(label, ["tokext", "`encode_batch_fast`"], runs)
    totals = ours.result["totals"] | {"unique_tokens_used": ours.result["metrics"]["unique_tokens_used"]}
    if totals != theirs.result:
        raise BenchmarkError(f"the totals on {corpus} differ: {totals}, against the peer's {theirs.result}")


def tokenize(bench: Bench) -> None:
    table("`tokenize`", *_COLUMNS)
    corpus, ours, theirs = _corpus(bench, "0.5 GB"), bench.scratch / "tokens", bench.scratch / "peer.bin"

    def run(tokenizer: Path, text: Path) -> Measurement:
        shutil.rmtree(ours, ignore_errors=True)  # or it would resume
        return bench.run("tokenize", text, tokenizer=tokenizer, output_dir=ours, add_bos=False, add_eos=False)

    tekken, repaired = bench.tokenizers / "tekken", Path(bench.extend("hindi", "llama3").result["output"])
    for name, tokenizer, label, job in (
        ("repaired llama3", repaired, "`encode_batch_fast`", "encoding_peers.write_ids"),
        ("tekken", tekken, "gigatoken", "gigatoken_peer.write_ids"),
    ):
        peer = partial(measure, job, tokenizer=tokenizer, corpus=corpus, output=theirs)
        _rows(f"0.5 GB, {name}", ["tokext", label], medians([partial(run, tokenizer, corpus), peer], bench.repeats))
        if _digest(sorted(ours.glob("*.bin"))) != _digest([theirs]):
            raise BenchmarkError(f"the ids of {name} differ from those of {label}")
    _rows("1 GB, tekken", ["tokext"], medians([partial(run, tekken, _corpus(bench, "1 GB"))], bench.repeats))


def _rows(text: str, tools: Iterable[str], runs: list[Measurement]) -> list[Measurement]:
    for tool, run in zip(tools, runs, strict=True):
        row(text, tool, run, "" if run is runs[0] else ratio(run.wall_sec, runs[0].wall_sec))
    return runs


@cache
def _corpus(bench: Bench, size: str) -> Path:
    if size not in _COPIES:
        return bench.train("hindi")
    (folder := bench.scratch / f"hindi-{_COPIES[size]}").mkdir()
    for copy in range(_COPIES[size]):
        (folder / f"{copy:03}.jsonl").hardlink_to(_copy(bench, copy))
    return folder


@cache
def _copy(bench: Bench, seed: int) -> Path:
    write_respelled(bench.train("hindi"), file := bench.scratch / f"copy-{seed}.jsonl", seed)
    return file


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()

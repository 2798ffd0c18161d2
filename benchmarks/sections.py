"""The comparisons. Each prints one table."""

import json
import math
import shutil
import statistics
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks import gigabytes
from benchmarks.bench import BUDGET, LANGUAGES, MULTIWORD_FRACTION, Bench
from benchmarks.checkpoints import write_checkpoint
from benchmarks.measure import COSTS, BenchmarkError, Measurement, measure, ratio, row, table
from benchmarks.process import run_python
from benchmarks.texts import read_texts, write_larger

_SPEED_UP = "Wall ÷ tokext's"
_EXTEND_PEERS = {"train-then-splice": "train_then_splice", "bpe-continue": "bpe_continue"}
# Layers and shards.
_CHECKPOINTS = ((24, 1), (24, 4), (48, 4))
_BPB_TOLERANCE = 1e-5  # float32 sums in another order
_SCALED_LANGUAGE = "malayalam"  # its distinct words grow fastest
_STARTS = 5


def extend(bench: Bench) -> None:
    table("`extend` in other languages", "Base", "Language", "Tool", *COSTS, _SPEED_UP, "Held-out tokens ÷ tokext's")
    for base, language in [("tekken", "vietnamese"), ("tekken", "malayalam"), ("llama3", "malayalam")]:
        ours = bench.extend(language, base)
        row(base, language, "tokext", ours, "", "")
        folder, heldout = Path(ours.result["output"]), bench.corpora / language / "heldout.jsonl.gz"
        job: dict[str, Any] = {"base": bench.tokenizers / base, "corpus": bench.train(language), "budget": BUDGET}
        peers = _EXTEND_PEERS
        if base == "llama3":
            job["pre_tokenizer"] = json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"]
            peers = {"train-then-splice, repaired": "train_then_splice"}
        for label, name in peers.items():
            output = bench.scratch / f"{name}-{base}-{language}"
            peer = measure(f"tokenizer_peers.{name}", **job, output=output)
            tokens = f"{_tokens(output, heldout) / _tokens(folder, heldout):.4f}"
            row(base, language, label, peer, ratio(peer.wall_sec, ours.wall_sec), tokens)


def multiword(bench: Bench) -> None:
    table(f"`extend` on tekken with `multiword_fraction={MULTIWORD_FRACTION}`", "Language", *COSTS)
    for language in ("hindi", "vietnamese"):
        row(language, bench.extend(language, multiword_fraction=MULTIWORD_FRACTION))


def evaluate(bench: Bench) -> None:
    table("`evaluate` on tekken, on small corpora", "Text", "Tool", *COSTS, _SPEED_UP)
    for language in LANGUAGES:
        gigabytes.compare_totals(bench, language, bench.train(language))


def surgery(bench: Bench) -> None:
    tokenizer = bench.extend("hindi").result["output"]
    table("`init_embeddings`", "Checkpoint", "Tool", *COSTS, "Wall ÷ `cp -r`'s", "The same before the sync")
    model, output = bench.scratch / "model", bench.scratch / "resized"
    for layers, shards in _CHECKPOINTS:
        jobs = {"`cp -r`": "files.copy", "tokext": "model_ours.resize"}
        if shards == 1:
            jobs["load, resize, save"] = "model_peers.resize"
        write_checkpoint(model, bench.tokenizers / "tekken", layers, shards)
        size_gb = sum(file.stat().st_size for file in model.iterdir()) / 1e9
        label = f"{size_gb:.1f} GB, {layers} layers, {f'{shards} shards' if shards > 1 else 'one file'}"
        runs = []
        for tool, job in jobs.items():
            runs.append(measure(job, whole_process=False, model=model, tokenizer=tokenizer, output=output))
            copy, run = runs[0], runs[-1]
            row(label, tool, run, ratio(run.wall_sec, copy.wall_sec), ratio(run.result, copy.result))
            shutil.rmtree(output)
        shutil.rmtree(model)


def bpb(bench: Bench) -> None:
    lines, corpus = list(read_texts(bench.corpora / "english/news.txt")), bench.scratch / "news.txt"
    lines = lines[: bench.bpb_lines or None]
    corpus.write_text("\n".join(lines), encoding="utf-8")
    table(f"`eval_init`, {bench.model} on {len(lines):,} lines", "Tool", "BPB", *COSTS, _SPEED_UP)
    # A folder, so that neither side waits for the network.
    model = bench.model
    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["*.json", "*.safetensors"])
    job: dict[str, Any] = {"model": Path(model).resolve(), "corpus": corpus, "length": 2048, "stride": 512}
    ours = measure("model_ours.bpb", whole_process=False, **job)
    row("tokext", f"{ours.result:.6f}", ours, "")
    peer = measure("model_peers.bpb", whole_process=False, **job)
    row("a window at a time", f"{peer.result:.6f}", peer, ratio(peer.wall_sec, ours.wall_sec))
    if not math.isclose(ours.result, peer.result, rel_tol=_BPB_TOLERANCE):
        raise BenchmarkError(f"the BPB differs: {ours.result}, against the loop's {peer.result}")


def scale(bench: Bench) -> None:
    language = _SCALED_LANGUAGE
    small, large = bench.train(language), bench.scratch / "larger.jsonl.gz"
    *distinct, exponent = write_larger(small, large, copies=10)
    title = f"Ten times the {language} corpus, on tekken (Heaps' exponent {exponent:.2f})"
    table(title, "Stage", "Corpus", "Distinct words", *COSTS, "Wall growth", "Memory growth")
    stages: dict[str, Callable[[Path], Measurement]] = {
        "`extend`": lambda corpus: bench.extend(language, corpus=corpus),
        "`evaluate`": bench.evaluate,
    }
    for stage, run in stages.items():
        before = run(small)
        row(stage, "1×", f"{distinct[0]:,}", before, "", "")
        after = run(large)
        growth = ratio(after.wall_sec, before.wall_sec), ratio(after.peak_gb, before.peak_gb)
        row(stage, "10×", f"{distinct[1]:,}", after, *growth)


def startup(bench: Bench) -> None:
    table("Start-up", "Command", f"Wall s, median of {_STARTS}")
    for command, exit_code in (("--help", 0), ("extend extension_sise=1", 2)):
        times = [run_python("tokext", *command.split(), exit_code=exit_code).wall_sec for _ in range(_STARTS)]
        row(f"`tokext {command}`", f"{statistics.median(times):.2f}")


def train(bench: Bench) -> None:
    from benchmarks import training  # imports torch

    training.train(bench)


def gpu(bench: Bench) -> None:
    folders = bench.corpora, bench.tokenizers, "--scratch", bench.scratch
    print(run_python("benchmarks.gpu", *map(str, folders)).stdout, end="", flush=True)


_LARGE = (gigabytes.large_extend, gigabytes.large_evaluate, gigabytes.tokenize)
_OTHERS = (extend, multiword, evaluate, surgery, bpb, train, scale, startup, gpu)
SECTIONS = {each.__name__: each for each in (*_LARGE, *_OTHERS)}


@cache
def _tokens(folder: Path, corpus: Path) -> int:
    """From the saved file and by the tokenizers library alone, whichever tool wrote it."""
    texts = list(read_texts(corpus))
    return sum(
        map(len, Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch_fast(texts, add_special_tokens=False))
    )

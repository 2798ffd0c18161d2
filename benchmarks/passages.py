"""Bits per byte on a sample of passages. Each is scored alone and in one window, so all models get equal context."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.texts import read_texts
from tokext.artifacts import Documents, ModelRef
from tokext.config.eval_init import ScoringOptions
from tokext.corpus.passages import sample_passages
from tokext.stages.eval_init import score_model

LONG_BYTES = 4096
_RESAMPLES, _FEWEST_TO_RESAMPLE = 2000, 10

Texts = dict[str, list[str]]
Scores = dict[str, NDArray[np.float64]]
"""By the text's name, each sampled passage's bits and bytes, of shape (passages, 2)."""


def add_arguments(parser: argparse.ArgumentParser, scored: list[int]) -> None:
    """The arguments of a benchmark that compares checkpoints of one base."""
    parser.add_argument("corpora", type=Path, help="holds hindi/ and english/")
    parser.add_argument("work", type=Path, help="where the checkpoints are kept")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="the base: a Hub id or a folder")
    parser.add_argument("--also", nargs="+", type=Path, default=[], metavar="DIR", help="further checkpoints")
    counts = f"how many passages of {LONG_BYTES:,} bytes to score, of Hindi Wikipedia, Hindi news and English news"
    parser.add_argument("--scored", nargs=3, type=int, default=scored, metavar="N", help=counts)


def sample_texts(corpora: Path, counts: list[int]) -> Texts:
    """A seeded sample of each text's long passages. The news files' sentences are in order, and are joined."""
    documents = {
        "Hindi Wikipedia": list(read_texts(corpora / "hindi/heldout.jsonl.gz")),
        "Hindi news": [" ".join(read_texts(corpora / "hindi/news.txt"))],
        "English news": [" ".join(read_texts(corpora / "english/news.txt"))],
    }
    wanted = zip(documents.items(), counts, strict=True)
    texts = {name: sample_passages(each, count, LONG_BYTES, seed=0) for (name, each), count in wanted}
    for name, passages in texts.items():
        print(f"{name}: {len(passages)} passages, {len(''.join(passages).encode()):,} bytes.")
    return texts


def score(model: str | Path, texts: Texts, passage_bytes: int) -> Scores:
    """The model's scores in float32, with the texts cut further to `passage_bytes`."""
    options = ScoringOptions(passage_bytes=passage_bytes, max_length=LONG_BYTES, dtype="float32")
    named = {text: Documents(list(passages), {}) for text, passages in texts.items()}
    scores = score_model(ModelRef(str(model)), "model", named, options)
    return {text: np.array([own.bits, own.num_bytes]).T for text, own in scores.items()}


def bpb(scores: NDArray[np.float64]) -> float:
    return float(scores[:, 0].sum() / scores[:, 1].sum())


def against(scores: NDArray[np.float64], base: NDArray[np.float64]) -> str:
    """The BPB and its ratio to the base's, with the ratio's 95% interval by a paired bootstrap over the passages."""
    figures = f"{bpb(scores):.3f}, {bpb(scores) / bpb(base):.3f}×"
    if len(base) < _FEWEST_TO_RESAMPLE:
        return figures
    drawn = np.random.default_rng(0).integers(len(base), size=(_RESAMPLES, len(base)))
    low, high = np.quantile(scores[drawn, 0].sum(1) / base[drawn, 0].sum(1), [0.025, 0.975])
    return f"{figures} ({low:.3f} to {high:.3f})"

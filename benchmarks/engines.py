"""Bits per byte of each engine's rows before any pretraining: `python -m benchmarks.engines CORPORA WORK`.

Every model scores the same text twice, in short and in long passages. What is already in WORK is kept, so a run that
was stopped goes on where it was. Use a new folder for another model, budget or version of tokext.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import row, table
from benchmarks.passages import LONG_BYTES, Scores, Texts, add_arguments, against, bpb, sample_texts, score
from tokext import ExtendConfig, InitEmbeddingsConfig, extend, init_embeddings
from tokext.config.eval_init import PASSAGE_BYTES

BASE = "base"
ENGINES: dict[str, dict[str, Any]] = {
    "subword": {"method": "subword"},
    "calibrated": {"method": "calibrated"},
    "calibrated-untied": {"method": "calibrated", "untie": True},
}


def main(arguments: list[str] | None = None) -> None:
    """Build the checkpoints that WORK lacks, score them, and print a table for each length of passage."""
    options = _parse(arguments)
    texts = sample_texts(options.corpora, options.scored)
    models = {BASE: options.model, **{name: _checkpoint(name, options) for name in options.engines}}
    models |= {folder.name: folder for folder in options.also}
    for size in options.passage_bytes:
        scores = {name: _scores(name, model, texts, size, options.work) for name, model in models.items()}
        table(f"Bits per byte, in passages of at most {size:,} bytes", "Text", *models)
        for text in texts:
            base, *others = (each[text] for each in scores.values())
            row(text, f"{bpb(base):.3f}", *(against(each, base) for each in others))


def _checkpoint(name: str, options: argparse.Namespace) -> Path:
    hindi, english = ({"path": options.corpora / each / "train.jsonl.gz"} for each in ("hindi", "english"))
    tokenizer, folder = Path(options.work, "tokenizer", "add"), Path(options.work, name)
    if not tokenizer.exists():
        keys = {"model_id": options.model, "language": "hindi", "corpus": hindi, "extension_size": options.new_tokens}
        extend(ExtendConfig.parse({**keys, "output_dir": tokenizer.parent}))
    if not folder.exists():
        keys = {"base_model": options.model, "extended_tokenizer": tokenizer, "output_dir": folder, **ENGINES[name]}
        fit = {"corpus": hindi, "retention_corpus": english, "device": "cpu"}  # a GPU's default budget is larger
        started = time.process_time()
        init_embeddings(InitEmbeddingsConfig.parse({**keys, "calibrated": fit}))
        print(f"{name} took {time.process_time() - started:.0f} CPU seconds.")
    return folder


def _scores(name: str, model: str | Path, texts: Texts, size: int, work: Path) -> Scores:
    counts = "-".join(str(len(passages)) for passages in texts.values())
    if not (path := work / "scores" / f"{name}-{size}-{counts}.json").exists():
        sums = {text: each.tolist() for text, each in score(model, texts, size).items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(sums))
    return {text: np.array(sums) for text, sums in json.loads(path.read_text()).items()}


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    add_arguments(parser, scored=[40, 6, 2])
    parser.add_argument("--new-tokens", type=int, default=4000, metavar="N")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--passage-bytes", nargs="+", type=int, default=[PASSAGE_BYTES, LONG_BYTES], metavar="N")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    main()

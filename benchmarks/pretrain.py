"""What `tokext train` gains and forgets: `python -m benchmarks.pretrain CORPORA WORK [key=value ...]`.

It extends a base for Hindi, trains it with the given keys of `train`, and scores the result with a plain transformers
loop. Of the scored texts, only Hindi Wikipedia is of a kind that the run is given. WORK keeps what has been done.
"""

import argparse
import json
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from benchmarks import chats
from benchmarks.measure import row, table
from benchmarks.passages import Texts
from benchmarks.texts import read_texts
from tokext.artifacts import ModelRef
from tokext.config.reader import apply_overrides
from tokext.corpus.passages import sample_passages
from tokext.stages.train.models import Subject
from tokext.stages.train.run import TrainingRun
from tokext.stages.train.stage import cached_replay
from tokext.storage.digests import json_digest

# How many lines of each language's news are scored, each alone.
_NEWS_LINES = {"hindi": 80, "english": 200, "ukrainian": 50, "vietnamese": 30, "thai": 12, "malayalam": 8}
_WIKIPEDIA_PASSAGES, _WIKIPEDIA_BYTES = 25, 3072
_CODE_PASSAGES, _CODE_BYTES = 20, 1200


def main(arguments: list[str] | None = None) -> None:
    """Train one model, and print its bits per byte against the base's."""
    options = _parse(arguments)
    texts = scored_texts(options.corpora, options.scale)
    trained = _trained(options)
    base, result = (_kept(options.work, plain_bpb, model, texts) for model in (options.model, trained))
    table(
        f"{'The control' if options.control else 'Trained'}: {' '.join(options.keys)}",
        "Text",
        "kB",
        "Base",
        "Trained ÷ base",
    )
    for name, passages in texts.items():
        row(
            name,
            f"{len(''.join(passages).encode()) / 1000:.0f}",
            f"{base[name]:.3f}",
            f"{result[name] / base[name]:.3f}",
        )
    if options.chats:
        answered = _kept(options.work, chats.answers, options.model, chats.QUESTIONS)
        figures = [_kept(options.work, chats.figures, model, answered) for model in (options.model, trained)]
        table(f"On the base's answers to {len(answered)} questions", "Figure", "Base", "Trained")
        for name in figures[0]:
            row(name, *(f"{each[name]:.4g}" for each in figures))


def scored_texts(corpora: Path, scale: float) -> Texts:
    """Seeded samples of held-out Wikipedia and of Python's own source, and evenly spaced lines of news."""

    def scaled(count: int) -> int:
        return math.ceil(count * scale)

    articles = read_texts(corpora / "hindi/heldout.jsonl.gz")
    texts = {"Hindi Wikipedia": sample_passages(articles, scaled(_WIKIPEDIA_PASSAGES), _WIKIPEDIA_BYTES, seed=0)}
    for language, count in _NEWS_LINES.items():
        if (corpora / language).is_dir():
            lines = list(read_texts(corpora / language / "news.txt"))
            texts[f"{language.capitalize()} news"] = lines[:: max(len(lines) // count, 1)][: scaled(count)]
    sources = [
        Path(argparse.__file__).with_stem(name).read_text("utf-8") for name in ("argparse", "tarfile", "difflib")
    ]
    return texts | {"Python source": sample_passages(sources, scaled(_CODE_PASSAGES), _CODE_BYTES, seed=0)}


@torch.no_grad()
def plain_bpb(folder: str, texts: Texts) -> dict[str, float]:
    """Each text's bits per byte, with one forward pass for each passage, and nothing of tokext's."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    bpb = {}
    for name, passages in texts.items():
        nats = 0.0
        for passage in passages:
            ids = [tokenizer.bos_token_id, *tokenizer.encode(passage, add_special_tokens=False)]
            inputs = torch.tensor([ids], device=model.device)
            nats += model(inputs, labels=inputs, use_cache=False).loss.item() * (len(ids) - 1)
        bpb[name] = nats / math.log(2) / len("".join(passages).encode())
    return bpb


def _trained(options: argparse.Namespace) -> str:
    """The folder of the trained model, which is built unless WORK has it."""
    corpus = {"path": options.corpora / "hindi/train.jsonl.gz"}
    folder = options.work / json_digest([options.model, options.new_tokens, options.engine])[:8]
    checkpoint, tokens = folder / "checkpoint", folder / "tokens"
    if not (tokens / "tokens.json").exists():
        keys = {"model_id": options.model, "language": "hindi", "corpus": corpus, "output_dir": folder}
        keys |= {"extension_size": options.new_tokens, "target_script_only": True}
        extended = tokext.extend(tokext.ExtendConfig.parse(keys)).path
        keys = {"base_model": options.model, "extended_tokenizer": extended, "output_dir": checkpoint}
        engine = {"calibrated": {"corpus": corpus}} if options.engine == "calibrated" else {}
        tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {"method": options.engine, **engine}))
        tokext.tokenize(tokext.TokenizeConfig.parse({"tokenizer": checkpoint, "corpus": corpus, "output_dir": tokens}))
    output = folder / f"trained-{json_digest([options.control, options.keys])[:8]}"
    keys = {"model": checkpoint, "token_files": [tokens], "output_dir": output}
    config = tokext.TrainConfig.parse(apply_overrides(keys, options.keys))
    if not output.exists():
        (_train_control if options.control else _train)(config, options.model)
    print(f"The model is {output}.")
    return str(output)


def _train(config: "tokext.TrainConfig", _: str) -> None:
    tokext.train(config)


def _train_control(config: "tokext.TrainConfig", base: str) -> None:
    """As the pipeline's `train.control` does."""
    run = TrainingRun(Subject(ModelRef(config.model), ModelRef(base)), config, f"{config.output_dir}.work")
    with run.work.led():
        run.lead(
            config.token_files, lambda request: cached_replay(config, run.subject, request), {}, Path(config.output_dir)
        )
    run.work.remove()


def _kept(work: Path, measure: Callable[[str, Any], Any], model: str, inputs: Sequence[Any] | Texts) -> Any:
    """`measure(model, inputs)`, which is worked out once."""
    file = work / f"{measure.__name__}-{json_digest([model, inputs])[:8]}.json"
    if not file.exists():
        file.write_text(json.dumps(measure(model, inputs)))
    return json.loads(file.read_text())


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrain", description=__doc__)
    parser.add_argument("corpora", type=Path, help="holds a folder per language")
    parser.add_argument("work", type=Path, help="where the checkpoints and their scores are kept")
    parser.add_argument("keys", nargs="*", metavar="key=value", help="keys of `tokext train`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="the base: a Hub id or a folder")
    parser.add_argument("--new-tokens", type=int, default=2000, metavar="N")
    parser.add_argument("--engine", default="subword", choices=("baseline", "subword", "calibrated"))
    parser.add_argument("--control", action="store_true", help="train the unextended base on the same text")
    parser.add_argument("--chats", action="store_true", help="also check an instruct model's answers")
    parser.add_argument("--scale", type=float, default=1, help="score this share of the usual text")
    options = parser.parse_intermixed_args(arguments)
    options.corpora, options.work = options.corpora.resolve(), options.work.resolve()
    return options


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tokext").setLevel(logging.INFO)
    main()

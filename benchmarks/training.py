"""`train` on all layers and with no replay, beside the plain Trainer."""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.bench import Bench
from benchmarks.measure import COSTS, command, measure, ratio, row, table

_SMALL_BODY = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4, "num_attention_heads": 4}
_STEPS, _BATCH_SIZE = 4, 4


def train(bench: Bench) -> None:
    table("`train`", "Model", "Tool", *COSTS, "Tokens a second", "Speed ÷ the Trainer's", "Peak ÷ the Trainer's")
    small = _write_small_model(bench.tokenizers / "tekken", bench.scratch / "small-body")
    for label, base, new_tokens, length in (
        (bench.model, bench.model, 2000, 256),
        ("A small body", small, 30_000, 512),
    ):
        folder, corpus = bench.scratch / "training", bench.train("hindi")
        model, tokens = folder / "checkpoint", folder / "tokens"
        bench.run("extend", corpus, model_id=base, language="hindi", extension_size=new_tokens, output_dir=folder)
        summary = command(
            "init_embeddings", base_model=base, extended_tokenizer=folder / "add", output_dir=model
        ).result
        bench.run("tokenize", corpus, tokenizer=model, output_dir=tokens)
        shared: dict[str, Any] = {"model": model, "token_files": tokens, "batch_size": _BATCH_SIZE}
        peer = measure("train_peer.train", **shared, output=folder / "peer", steps=_STEPS, length=length)
        keys = {"tokens": _STEPS * _BATCH_SIZE * length, "sequence_length": length, "layers": "all", "replay__share": 0}
        ours = command("train", **shared, **keys, output_dir=folder / "ours")
        label, speed = f"{label}, {summary['vocab_size']:,} ids", ours.result["tokens_per_second"]
        row(label, "Trainer", peer, f"{peer.result:,.0f}", "", "")
        row(label, "tokext", ours, f"{speed:,.0f}", ratio(speed, peer.result), ratio(ours.peak_gb, peer.peak_gb))
        shutil.rmtree(folder)


def _write_small_model(tokenizer_folder: Path, folder: Path) -> str:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), tie_word_embeddings=True, **_SMALL_BODY)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)

"""`calibrated` on a GPU, with random weights of real shapes: `python -m benchmarks.gpu CORPORA TOKENIZERS`.

The memory plans need no GPU. Where there is one, the fit is also timed, and its peak is set beside its plan.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import row, table
from tokext import ExtendConfig, InitEmbeddingsConfig, extend, init_embeddings
from tokext.artifacts import ModelRef
from tokext.inference.footprint import gib
from tokext.stages.init_embeddings.calibrated import engine, memory

_NANO_LAYERS = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
_NEW_TOKENS = 30_000
# What torch finds free on an idle H100 of 80 GB.
H100_FREE = int(78.5 * 2**30)


def nano(layers: int) -> Any:
    """The config of Nemotron 3 Nano's first `layers`."""
    kinds = {"M": "mamba", "E": "moe", "*": "attention"}
    mamba = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8, "chunk_size": 128}
    experts = {"n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856}
    sizes = {"hidden_size": 2688, "num_key_value_heads": 2, "moe_shared_expert_intermediate_size": 3712}
    blocks = {"layers_block_type": [kinds[each] for each in _NANO_LAYERS[:layers]]}
    return AutoConfig.for_model("nemotron_h", **blocks, **mamba, **experts, **sizes)


def llama() -> Any:
    """The config of Llama 3 8B."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_key_value_heads": 8}
    return AutoConfig.for_model("llama", vocab_size=128256, bos_token_id=128000, eos_token_id=128001, **sizes)


SHAPES = {"quarter-nano": (nano(13), "tekken"), "llama3-8b": (llama(), "llama3"), "nano": (nano(52), "tekken")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("corpora", type=Path, help="holds hindi/ and english/")
    parser.add_argument("tokenizers", type=Path, help="holds tekken/ and llama3/")
    parser.add_argument("--time", nargs="*", choices=SHAPES, default=["quarter-nano", "llama3-8b"], help="the shapes")
    parser.add_argument("--steps", type=int, default=100, help="how many of the default budget's steps to time")
    parser.add_argument("--scratch", metavar="DIR", help="with room for twice a shape's weights")
    options = parser.parse_args()
    logging.basicConfig(format="%(relativeCreated)8d ms %(message)s")
    logging.getLogger(engine.__package__).setLevel(logging.INFO)
    columns = "Weights", "The fit", "Activations", "Step tokens", "Planned peak", "With headroom"
    table(f"`calibrated`: plans for {gib(H100_FREE)} of GPU memory", "Shape", *columns)
    for name, (config, _) in SHAPES.items():
        row(name, *_plan(config))
    if not torch.cuda.is_available():
        print("\ntorch finds no CUDA device, so the fit was not timed.")
        return
    table(torch.cuda.get_device_name(), "Shape", "Tokens/s", "Stage s", "Planned", "Peak", "Held by the allocator")
    for name in options.time:
        config, tokenizer = SHAPES[name]
        with tempfile.TemporaryDirectory(prefix="tokext-benchmark-", dir=options.scratch) as scratch:
            base = Path(scratch, "base")
            with torch.device("cuda"):
                model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            model.save_pretrained(base, max_shard_size="5GB")
            del model
            AutoTokenizer.from_pretrained(options.tokenizers / tokenizer).save_pretrained(base)
            row(name, *time_fit(base, options.corpora, _NEW_TOKENS, options.steps))


def _plan(config: Any) -> list[str]:
    size = memory.FitSize(config.vocab_size, _NEW_TOKENS, config.hidden_size, False, 256, 2048)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        plan = memory.plan_memory(ModelRef(folder), "bfloat16", size, [H100_FREE])
    activations = gib(plan.activations) + ", recomputed" * plan.recompute
    totals = plan.peak, plan.weights + plan.room
    return [gib(plan.weights), gib(plan.fit), activations, f"{plan.step_tokens:,}", *map(gib, totals)]


def time_fit(base: Path, corpora: Path, new_tokens: int, steps: int) -> list[str]:
    """The cells of a row: the first `steps` of a fit on the first GPU. The outputs go beside `base`."""
    hindi, english = ({"path": corpora / name / "train.jsonl.gz"} for name in ("hindi", "english"))
    keys = {"model_id": base, "language": "hindi", "corpus": hindi, "extension_size": new_tokens}
    extended = extend(ExtendConfig.parse({**keys, "output_dir": base.with_name("tokenizer")})).path
    keys = {"base_model": base, "extended_tokenizer": extended, "output_dir": base.with_name("out")}
    fit = {"corpus": hindi, "retention_corpus": english, "device": "cuda:0"}
    seen: dict[str, Any] = {}
    place, learn = memory.place_fit, engine.RowFit.learn

    def noting_plan(*arguments: Any) -> Any:
        seen["plan"], placement = place(*arguments)
        return seen["plan"], placement

    def timed(fit: Any) -> Any:
        fit._steps = min(fit._steps, steps)
        started = time.perf_counter()
        rows = learn(fit)  # they come back on the CPU, so the GPU has finished
        seen["rate"] = fit.tokens_run / (time.perf_counter() - started)
        return rows

    engine.choose_placement("cuda").release()
    torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    with patch.object(engine, "place_fit", noting_plan), patch.object(engine.RowFit, "learn", timed):
        init_embeddings(InitEmbeddingsConfig.parse({**keys, "method": "calibrated", "calibrated": fit}))
    sizes = seen["plan"].peak, torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    return [f"{seen['rate']:,.0f}", f"{time.perf_counter() - started:.0f}", *map(gib, sizes)]


if __name__ == "__main__":
    main()

"""A synthetic Llama checkpoint, written without holding it in memory."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

Shapes = dict[str, tuple[int, ...]]

_HEAD_DIM = 128
_BFLOAT16_BYTES = 2
_NOISE_VALUES = 1 << 23


def write_checkpoint(folder: Path, tokenizer: Path, layers: int, shards: int, width: int = 2688) -> None:
    """Untied, in bfloat16. The default width is Nemotron 3 Nano's."""
    shutil.copytree(tokenizer, folder)
    rows = Tokenizer.from_file(str(tokenizer / "tokenizer.json")).get_vocab_size()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": rows,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // _HEAD_DIM,
        "num_key_value_heads": 1,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = _shapes(rows, width, layers)
    files: dict[str, Shapes] = {}
    for index, (name, shape) in enumerate(shapes.items()):
        suffix = f"-{index * shards // len(shapes) + 1:05d}-of-{shards:05d}" if shards > 1 else ""
        files.setdefault(f"model{suffix}.safetensors", {})[name] = shape
    for file, part in files.items():
        _write_file(folder / file, part)
    if shards > 1:
        weight_map = {name: file for file, part in files.items() for name in part}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def _shapes(rows: int, width: int, layers: int) -> Shapes:
    layer: Shapes = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (_HEAD_DIM, width),
        "self_attn.v_proj": (_HEAD_DIM, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (3 * width, width),
        "mlp.up_proj": (3 * width, width),
        "mlp.down_proj": (width, 3 * width),
    }
    return {
        "model.embed_tokens.weight": (rows, width),
        **{f"model.layers.{index}.{name}.weight": shape for index in range(layers) for name, shape in layer.items()},
        "model.norm.weight": (width,),
        "lm_head.weight": (rows, width),
    }


def _write_file(path: Path, shapes: Shapes) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * _BFLOAT16_BYTES
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    values = np.random.default_rng(0).normal(0, 0.02, _NOISE_VALUES).astype(np.float32)
    noise = (values.view(np.uint32) >> 16).astype("<u2").tobytes()  # bfloat16 is the upper half of float32
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for start in range(0, end, len(noise)):
            file.write(noise[: end - start])

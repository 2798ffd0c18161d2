"""Seeded miniature models of real architectures, each saved with a tokenizer beside it."""

import json
import shutil
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoTokenizer,
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
}
_PLAIN = {key: value for key, value in _DECODER.items() if key not in ("num_key_value_heads", "head_dim")}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

ARCHITECTURES = {
    "llama": _DECODER,
    "mistral": _DECODER,
    "qwen2": _DECODER,
    # It scales its embedding and its logits.
    "granite": _DECODER,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "gpt_neox": _PLAIN,
    # Its head has a bias.
    "phi": _PLAIN,
    # Its sizes and most of its ids are in a nested `text_config`.
    "gemma3": _DECODER,
    "gemma3_text": _DECODER,
    "gpt_oss": {**_DECODER, "intermediate_size": 32, "num_local_experts": 2, "num_experts_per_tok": 1},
    "deepseek_v3": {
        **_PLAIN,
        **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "moe_intermediate_size"), 16),
        **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8),
        **dict.fromkeys(("n_group", "topk_group", "num_experts_per_tok", "first_k_dense_replace"), 1),
        "num_key_value_heads": 4,
        "n_routed_experts": 2,
    },
    # It has a second input table, with a size key of its own.
    "gemma4_text": {**_DECODER, "global_head_dim": 8, "hidden_size_per_layer_input": 4},
    "nemotron_h": {
        **{key: value for key, value in _DECODER.items() if key != "num_hidden_layers"},
        "layers_block_type": ["mamba", "moe", "attention"],
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "ssm_state_size": 4,
        "n_groups": 1,
        "chunk_size": 16,
        "n_routed_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 16,
        "moe_shared_expert_intermediate_size": 16,
    },
    # Llama under a model type that only the code in its folder defines.
    "remote_code": _DECODER,
}

_REMOTE_CODE = """from transformers import LlamaConfig, LlamaForCausalLM


class TinyConfig(LlamaConfig):
    model_type = "tiny_remote"


class TinyForCausalLM(LlamaForCausalLM):
    config_class = TinyConfig
"""


def write_model(
    folder,
    tokenizer_folder,
    architecture="llama",
    tied=False,
    *,
    spare_rows=0,
    dtype=torch.float32,
    max_shard_size="1GB",
    seed=0,
    **settings,
):
    """`spare_rows` is how many more rows than tokens the model has. `settings` go into its (text) config."""
    folder = Path(folder)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    rows = len(tokenizer) + spare_rows
    ids = {key: getattr(tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    if architecture == "gemma4_text":
        settings = {"vocab_size_per_layer_input": rows, **settings}
    settings = {**ARCHITECTURES[architecture], "vocab_size": rows, "tie_word_embeddings": tied, **ids, **settings}
    if architecture == "gemma3":
        settings = {
            "text_config": settings,
            "vision_config": {**_VISION, "image_size": 8, "patch_size": 4},
            "mm_tokens_per_image": 4,
            "tie_word_embeddings": tied,
            **dict.fromkeys(("boi_token_index", "eoi_token_index", "image_token_index"), tokenizer.unk_token_id),
        }
    config = AutoConfig.for_model("llama" if architecture == "remote_code" else architecture, **settings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        if (bias := model.get_output_embeddings().bias) is not None:
            torch.nn.init.normal_(bias)  # zeros would hide a row in the wrong place
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    _copy_tokenizer(tokenizer, Path(tokenizer_folder), folder)
    if architecture == "qwen2" and tokenizer.pad_token is None:
        # Qwen2Tokenizer would add a pad token of its own, for which the model has no row.
        edit_json(folder / "tokenizer_config.json", pad_token=tokenizer.eos_token)
    if architecture == "remote_code":
        (folder / "modeling_tiny.py").write_text(_REMOTE_CODE)
        auto_map = {"AutoConfig": "modeling_tiny.TinyConfig", "AutoModelForCausalLM": "modeling_tiny.TinyForCausalLM"}
        edit_json(
            folder / "config.json", model_type="tiny_remote", architectures=["TinyForCausalLM"], auto_map=auto_map
        )
    return folder


_PATCHES = {**_VISION, "image_size": 8, "patch_size": 4}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
VISION_LANGUAGE = {
    "mistral3": ({"model_type": "mistral"}, {**_PATCHES, "model_type": "pixtral", "head_dim": 8}),
    "llava": ({"model_type": "llama"}, {**_PATCHES, "model_type": "clip_vision_model"}),
    "qwen2_5_vl": (_MROPE, _QWEN_VISION),
    "qwen3_vl": (_MROPE, {**_QWEN_VISION, "deepstack_visual_indexes": [0], "num_position_embeddings": 4}),
    "gemma3": ({}, _PATCHES),
    "llama4": (
        {"intermediate_size_mlp": 48, "num_local_experts": 2},
        {**_PATCHES, **dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 16)},
    ),
    "paligemma": ({"model_type": "gemma"}, {**_PATCHES, "model_type": "siglip_vision_model"}),
}


def write_vision_language_model(folder, tokenizer_folder, architecture):
    """Each id that marks an image or a video is that of the unknown token."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    text, vision = VISION_LANGUAGE[architecture]
    ids = {key: getattr(tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    text = {**_DECODER, **text, **ids, "vocab_size": len(tokenizer)}
    config = AutoConfig.for_model(architecture, text_config=text, vision_config=dict(vision))
    for key in config.to_dict():
        if key.endswith(("_token_id", "_token_index")):
            setattr(config, key, ids.get(key, tokenizer.unk_token_id))
        if key == "vocab_size":
            config.vocab_size = len(tokenizer)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    _copy_tokenizer(tokenizer, Path(tokenizer_folder), folder)
    return folder


def write_encoder(folder, tokenizer_folder, seed=0):
    """A masked language model, which has no pooler. Large weights keep the texts' states apart."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder, pad_token="</s>")
    config = AutoConfig.for_model("bert", vocab_size=len(tokenizer), initializer_range=0.3, **_PLAIN)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def edit_json(path, drop=(), **changes):
    data = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps({**data, **changes}, indent=2))


def _copy_tokenizer(tokenizer, source, folder):
    if not source.is_dir():
        tokenizer.save_pretrained(folder)
        return
    for path in source.iterdir():
        if path.is_file() and not (folder / path.name).exists():
            shutil.copyfile(path, folder / path.name)

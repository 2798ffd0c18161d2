"""Checkpoints of five kinds of base, made by every method, for other programs to read."""

import json
import shutil
from pathlib import Path

from tokenizers import Tokenizer
from transformers import AutoTokenizer, Qwen2Tokenizer

import tokext
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import CHAT_TEMPLATE, write_tokenizer

SAMPLES = Path(tokext.__file__).parent / "samples"
ARCHITECTURES = {"tekken": "mistral", "llama3": "llama", "qwen2": "qwen2", "smollm2": "llama", "mistral7b": "mistral"}
# `pretokenizer=auto` repairs llama3, qwen2 and smollm2. `expand` has no merges to make multiword tokens with.
OPTIONS = {
    "add": {"method": "add"},
    "replace": {"method": "replace"},
    "expand": {"method": "expand"},
    "add-multiword": {"method": "add", "multiword_fraction": 0.2},
    "replace-multiword": {"method": "replace", "multiword_fraction": 0.2},
    "add-keep": {"method": "add", "pretokenizer": "keep"},
}


def write_miniature(folder, kind, filler=0):
    """A tokenizer with the class, layout and config keys of `kind`. `filler` adds that many unreachable entries."""
    style = {"tekken": "specials_first", "smollm2": "gpt2", "mistral7b": "metaspace"}.get(kind, "specials_last")
    write_tokenizer(folder, style)
    file, config = folder / "tokenizer.json", folder / "tokenizer_config.json"
    spec = json.loads(file.read_text())
    if kind == "qwen2":
        merges = [tuple(merge) for merge in spec["model"]["merges"]]
        tokenizer = Qwen2Tokenizer(spec["model"]["vocab"], merges, extra_special_tokens=["<|im_start|>", "<|im_end|>"])
        tokenizer.chat_template = CHAT_TEMPLATE
        tokenizer.save_pretrained(folder)
        return folder
    if kind == "smollm2":
        digits = {"type": "Digits", "individual_digits": True}
        spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [digits, spec["pre_tokenizer"]]}
        edit_json(config, tokenizer_class="GPT2Tokenizer", additional_special_tokens=["<unk>", "<s>", "</s>"])
    if kind == "mistral7b":
        edit_json(config, tokenizer_class="LlamaTokenizer", add_prefix_space=None, additional_special_tokens=["<s>"])
    vocab = spec["model"]["vocab"]
    vocab |= {f"filler{number}": len(vocab) + number for number in range(filler)}
    file.write_text(json.dumps(spec))
    return folder


def write_base(folder, tokenizer_folder, architecture):
    """A miniature model beside the tokenizer's own files."""
    if not Path(tokenizer_folder).is_dir():
        from huggingface_hub import snapshot_download

        files = snapshot_download(tokenizer_folder, allow_patterns=["tokenizer*", "special_tokens_map.json"])
        tokenizer_folder = shutil.copytree(files, folder.with_name("downloaded"))
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    return write_model(folder, tokenizer_folder, architecture, tied=True, **sizes)


def write_result(folder, base, corpus=SAMPLES / "hindi.txt", extension_size=100, **options):
    """The extended tokenizer's folder and the checkpoint's."""
    keys = {"language": "hindi", "corpus": {"path": corpus}, "extension_size": extension_size, **options}
    tokenizer = tokext.extend(tokext.ExtendConfig.parse({"model_id": base, "output_dir": folder, **keys})).path
    keys = {"base_model": base, "extended_tokenizer": tokenizer, "output_dir": folder / "checkpoint"}
    return tokenizer, tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).path


def identity_of(base):
    """What a result must keep of its base, as `load_and_save` reports it."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    roles = ("bos_token", "eos_token", "pad_token", "unk_token", "image_token")
    return {
        "roles": {role: tokenizer.special_tokens_map.get(role) for role in roles},
        "chat_template": tokenizer.chat_template,
    }


def as_the_file_gives(folder, texts):
    """What the tokenizers library alone makes of `texts`, as `load_and_save` reports it."""
    file = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = [encoding.ids for encoding in file.encode_batch(texts)]
    return {"ids": ids, "decoded": file.decode_batch(ids, skip_special_tokens=False), "size": file.get_vocab_size()}

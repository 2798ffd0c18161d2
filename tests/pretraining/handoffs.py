"""Hand-offs of miniature bfloat16 models, without a registry."""

import json
from pathlib import Path

import torch
from mlflow.entities.model_registry import ModelVersion

import tokext
from tests.extend.helpers import run_extend
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.registry.manifest import build_manifest

HINDI = Path(tokext.__file__).parent / "samples" / "hindi.txt"


def write_handoff(folder, architecture="llama", tied=True):
    tokenizer = write_tokenizer(folder / "tokenizer", "specials_last")
    base = write_model(folder / "base", tokenizer, architecture, tied, dtype=torch.bfloat16)
    keys = {
        "base_model": base,
        "extended_tokenizer": run_extend(base, folder).path,
        "output_dir": folder / "checkpoint",
    }
    checkpoint = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys))
    manifest = build_manifest(ModelVersion("tiny", "1", 0), checkpoint, {}, checkpoint.path)
    (folder / "handoff.json").write_text(json.dumps(manifest))
    return folder / "handoff.json"


def assert_only_new_rows_trained(result, tied):
    assert result["other_weights_changed"] == 0
    assert result["new_tokens_read"] > 0
    # A head's rows all get a gradient from the softmax; an input table's only where the token occurs.
    assert result["new_rows_changed"] == [*([] if tied else [result["new_tokens_read"]]), result["new_tokens"]]
    assert result["same_ids_after_saving"]

"""Extend a model's BPE tokenizer for a language, and resize the model to match.

The names in `__all__` are the public API. Everything else may change between releases.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokext.cli.plain import disable_telemetry

if TYPE_CHECKING:
    from tokext.artifacts import BpbReport, Checkpoint, CheckReport, ExtendedTokenizer, FertilityReport, RunReport
    from tokext.config.compare import CompareConfig
    from tokext.config.corpus import CorpusConfig
    from tokext.config.eval_init import EvalInitConfig
    from tokext.config.evaluate import EvaluateConfig
    from tokext.config.export import ExportConfig
    from tokext.config.extend import ExtendConfig
    from tokext.config.init_embeddings import InitEmbeddingsConfig
    from tokext.config.tokenize import TokenizeConfig
    from tokext.config.train import TrainConfig
    from tokext.config.verify import VerifyConfig
    from tokext.errors import TokextError
    from tokext.ops.compare import compare
    from tokext.ops.run import run
    from tokext.stages.eval_init import eval_init
    from tokext.stages.evaluate import evaluate
    from tokext.stages.export import export
    from tokext.stages.extend import extend
    from tokext.stages.init_embeddings import init_embeddings
    from tokext.stages.tokenize import tokenize
    from tokext.stages.train import train
    from tokext.stages.verify import verify
    from tokext.token_files.dataset import TokenDataset
    from tokext.token_files.manifest import TokenFiles
    from tokext.tokenizer.continued_bpe import find_rank_dead_tokens

__all__ = [
    "BpbReport",
    "CheckReport",
    "Checkpoint",
    "CompareConfig",
    "CorpusConfig",
    "EvalInitConfig",
    "EvaluateConfig",
    "ExportConfig",
    "ExtendConfig",
    "ExtendedTokenizer",
    "FertilityReport",
    "InitEmbeddingsConfig",
    "RunReport",
    "TokenDataset",
    "TokenFiles",
    "TokenizeConfig",
    "TokextError",
    "TrainConfig",
    "VerifyConfig",
    "compare",
    "eval_init",
    "evaluate",
    "export",
    "extend",
    "find_rank_dead_tokens",
    "init_embeddings",
    "run",
    "tokenize",
    "train",
    "verify",
]

# Imported on first use, so that `tokext --help` doesn't wait for torch.
_MODULES = {
    "BpbReport": "artifacts",
    "CheckReport": "artifacts",
    "Checkpoint": "artifacts",
    "ExtendedTokenizer": "artifacts",
    "FertilityReport": "artifacts",
    "RunReport": "artifacts",
    "CompareConfig": "config.compare",
    "CorpusConfig": "config.corpus",
    "EvalInitConfig": "config.eval_init",
    "EvaluateConfig": "config.evaluate",
    "ExportConfig": "config.export",
    "ExtendConfig": "config.extend",
    "InitEmbeddingsConfig": "config.init_embeddings",
    "TokenDataset": "token_files.dataset",
    "TokenFiles": "token_files.manifest",
    "TokenizeConfig": "config.tokenize",
    "TokextError": "errors",
    "TrainConfig": "config.train",
    "VerifyConfig": "config.verify",
    "compare": "ops.compare",
    "eval_init": "stages.eval_init",
    "evaluate": "stages.evaluate",
    "export": "stages.export",
    "extend": "stages.extend",
    "find_rank_dead_tokens": "tokenizer.continued_bpe",
    "init_embeddings": "stages.init_embeddings",
    "run": "ops.run",
    "tokenize": "stages.tokenize",
    "train": "stages.train",
    "verify": "stages.verify",
}


class _CheckoutFinder:
    """Finds the three ZenML packages in a checkout, where they lie beside this one. A wheel holds them inside it."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_beside = name in ("tokext.materializers", "tokext.pipelines", "tokext.steps")
        return PathFinder.find_spec(name, [str(Path(__file__).parents[1])]) if is_beside else None


sys.meta_path.append(_CheckoutFinder)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tokext' has no attribute {name!r}")
    disable_telemetry()  # not on import, which happens in every program that uses ZenML
    return getattr(import_module(f"tokext.{_MODULES[name]}"), name)

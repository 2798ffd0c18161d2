"""`extend` and `evaluate`."""

import sys
from importlib import import_module

from transformers import AutoTokenizer  # noqa: F401  (tokext imports it on first use)

import tokext
from benchmarks.jobs import Work
from benchmarks.texts import read_texts
from tokext.artifacts import Documents, FertilityReport, ModelRef
from tokext.tokenizer.load import load_tokenizer


def extend(base: str, corpus: str, budget: int, output: str, language: str, **keys: float) -> Work:
    """The tokenizer goes into `output/add`."""
    _import_stage("extend")
    keys_of_run = {"model_id": base, "language": language, "extension_size": budget, "output_dir": output, **keys}
    config = tokext.ExtendConfig.parse({**keys_of_run, "corpus": {"path": corpus, "samples": 0}})
    return lambda: str(tokext.extend(config).path)


def evaluate(tokenizer: str, corpus: str) -> Work:
    _import_stage("evaluate")
    config = tokext.EvaluateConfig.parse({"tokenizer": tokenizer, "corpus": {"path": corpus}})
    return lambda: _totals(tokext.evaluate(config))


def count(tokenizer: str, corpus: str) -> Work:
    _import_stage("evaluate")
    from tokext.stages.evaluate import measure_fertility

    loaded, documents = load_tokenizer(ModelRef(tokenizer)), Documents(list(read_texts(corpus)), {})
    return lambda: _totals(measure_fertility(loaded, documents, name=tokenizer, label="base"))


def warm_up(base: str, corpus: str, output: str, language: str, **keys: float) -> Work:
    """Fills Numba's cache on disk, as a user's first run does."""
    return lambda: [extend(base, corpus, 100, output, language, **keys)(), evaluate(base, corpus)()]


def _import_stage(name: str) -> None:
    import_module(f"tokext.stages.{name}")
    if "numba" in sys.modules:
        # Numba imports its implementations when the first compiled function is called.
        import_module("numba.core.registry").cpu_target.target_context.refresh()


def _totals(report: FertilityReport) -> dict[str, int]:
    return {**report.totals.model_dump(), "unique_tokens_used": report.metrics.unique_tokens_used}

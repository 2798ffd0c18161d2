"""The keys of `tokext eval_init`, and the part of them that the pipeline shares."""

import os
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from tokext.config.base import Config, LoadsModel
from tokext.config.corpus import CorpusConfig
from tokext.config.device import Device
from tokext.errors import TokextError

ALL = -1
PASSAGE_BYTES = 1024
"""The passages that gates and registered versions are scored on, unless `passage_bytes` is set."""

_DTYPE_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
# Each top-level data key, and its name in the corpus block.
_CORPUS_KEYS = {
    "data_file": "path",
    "hf_dataset": "hf_dataset",
    "hf_config": "hf_config",
    "hf_split": "hf_split",
    "text_field": "text_field",
    "skip_docs": "skip_docs",
}


class ScoringOptions(Config):
    """The keys that say how a model is scored, whatever the model and the text."""

    max_docs: int = Field(ALL, ge=ALL, description="Cap on documents to score; -1 or 0 is all.")
    passage_bytes: NonNegativeInt | None = Field(
        None, description="Cut documents into passages of at most this many bytes, and score each alone; 0 is off."
    )
    max_length: PositiveInt = Field(2048, description="Tokens in a window; capped by the shortest model context.")
    stride: PositiveInt = Field(512, description="Tokens by which the window advances; capped by the window.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description="Precision of the model. `auto` is bfloat16 on a GPU that has it, with no probe; else float32.",
    )
    device: Device = Field("auto", description="`auto`, `cpu`, `mps`, `cuda` (all visible GPUs) or `cuda:N`.")
    download_kernels: bool = Field(
        False, description="Let transformers download faster GPU kernels from the Hub, and run them. Never in a probe."
    )
    batch_size: PositiveInt | None = Field(
        None, description="Windows in a batch. Unset: as many as fit in 2,048 tokens, or in 16,384 on CUDA."
    )
    probe_steps: NonNegativeInt = Field(0, description="Steps of training, to score each model after; 0 is no probe.")
    probe_corpus: CorpusConfig | None = Field(
        None, description="The text that the probe trains on, less what is scored. Unset: in the pipeline, `corpus`."
    )
    probe_batch_size: PositiveInt = Field(2, description="Passages in each step of the probe.")
    probe_passage_bytes: int = Field(512, ge=4, description="The most UTF-8 bytes in a passage.")
    probe_eval_every: PositiveInt = Field(25, description="Steps between the curve's points. The last step is one too.")
    probe_backbone_lr: NonNegativeFloat = Field(1e-5, description="The probe's learning rate for the backbone.")
    probe_embedding_lr: NonNegativeFloat = Field(1e-4, description="Its learning rate for embeddings and head.")
    probe_seed: NonNegativeInt = Field(0, description="Seeds the choice and order of the passages.")

    @field_validator("dtype", mode="before")
    @classmethod
    def _expand_alias(cls, dtype: Any) -> Any:
        return _DTYPE_ALIASES.get(dtype, dtype) if isinstance(dtype, str) else dtype

    @field_validator("passage_bytes")
    @classmethod
    def _holds_a_character(cls, size: int | None) -> int | None:
        if size and size < 4:
            raise ValueError("It should be 0, or at least the 4 bytes that a character can take")
        return size

    @model_validator(mode="after")
    def _probe_has_precision(self) -> Self:
        if self.probe_steps and self.dtype not in ("auto", "float32"):
            raise TokextError(
                "invalid_value", f"{self.dtype} would round the probe's updates away", "Leave `dtype` unset."
            )
        return self

    @property
    def model_dtype(self) -> str:
        """The dtype to ask for, which may still be `auto`. A probe needs float32."""
        return "float32" if self.probe_steps else self.dtype

    @property
    def probe_corpus_in_use(self) -> CorpusConfig | None:
        """`probe_corpus`, or None if there is no probe."""
        return self.probe_corpus if self.probe_steps else None

    def probe_keys(self) -> dict[str, Any]:
        """The probe's settings in effect, apart from its corpus."""
        return {key: value for key, value in self if key.startswith("probe_") and key != "probe_corpus"}


class EvalInitConfig(ScoringOptions, LoadsModel):
    """The keys of `eval_init`: which models to score, and on what text."""

    models: list[str] = Field([], description="The checkpoints to score: folders or Hub ids.")
    base_model: str | None = Field(None, description="The model to compare them with.")
    revision: str | None = Field(
        None, description="Hub branch, tag or commit of `base_model`; without one, of each Hub id in `models`."
    )
    data_file: str | None = Field(None, description="The text to score: anything that `corpus.path` takes.")
    text_field: str | None = Field(None, description="The column that holds the text. Unset: `text`.")
    hf_dataset: str | None = Field(None, description="A Hub dataset, in place of `data_file`.")
    hf_config: str | None = Field(None, description="The dataset's configuration.")
    hf_split: str | None = Field(None, description="The dataset's split. Unset: `train`.")
    skip_docs: NonNegativeInt | None = Field(None, description="Documents to pass over first.")
    corpus: CorpusConfig | None = Field(None, description="A corpus block, in place of `data_file` or `hf_dataset`.")
    max_tokens: int = Field(ALL, ge=ALL, description="Cap on the tokens that each model scores; -1 or 0 is all.")
    allow_token_cap_comparison: bool = Field(
        False, description="Let each of several models score up to `max_tokens`, and so different text."
    )
    output_json: str | None = Field(None, description="Where to write the report.")

    @field_validator("models", mode="before")
    @classmethod
    def _as_list(cls, models: Any) -> Any:
        if isinstance(models, str):
            return [models]
        if isinstance(models, list | tuple):
            return [os.fspath(model) if isinstance(model, os.PathLike) else model for model in models]
        return models

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.models or not all(model.strip() for model in self.models):
            raise TokextError(
                "empty_models", "`models` is empty, or has a blank entry", "List checkpoints, as in `models=[a,b]`."
            )
        if self.shares_token_cap and self.max_docs <= 0:
            raise TokextError(
                "token_cap_comparison",
                "under `max_tokens`, models with different tokenizers score different text",
                "Use `max_docs`, or set `allow_token_cap_comparison=true`.",
            )
        if self.probe_steps and not self.probe_corpus:
            remedy = "Set `probe_corpus.path` or `probe_corpus.hf_dataset`."
            raise TokextError("corpus_source_unset", "the probe has no text to train on", remedy)
        self.corpus_block()
        return self

    @property
    def shares_token_cap(self) -> bool:
        """Whether several models must score the same bytes under `max_tokens`."""
        several = bool(self.base_model) or len(self.models) > 1
        return self.max_tokens > 0 and several and not self.allow_token_cap_comparison

    def corpus_block(self) -> CorpusConfig:
        """The text to score, however it was configured, with `max_docs` as its cap."""
        sources = [key for key in ("data_file", "hf_dataset", "corpus") if getattr(self, key)]
        if not sources:
            raise TokextError("corpus_source_unset", "no text is set", "Set `data_file`, `hf_dataset` or `corpus`.")
        if len(sources) > 1:
            raise TokextError("corpus_source_conflict", f"`{sources[0]}` and `{sources[1]}` are set", "Remove one.")
        # The top-level keys take the first documents, unless `skip_docs` has to pass over what `samples` selected.
        block = self.corpus.as_configured() if self.corpus else {"diversify": bool(self.skip_docs)}
        for key, name in _CORPUS_KEYS.items():
            if value := getattr(self, key):
                if block.get(name) not in (None, value):
                    raise TokextError("invalid_value", f"`{key}` and `corpus.{name}` disagree", "Set only one.")
                block[name] = value
        corpus = CorpusConfig.parse(block)
        if self.max_docs <= 0:
            return corpus
        return corpus.model_copy(update={"samples": min(self.max_docs, corpus.doc_cap(0) or self.max_docs)})

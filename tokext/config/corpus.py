"""The corpus block, which every stage shares."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from tokext.config.base import Config
from tokext.errors import TokextError

TRAINING_DOC_CAP = 1_000_000
SCORING_DOC_CAP = 10_000


class CorpusConfig(Config):
    """Where a corpus is, how to read it, and which of its documents to use."""

    path: str | None = Field(None, description="A file, folder, glob or fsspec URL; or `sample:NAME`.")
    glob: str | None = Field(None, description="Which files to read when `path` is a folder.")
    format: Literal["jsonl", "json", "parquet", "arrow", "text", "csv", "tsv"] | None = Field(
        None, description="The files' format. Unset: each file's extension says."
    )
    encoding: str | None = Field(None, description="The encoding of files with no byte-order mark. Unset: UTF-8.")
    quoting: bool = Field(True, description='In CSV and TSV, a `"` that starts a cell quotes it.')
    hf_dataset: str | None = Field(None, description="A Hub dataset, in place of `path`.")
    hf_name: str | None = Field(None, description="The dataset's configuration.")
    hf_config: str | None = Field(None, description="Another name for `hf_name`.")
    hf_split: str = Field("train", description="The dataset's split.")
    hf_data_dir: str | None = Field(None, description="A folder inside the dataset.")
    hf_data_files: str | list[str] | None = Field(None, description="Files or patterns inside the dataset.")
    hf_revision: str | None = Field(None, description="The dataset's branch, tag or commit.")
    streaming: bool = Field(True, description="Stream the dataset instead of downloading it first.")
    text_field: str = Field("text", description="The column that holds the text; dotted to go into objects and lists.")
    samples: NonNegativeInt | None = Field(
        None, description="Cap on documents; 0 is all. Unset: when training, a draw of 1,000,000; else all."
    )
    num_docs: NonNegativeInt | None = Field(None, description="Another name for `samples`.")
    skip_docs: NonNegativeInt = Field(0, description="Documents to pass over first.")
    max_doc_chars: NonNegativeInt = Field(0, description="Cut each document to this length; 0 keeps it whole.")
    min_frequency: NonNegativeInt = Field(0, description="Learn no token that occurs fewer times than this.")
    diversify: bool = Field(True, description="Spread a capped sample over the shards.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode("utf-8" if name is None else name)
        except LookupError:
            raise ValueError("It should name an encoding, such as `utf-16-le` or `cp1252`") from None
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.path and not self.hf_dataset:
            raise TokextError("corpus_source_unset", "the corpus has no source", "Set its `path` or its `hf_dataset`.")
        if self.path and self.hf_dataset:
            raise TokextError("corpus_source_conflict", "the corpus has both `path` and `hf_dataset`", "Remove one.")
        for key, alias in (("samples", "num_docs"), ("hf_name", "hf_config")):
            if len({getattr(self, key), getattr(self, alias)} - {None}) > 1:
                raise TokextError("invalid_value", f"`{key}` and its alias `{alias}` disagree", "Set only one.")
        return self

    def doc_cap(self, default: int = 0) -> int:
        """The most documents to read; 0 is all."""
        return next((cap for cap in (self.samples, self.num_docs) if cap is not None), default)


ENGLISH_SAMPLE = CorpusConfig(path="sample:english")

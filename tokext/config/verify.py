"""Keys of `tokext verify`."""

from pydantic import Field, PositiveInt

from tokext.config.base import LoadsModel
from tokext.config.corpus import ENGLISH_SAMPLE, CorpusConfig


class VerifyConfig(LoadsModel):
    """The keys of `verify`: a result, and the base to audit it against."""

    path: str = Field(min_length=1, description="The extended tokenizer or checkpoint: the command's first argument.")
    base: str = Field(min_length=1, description="What it was made from: a Hub id or a folder.")
    retention_corpus: CorpusConfig = Field(ENGLISH_SAMPLE, description="Text to compare the two tokenizers on.")
    pad_to_multiple_of: PositiveInt = Field(128, description="What the number of rows must divide by.")
    output: str | None = Field(None, description="Also write the report to this JSON file.")

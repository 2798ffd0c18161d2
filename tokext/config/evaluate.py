"""The keys of `tokext evaluate`."""

from pydantic import Field, PositiveInt

from tokext.config.base import LoadsModel
from tokext.config.corpus import CorpusConfig
from tokext.config.workers import WorkerCount

BATCH_SIZE = 1000
MAX_DISTINCT_CHUNKS = 2_000_000


class EvaluateConfig(LoadsModel):
    """The keys of `evaluate`: a tokenizer, and the text to measure it on."""

    tokenizer: str = Field(min_length=1, description="The tokenizer to measure: a folder or a Hub id.")
    label: str | None = Field(None, description="Its name in the report. Unset: the value of `tokenizer`.")
    corpus: CorpusConfig = Field(description="The text to measure on.")
    output: str | None = Field(None, description="Where to write the report, as JSON.")
    batch_size: PositiveInt = Field(BATCH_SIZE, description="Documents to take at a time.")
    max_distinct_chunks: PositiveInt = Field(
        MAX_DISTINCT_CHUNKS, description="Distinct words to hold in memory. A lower cap costs time, not accuracy."
    )
    workers: WorkerCount = None

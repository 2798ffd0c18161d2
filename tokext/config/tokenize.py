"""The keys of `tokext tokenize`, and of the pipeline's block of that name."""

from pydantic import Field, PositiveInt

from tokext.config.base import Config, LoadsModel
from tokext.config.corpus import CorpusConfig
from tokext.config.workers import WorkerCount


class TokenizeOptions(Config):
    """The keys that the stage and the pipeline share."""

    output_dir: str = Field(min_length=1, description="Where the token files go: a folder or a bucket's URL.")
    add_bos: bool = Field(False, description="Put the tokenizer's BOS token before each document.")
    add_eos: bool = Field(True, description="Put the tokenizer's EOS token after each document.")
    max_shards: PositiveInt = Field(256, description="Write no more `.bin` and `.idx` pairs than this.")
    workers: WorkerCount = None


class TokenizeConfig(LoadsModel, TokenizeOptions):
    """The keys of `tokenize`: a tokenizer, and the text to write as its ids."""

    tokenizer: str = Field(min_length=1, description="The tokenizer: a folder, a Hub id or a `models:/` URI.")
    corpus: CorpusConfig = Field(description="The text to tokenize.")


class TokenizeBlock(TokenizeOptions):
    """The pipeline's last part, which writes each target language's corpus as token files."""

    parts: PositiveInt = Field(1, description="How many steps share the shards of each language.")
    whole_corpus: bool = Field(False, description="Ignore the corpus block's `samples` and `max_doc_chars`.")

"""The keys of `tokext tokenize`, and of the pipeline's block of that name."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, TypeAdapter, field_validator, model_validator

from tokext.config.base import Config, LoadsModel
from tokext.config.corpus import CorpusConfig
from tokext.config.workers import WorkerCount
from tokext.errors import TokextError


class TokenizeOptions(Config):
    """The keys that the stage and the pipeline share."""

    output_dir: str = Field(min_length=1, description="Where the token files go: a folder or a bucket's URL.")
    add_bos: bool | Literal["auto"] = Field(
        "auto", description="Put the BOS token before each document. `auto`: if the tokenizer itself does."
    )
    add_eos: bool = Field(True, description="Put the end-of-text token after each document.")
    eos_token: str | None = Field(
        None, min_length=1, description="The token that ends a document. Unset: the base's end-of-text token."
    )
    parse_special_tokens: bool = Field(False, description="Turn text that spells a special token into that token.")
    chat_template: bool = Field(True, description="Render records that have roles with the chat template, if any.")
    max_shards: PositiveInt = Field(256, description="Write no more `.bin` and `.idx` pairs than this.")
    workers: WorkerCount = None

    @field_validator("add_bos", mode="before")
    @classmethod
    def _bool_or_auto(cls, value: object) -> object:
        return value if value == "auto" else TypeAdapter(bool).validate_python(value)

    @model_validator(mode="after")
    def _check_eos(self) -> Self:
        if self.eos_token and not self.add_eos:
            raise TokextError("invalid_value", "`eos_token` is set, and `add_eos` is false", "Remove one.")
        return self


class TokenizeConfig(LoadsModel, TokenizeOptions):
    """The keys of `tokenize`: a tokenizer, and the text to write as its ids."""

    tokenizer: str = Field(min_length=1, description="The tokenizer: a folder, a Hub id or a `models:/` URI.")
    corpus: CorpusConfig = Field(description="The text to tokenize.")


class TokenizeBlock(TokenizeOptions):
    """The pipeline's last part, which writes each target language's corpus as token files."""

    parts: PositiveInt = Field(1, description="How many steps share the shards of each language.")
    whole_corpus: bool = Field(
        True, description="Turn it off to apply the corpus block's `samples` and `max_doc_chars`."
    )

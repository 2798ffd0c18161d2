"""Keys of `tokext export` and of `tokext install`."""

from typing import Literal

from pydantic import Field

from tokext.config.base import Config, LoadsModel
from tokext.config.compare import GivesTexts


class ExportConfig(GivesTexts, LoadsModel):
    """A model, the file to write, and the texts to prove it on."""

    model: str = Field(min_length=1, description="A folder, Hub id or version: the command's first argument.")
    format: Literal["gguf"] = Field("gguf", description="The file's format.")
    output: str = Field(min_length=1, description="The file to write.")
    quantize: str | None = Field(None, min_length=1, description="A type of `llama-quantize`, such as `Q4_K_M`.")
    max_mismatch: float = Field(0.01, ge=0, lt=1, description="The share of a text's passages that may get other ids.")
    llama_cpp: str | None = Field(None, description="llama.cpp's folder. Unset: `$TOKEXT_HOME/llama.cpp`.")


class InstallConfig(Config):
    """A program that tokext calls, and where to put it."""

    program: Literal["llama.cpp"] = Field(description="The command's first argument.")
    output_dir: str | None = Field(None, description="Unset: `$TOKEXT_HOME/llama.cpp`.")

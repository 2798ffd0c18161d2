"""Writing a model as a GGUF file that is proved to give the model's own ids."""

from tokext.stages.export.programs import install_llama_cpp
from tokext.stages.export.stage import export

__all__ = ["export", "install_llama_cpp"]

"""A model built on the meta device, with shapes and no values, to ask what its tensors are."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tokext.checkpoint.configs import CONFIG, Json
from tokext.checkpoint.pretrained import kernel_downloads, without_kernels
from tokext.errors import first_line
from tokext.formats import write_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Skeleton:
    """A transformers model on the meta device: its tensors' names, shapes and sharing, with no values."""

    model: Any

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """The parameters and buffers by runtime name. Tied names have the same object."""
        return dict(self.model.state_dict(keep_vars=True))

    @property
    def input_name(self) -> str:
        return self._weight_name(self.model.get_input_embeddings())

    @property
    def output_name(self) -> str:
        return self._weight_name(self.model.get_output_embeddings())

    @property
    def tied(self) -> bool:
        """Whether the architecture, under this config, makes the embedding and the head one parameter."""
        return self.model.get_input_embeddings().weight is self.model.get_output_embeddings().weight

    def stored_names(self, name: str, tensor: torch.Tensor) -> list[str]:
        """What a checkpoint may call the tensor, starting with what `save_pretrained` calls it."""
        from transformers.core_model_loading import revert_weight_conversion

        names = [*revert_weight_conversion(self.model, {name: tensor}), name]
        return [*names, *(name.removeprefix(f"{self.model.base_model_prefix}.") for name in names)]

    def rebuilt(self, config: Json) -> "Skeleton":
        """The same architecture under another `config.json`."""
        with tempfile.TemporaryDirectory() as scratch, _never_run():
            write_json(Path(scratch) / CONFIG, config)
            loaded = without_kernels(type(self.model.config).from_pretrained(scratch))
            return Skeleton(type(self.model)._from_config(loaded))

    def _weight_name(self, module: torch.nn.Module) -> str:
        return next(f"{name}.weight" for name, candidate in self.model.named_modules() if candidate is module)


def build_skeleton(folder: Path, trust_remote_code: bool) -> Skeleton | None:
    """The skeleton for `folder`'s config, or None if it can't be built here. transformers' own code comes first."""
    problem = ""
    for trust in sorted({False, trust_remote_code}):
        try:
            with _never_run():
                skeleton = Skeleton(_build(folder, trust))
            if skeleton.input_name != skeleton.output_name:
                return skeleton
        except Exception as error:  # a model's own code can raise anything
            problem = first_line(error)
    logger.warning("Telling tensors by name and shape, as the architecture can't be built here: %s", problem)
    return None


def _build(folder: Path, trust_remote_code: bool) -> Any:
    import transformers

    config = without_kernels(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code))
    architecture = (config.architectures or [""])[0]
    # The causal class of a multimodal model may be its text part alone, under other names.
    if architecture.endswith("ForConditionalGeneration") and not trust_remote_code:
        return getattr(transformers, architecture)._from_config(config)
    return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)


@contextmanager
def _never_run() -> Iterator[None]:
    """A context for building a model that never runs: on the meta device, with no kernels and no warnings of them."""
    from transformers.utils import logging as hf_logging

    level = hf_logging.get_verbosity()
    hf_logging.set_verbosity_error()
    try:
        with kernel_downloads(allowed=False), torch.device("meta"):
            yield
    finally:
        hf_logging.set_verbosity(level)

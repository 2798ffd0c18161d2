"""What a model will take in memory, worked out from its config before any weight is read."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.modeling_layers import GradientCheckpointingLayer

from tokext.artifacts import ModelRef
from tokext.checkpoint.pretrained import kernel_downloads, load_config
from tokext.errors import first_line

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Activations:
    """The bytes that a forward pass keeps for the backward pass, for each token, with the weights frozen."""

    total: float
    largest_layer: float
    layers: int


def gib(size: float) -> str:
    """Bytes as text, in the unit of `nvidia-smi`."""
    return f"{size / 2**30:,.1f} GiB"


def empty_model(source: ModelRef, dtype: str) -> Any:
    """The model with shapes but no values. None if transformers can't build it, for which loading gives the reason."""
    try:
        config = load_config(AutoModelForCausalLM, source)
        images = type(config) in AutoModelForImageTextToText._model_mapping
        only_images = images and type(config) not in AutoModelForCausalLM._model_mapping
        auto_class: Any = AutoModelForImageTextToText if only_images else AutoModelForCausalLM
        with kernel_downloads(False), torch.device("meta"):
            trust = source.trust_remote_code
            return auto_class.from_config(config, dtype=getattr(torch, dtype), trust_remote_code=trust).eval()
    except Exception as error:  # a model's own code can raise anything
        logger.warning("The memory that %s needs can't be planned (%s).", source.model_id, first_line(error))
        return None


def layers_of(model: Any) -> list[Any]:
    """The blocks whose activations can be recomputed."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def trace_activations(model: Any, window: int) -> Activations | None:
    """What autograd saves in a pass of an `empty_model` over tensors without values. None if the pass needs values."""
    saved: dict[int, Tensor] = {}
    marks: list[int] = []

    def total() -> int:
        return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())

    def note(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()._cdata) not in weights:
            saved[storage] = tensor

    for layer in layers_of(model):
        layer.register_forward_hook(lambda *_: marks.append(total()))
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.requires_grad_())
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.enable_grad():
            named = [*model.named_parameters(), *model.named_buffers()]
            tensors = {name: torch.empty(each.shape, dtype=each.dtype) for name, each in named}
            weights = {tensor.untyped_storage()._cdata for tensor in tensors.values()}
            inputs = {"input_ids": torch.zeros(1, window, dtype=torch.long), "use_cache": False}
            with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
                torch.func.functional_call(model, tensors, kwargs=inputs)
    except Exception as error:  # such as routing that branches on values
        logger.warning("The activations of %s can't be planned (%s).", type(model).__name__, first_line(error))
        return None
    largest = max((after - before for before, after in zip([0, *marks], marks, strict=False)), default=total())
    return Activations(total() / window, largest / window, len(marks))
